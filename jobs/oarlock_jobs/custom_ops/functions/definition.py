"""What the signatures of an operator's functions say about it."""

import dataclasses
import difflib
import dis
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from oarlock_engine.ir.graph import annotation_key
from oarlock_mx._custom import OperatorMistake

SUPPLIED = ("xp", "is_train")
Rule = Callable[..., Mapping[str, Any]] | Mapping[str, Any]
_RESERVED = ("grad", "output", "name", "op_type", "attr", "out", "ctx")


class Taker(NamedTuple):
    """A user's function, which takes by name whichever values it wants."""

    function: Callable[..., Any]
    names: tuple[str, ...]

    @classmethod
    def of(cls, function: Callable[..., Any], offered: Sequence[str], role: str) -> "Taker":
        parameters = _parameters(function, role)
        for parameter in parameters:
            if parameter.name not in offered and parameter.default is parameter.empty:
                raise TypeError(
                    f"{role} takes {parameter.name!r}, which Oarlock cannot supply. {choices(parameter.name, offered)}"
                )
        return cls(function, tuple(parameter.name for parameter in parameters if parameter.name in offered))

    def __call__(self, values: Mapping[str, Any]) -> Any:
        return self.function(**{name: values[name] for name in self.names})


@dataclasses.dataclass(eq=False)
class Definition:
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    """With their defaults, or `inspect.Parameter.empty`."""
    forward: Taker
    on_host: bool
    backward: Taker | None = None
    shapes: Taker | Mapping[str, Any] = dataclasses.field(default_factory=dict)
    dtypes: Taker | Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def set_backward(self, function: Callable[..., Any]) -> None:
        offered = ["grad", *self.inputs, "output", *self.attributes, *SUPPLIED]
        self.backward = Taker.of(function, offered, f"The backward of {self.name}")

    def backward_takes(self, name: str) -> bool:
        return self.backward is not None and name in self.backward.names

    def with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        for name in given:
            if name not in self.attributes:
                raise OperatorMistake(f"it has no attribute {name!r}. {choices(name, list(self.attributes))}")
        values = self.attributes | dict(given)
        for name, value in values.items():
            if value is inspect.Parameter.empty:
                raise OperatorMistake(f"the attribute {name!r} is required.")
        return values

    def declared(self, kind: str, known: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """What the rule for "shapes" or "dtypes" says, or None while it lacks one of the inputs that it takes."""
        answer = rule = getattr(self, kind)
        if isinstance(rule, Taker):
            if not all(name in known for name in rule.names):
                return None
            try:
                answer = rule(known)
            except Exception as error:
                given = ", ".join(f"{name}={known[name]}" for name in rule.names)
                raise OperatorMistake(f"its {kind}= failed for {given}: {type(error).__name__}: {error}") from error
        names = [*self.inputs, *self.outputs]
        if not isinstance(answer, Mapping):
            raise OperatorMistake(f"its {kind}= must give a dict by name ({', '.join(names)}), not {answer!r}.")
        for name in answer:
            if name not in names:
                raise OperatorMistake(
                    f"its {kind}= names {name!r}, which is no input or output. {choices(name, names)}"
                )
        return answer


def define(
    function: Callable[..., Any],
    name: str | None,
    outputs: int | Sequence[str] | None,
    rules: Mapping[str, Rule | None],
    on_host: bool,
) -> Definition:
    name = name or getattr(function, "__name__", "")
    parameters = [parameter for parameter in _parameters(function, name) if parameter.name not in SUPPLIED]
    if not isinstance(name, str) or name in ("", "<lambda>"):
        raise TypeError('This operator needs a name for symbol files. Pass one, as in custom_op(name="swish").')
    for parameter in parameters:
        if parameter.name in _RESERVED or annotation_key(parameter.name):
            raise TypeError(f"{name} cannot have a parameter called {parameter.name!r}, which Oarlock uses. Rename it.")
        if parameter.kind is not parameter.KEYWORD_ONLY and parameter.default is not parameter.empty:
            raise TypeError(
                f"{name}: {parameter.name!r} is positional, so it is an input, which cannot have a default. "
                f"To make it an attribute, put a * before it: (..., *, {parameter})."
            )
    inputs = tuple(parameter.name for parameter in parameters if parameter.kind is not parameter.KEYWORD_ONLY)
    if not inputs:
        raise TypeError(f"{name} has no input. Its positional parameters are its inputs.")
    attributes = {parameter.name: parameter.default for parameter in parameters if parameter.name not in inputs}
    forward = Taker.of(function, [*inputs, *attributes, *SUPPLIED], name)
    names = _output_names(_returned_count(function) if outputs is None else outputs, name, inputs)
    definition = Definition(name, inputs, names, attributes, forward, on_host)
    for kind, rule in rules.items():
        if isinstance(rule, Mapping):
            setattr(definition, kind, dict(rule))
        elif rule is not None:
            setattr(definition, kind, Taker.of(rule, [*inputs, *attributes], f"The {kind}= of {name}"))
    return definition


def choices(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(str(name), known, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}The choices are: {', '.join(known)}." if known else "There are none."


def _parameters(function: Callable[..., Any], role: str) -> list[inspect.Parameter]:
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"{role or 'An operator'} must be a function, not {function!r}. Options go by keyword.")
    parameters = list(inspect.signature(function).parameters.values())
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{role} is called by name, so it cannot have *args, **kwargs or a /. Name each value.")
    return parameters


def _returned_count(function: Callable[..., Any]) -> int:
    """The n of `return a, ..., n`. A symbol needs it before any shape is known, and so before a probe can run."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    for built, then in itertools.pairwise(dis.get_instructions(code) if code else ()):
        if (built.opname, then.opname) == ("BUILD_TUPLE", "RETURN_VALUE"):
            return built.argval
    return 1


def _output_names(outputs: int | Sequence[str], name: str, inputs: Sequence[str]) -> tuple[str, ...]:
    if isinstance(outputs, int):
        outputs = ["output"] if outputs == 1 else [f"output{index}" for index in range(outputs)]
    names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    if not names or not all(isinstance(item, str) for item in names) or len({*names} - {*inputs}) != len(names):
        raise TypeError(f"{name}: outputs= must be a count, or names that differ from each other and from the inputs'.")
    return names
