"""How an operator's definition becomes a function, for `nd` and `sym` alike."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock_engine.ir.operator import Operator
from oarlock_engine.ir.registry import OPERATORS
from oarlock_engine.support.errors import refusal
from oarlock_mx.base import MXNetError

Apply = Callable[[str, Sequence[Any], dict[str, Any]], Any]
"""Calls the operator with this name on positional and keyword arguments."""


class Arguments(NamedTuple):
    positional: list[Any]
    named: dict[str, Any]
    attributes: dict[str, Any]

    def inputs_for(self, op: Operator) -> list[Any]:
        """One item for each of the operator's inputs: None where it was not given."""
        names = list(op.input_names())
        if any(value is not None for value in self.positional[len(names) :]):
            raise MXNetError(f"it takes {len(names)} input(s) ({', '.join(names)}), but got {len(self.positional)}.")
        inputs = (self.positional + [None] * len(names))[: len(names)]
        for name, value in self.named.items():
            # MXNet accepts `data=` for any operator's only input, whatever that is called.
            if name not in names and not (name == "data" and len(names) == 1):
                raise MXNetError(f"it has no input {name!r}. Its inputs are: {', '.join(names) or 'none'}.")
            position = names.index(name) if name in names else 0
            if inputs[position] is not None:
                raise MXNetError(f"its input {name!r} was given twice.")
            inputs[position] = value
        return inputs


def split_arguments(operator: type[Operator], args: Sequence[Any], kwargs: Mapping[str, Any], kind: type) -> Arguments:
    """Tell inputs, which are of `kind`, from attributes. Positional attributes follow the inputs, in field order."""
    count = 0
    while count < len(args) and (
        isinstance(args[count], kind) or (args[count] is None and count < len(operator.inputs))
    ):
        count += 1
    fields = () if operator.variadic or count == len(args) else _positional_attributes(operator)  # type: ignore[arg-type]
    if len(args) - count > len(fields) or (count == 0 and args and operator.inputs):
        raise TypeError(
            f"{operator.name}: argument {count + 1} must be a {kind.__name__}, not {type(args[count]).__name__}."
        )
    arguments = Arguments(list(args[:count]), {}, dict(zip(fields, args[count:])))
    for key, value in kwargs.items():
        if isinstance(value, kind):
            arguments.named[key] = value
        elif key in arguments.attributes:
            raise TypeError(f"{operator.name}: {key!r} was given twice.")
        elif key.startswith("__") and key.endswith("__"):
            # An annotation, such as the `__layout__` of a cell's state, means something only to a symbol.
            continue
        elif key not in operator.inputs:
            arguments.attributes[key] = value
        elif value is not None:
            raise TypeError(f"{operator.name}: {key!r} must be a {kind.__name__}, not {type(value).__name__}.")
    # Some count their inputs under another name, and MXNet refuses a file that gives them this one.
    if operator.variadic and "num_args" not in operator.hints:
        arguments.attributes.setdefault("num_args", count + len(arguments.named))
    return arguments


@functools.cache
def _positional_attributes(operator: type[Operator]) -> Sequence[str]:
    return [field.name for field in dataclasses.fields(operator) if field.repr]


def operator_functions(apply: Apply, module: str, prefix: str = "") -> dict[str, Callable[..., Any]]:
    """A function for each operator whose name has `prefix`, named without it. No prefix means the public ones."""

    def define(registered: str, name: str) -> Callable[..., Any]:
        def function(*args: Any, **kwargs: Any) -> Any:
            return apply(registered, args, kwargs)

        function.__name__ = function.__qualname__ = name
        function.__module__ = module
        function.__doc__ = _describe(OPERATORS[registered])
        return function

    chosen = (name for name in OPERATORS if (name.startswith(prefix) if prefix else not name.startswith("_")))
    return {name.removeprefix(prefix): define(name, name.removeprefix(prefix)) for name in chosen}


def _describe(operator: type[Operator]) -> str:
    attributes = [
        field.name if field.default is dataclasses.MISSING else f"{field.name}={field.default!r}"
        for field in dataclasses.fields(operator)
        if field.repr
    ]
    inputs = ["*data"] if operator.variadic else list(operator.inputs)
    return f"{operator.name}({', '.join(inputs + attributes)})\n\n{operator.__doc__}"


def missing_attribute(module: str, also_as: str = "") -> Callable[[str], Any]:
    """A module's `__getattr__`, which refuses by name what Oarlock lacks.

    `also_as` names the submodules in which MXNet defines the module's contents. Each is the module itself.
    """

    def refuse(name: str) -> Any:
        if name in also_as.split():
            return sys.modules[module]
        raise AttributeError(refusal(f"{module}.{name}"))

    return refuse


def package_attribute(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, for the functions that MXNet defines there and Oarlock elsewhere in its package."""

    def find(name: str) -> Any:
        names = vars(sys.modules[module.rpartition(".")[0]])
        return names[name] if callable(names.get(name)) and name[0] != "_" else missing_attribute(module)(name)

    return find
