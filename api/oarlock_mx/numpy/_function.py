"""What makes a body a function of `mx.np` and `mx.sym.np`: casts, `out`, `ctx`, and the choice between the two."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from oarlock_engine.ir.arrays import FLAG_OF_DTYPE, DType
from oarlock_mx._operand import is_number
from oarlock_mx.base import MXNetError
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._dtypes import SAME, Typing
from oarlock_mx.numpy._methods import FUNCTIONS
from oarlock_mx.numpy._primitives import Outline, cast, constant, is_outlining
from oarlock_mx.symbol.symbol import Symbol

Arguments: TypeAlias = dict[str, Any]
"""Every parameter's value, by name. That of `*others` is a tuple."""
_ARRAYS = (NDArray, Outline, Symbol)


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """With every array changed, in lists and tuples too."""
    if isinstance(value, _ARRAYS):
        return change(value)
    return type(value)(mapped(change, each) for each in value) if type(value) in (list, tuple) else value


def arrays_in(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    body: Callable[..., Any]
    """It has the function's signature, and ignores `out` and `ctx`. Its results are cast to what `typing` gives.

    While shapes are inferred it is given outlines of float32, so it must leave refusing a dtype to `typing`.
    """
    operands: int = 1
    """So many of its first parameters are promoted together. Each reaches the body as an array, or a list of arrays."""
    typing: Typing = SAME
    outputs: Callable[[Arguments], int] | None = None
    """How many results there are, if they come in a list or a tuple."""
    takes_numbers: bool = False
    """An operand that is a number stays one, as long as another is an array. For numbers alone it gives a number."""
    takes_lists: bool = False
    """An operand is a list of arrays."""
    is_random: bool = False
    gives_view: bool = False

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.body)

    def arguments(self, args: Sequence[Any], kwargs: Arguments) -> Arguments:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}.") from None
        bound.apply_defaults()
        return bound.arguments

    def untyped(self) -> "Function":
        """For finding shapes, when dtypes are not known."""
        return dataclasses.replace(self, typing=SAME)

    def count(self, arguments: Arguments) -> int:
        return self.outputs(arguments) if self.outputs else 1

    def dtypes(self, arguments: Arguments) -> tuple[DType, Sequence[DType]]:
        """What it computes in, and what it gives."""
        given = list(arguments.values())[: self.operands]
        operands = [each for listed in given for each in (listed if self._is_list(listed) else [listed])]
        kinds = [_kind_of(each) for each in operands if each is not None]
        return self.typing.dtypes(kinds, arguments.get("dtype"), self.count(arguments))

    def _is_list(self, operand: Any) -> bool:
        return self.takes_lists and isinstance(operand, list | tuple)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, Symbol) for each in arrays_in([*args, *kwargs.values()])):
            return self.on_symbols(*args, **kwargs)
        arguments = self.arguments(args, kwargs)
        out, ctx = arguments.get("out"), arguments.get("ctx")
        arrays = arrays_in([value for name, value in arguments.items() if name != "out"])
        if is_outlining():
            return self.computed(arguments)
        if not arrays and self.takes_numbers and all(map(is_number, list(arguments.values())[: self.operands])):
            return getattr(np, self.name)(*list(arguments.values())[: self.operands])
        ctx = ctx or next((each._context for each in (*arrays, out) if each is not None), None)
        with ctx or contextlib.nullcontext():
            result = self.computed({name: mapped(NDArray.as_np_ndarray, value) for name, value in arguments.items()})
        if out is not None:
            return _written(self.name, result, out)
        if self.gives_view:
            return result
        return mapped(lambda each: each.copy() if any(each is given for given in arrays) else each, result)

    def on_symbols(self, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        # That module needs this one.
        from oarlock_mx.numpy._node import node_for

        return node_for(self, self.arguments(args, kwargs), name)

    def computed(self, arguments: Arguments) -> Any:
        computes, gives = self.dtypes(arguments)
        names = list(arguments)[: self.operands]
        keeps_numbers = self.takes_numbers and bool(arrays_in([arguments[name] for name in names]))

        def operand(value: Any) -> Any:
            if isinstance(value, _ARRAYS):
                return cast(value, computes)
            if value is None or (keeps_numbers and is_number(value)):
                return value
            if not arrays_in(value):
                return constant(value, computes)
            return FUNCTIONS["stack"]([*map(operand, value)])

        taken = dict(arguments)
        for name in names:
            taken[name] = [*map(operand, taken[name])] if self._is_list(taken[name]) else operand(taken[name])
        bound = inspect.BoundArguments(self.signature, taken)
        results = self.body(*bound.args, **bound.kwargs)
        if self.outputs is None:
            return cast(results, gives[0])
        return type(results)(cast(each, dtype) for each, dtype in zip(results, gives, strict=True))


def _kind_of(operand: Any) -> Any:
    """Its dtype, or a number that stands for host values, which take the dtype of the arrays beside them."""
    if arrays := arrays_in(operand):
        return arrays[0].dtype
    if isinstance(operand, np.ndarray) and operand.dtype in FLAG_OF_DTYPE and operand.dtype != np.float64:
        return operand.dtype
    return operand if is_number(operand) else np.asarray(operand).dtype.type(0)


def _written(name: str, result: Any, out: Any) -> Any:
    if not isinstance(out, NDArray):
        raise TypeError(f"{name}: out must be an array, not {type(out).__name__}.")
    if result.shape != out.shape:
        raise MXNetError(f"{name}: its result has shape {result.shape}, but out has {out.shape}.")
    return result.copyto(out)


def function(*names: str, **traits: Any) -> Callable[[Callable[..., Any]], Function]:
    """Define a `Function` under these names, or else under its body's, less any underscore at its end."""

    def define(body: Callable[..., Any]) -> Function:
        known = names or (body.__name__.rstrip("_"),)
        defined = Function(known[0], body, **traits)
        FUNCTIONS.update(dict.fromkeys(known, defined))
        return defined

    return define


def plain_function(*names: str) -> Callable[[Callable[..., Any]], Any]:
    """Define one that is called as it is: it only calls others, or it is for arrays alone and needs their values."""

    def define(body: Callable[..., Any]) -> Any:
        FUNCTIONS.update(dict.fromkeys(names or (body.__name__.rstrip("_"),), body))
        return body

    return define


def namespace(prefix: str, module: str, is_symbolic: bool = False) -> dict[str, Callable[..., Any]]:
    """The public functions whose names have this prefix, such as "linalg.", named without it."""

    def public(name: str, defined: Any) -> Callable[..., Any]:
        target = defined.on_symbols if is_symbolic and isinstance(defined, Function) else defined

        @functools.wraps(getattr(defined, "body", defined))
        def call(*args: Any, **kwargs: Any) -> Any:
            return target(*args, **kwargs)

        call.__name__ = call.__qualname__ = name
        call.__module__ = module
        return call

    below = {name.removeprefix(prefix): each for name, each in FUNCTIONS.items() if name.startswith(prefix)}
    return {name: public(name, each) for name, each in below.items() if "." not in name and name[0] != "_"}
