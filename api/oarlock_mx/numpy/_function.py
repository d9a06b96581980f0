"""What makes a body a function of `mx.np` and `mx.sym.np`: casts, `out`, `ctx`, and the choice between the two."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from oarlock_engine.ir.arrays import FLAG_OF_DTYPE, DType
from oarlock_engine.support.errors import refusal
from oarlock_mx._operand import is_number
from oarlock_mx.base import MXNetError
from oarlock_mx.context import current_context
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._dtypes import SAME, Typing
from oarlock_mx.numpy._methods import FUNCTIONS
from oarlock_mx.numpy._primitives import Outline, cast, constant, is_outlining
from oarlock_mx.symbol.symbol import Symbol

Arguments: TypeAlias = dict[str, Any]
"""Every parameter's value, by name. That of `*others` is a tuple."""
_ARRAYS = (NDArray, Outline, Symbol)
_UFUNC_OPTIONS = {"where": True, "subok": True, "dtype": None, "casting": "same_kind", "order": "K"}
"""Only these defaults are taken."""


class ArgumentError(MXNetError, ValueError):
    """MXNet refuses an argument now with one of these and now with the other."""


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """With every array changed, in lists and tuples too."""
    if isinstance(value, _ARRAYS):
        return change(value)
    return type(value)(mapped(change, each) for each in value) if type(value) in (list, tuple) else value


def arrays_in(value: Any) -> list[Any]:
    if type(value) not in (list, tuple):
        return [value] if isinstance(value, _ARRAYS) else []
    return [found for each in value for found in arrays_in(each)]


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    body: Callable[..., Any]
    """It has the function's signature, and ignores `out` and `ctx`. Its results are cast to what `typing` gives.

    While shapes are inferred it is given outlines of float32, so it must leave refusing a dtype to `typing`.
    """
    operands: int | tuple[str, ...] = 1
    """So many first parameters, or these, are promoted together. Each reaches the body as an array, or a list."""
    typing: Typing = SAME
    outputs: Callable[[Arguments], int | None] | None = None
    """How many results there are, if they come in a list or a tuple."""
    takes_numbers: bool = False
    """As a ufunc. A number stays one, as long as another operand is an array. For numbers alone it gives a number."""
    keeps_numbers: bool = False
    """An operand that is a number always stays one."""
    takes_lists: bool = False
    """An operand is a list of arrays."""
    is_random: bool = False
    gives_view: bool = False
    ranks: Callable[[Arguments], Sequence[int]] | None = None
    """If values decide its results' shapes, how many axes each has. It is given no outlines: a graph is cut there."""

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.body)

    @functools.cached_property
    def _defaults(self) -> Arguments | None:
        """For all of its parameters, unless one takes several arguments."""
        parameters = self.signature.parameters.values()
        is_plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
        return {each.name: each.default for each in parameters} if is_plain else None

    @functools.cached_property
    def _operand_names(self) -> Sequence[str]:
        return self.operands if isinstance(self.operands, tuple) else list(self.signature.parameters)[: self.operands]

    def arguments(self, args: Sequence[Any], kwargs: Arguments) -> Arguments:
        if self.takes_numbers and kwargs:
            kwargs = _without_ufunc_options(self.name, kwargs)
        # A signature takes as long to bind as a small kernel does to run.
        if (defaults := self._defaults) is not None:
            given = dict(zip(defaults, args), **kwargs)
            found = defaults | given
            is_whole = not any(value is inspect.Parameter.empty for value in found.values())
            if is_whole and len(found) == len(defaults) and len(given) == len(args) + len(kwargs):
                # MXNet's own reductions take `keepdims` where NumPy's, and its methods, take `out`.
                is_shifted = type(found.get("out")) is bool and "keepdims" in found
                return found | {"out": None, "keepdims": found["out"]} if is_shifted else found
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}.") from None
        bound.apply_defaults()
        return bound.arguments

    @functools.cached_property
    def untyped(self) -> "Function":
        """For finding shapes, when dtypes are not known."""
        return dataclasses.replace(self, typing=SAME)

    def listed(self, arguments: Arguments) -> int | None:
        """How many results there are, or None for one that comes alone."""
        return self.outputs(arguments) if self.outputs else None

    def count(self, arguments: Arguments) -> int:
        return self.listed(arguments) or 1

    def dtypes(self, arguments: Arguments) -> tuple[DType, Sequence[DType]]:
        """What it computes in, and what it gives."""
        given = [arguments[name] for name in self._operand_names]
        operands = [each for listed in given for each in (listed if self._is_list(listed) else [listed])]
        kinds = [_kind_of(each) for each in operands if each is not None]
        return self.typing.dtypes(kinds, arguments.get("dtype"), self.count(arguments))

    def _is_list(self, operand: Any) -> bool:
        return self.takes_lists and isinstance(operand, list | tuple)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arrays = arrays_in([*args, *kwargs.values()])
        if any(isinstance(each, Symbol) for each in arrays):
            return self.on_symbols(*args, **kwargs)
        return self.on_arrays(self.arguments(args, kwargs), arrays)

    def on_arrays(self, arguments: Arguments, arrays: Sequence[Any]) -> Any:
        """`arrays` are those among the arguments."""
        if is_outlining():
            return self.computed(arguments)
        if not arrays and self.takes_numbers and all(is_number(arguments[name]) for name in self._operand_names):
            return getattr(np, self.name)(*(value for name, value in arguments.items() if name != "out"))
        out = arguments.get("out")
        if not all(each._is_numpy for each in arrays):
            arguments = {name: mapped(NDArray.as_np_ndarray, value) for name, value in arguments.items()}
        ctx = arguments.get("ctx") or (arrays[0]._context if arrays else None)
        with contextlib.nullcontext() if ctx is None or ctx == current_context() else ctx:
            result = self.computed(arguments)
        if out is not None:
            return _written(self.name, result, out)
        if self.gives_view:
            return result
        return mapped(lambda each: each.copy() if _is_among(each, arrays) else each, result)

    def on_symbols(self, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        # That module needs this one.
        from oarlock_mx.numpy._node import node_for

        return node_for(self, self.arguments(args, kwargs), name)

    def computed(self, arguments: Arguments) -> Any:
        computes, gives = self.dtypes(arguments)
        names = self._operand_names
        has_array = any(isinstance(arguments[name], _ARRAYS) for name in names)
        keeps_numbers = self.keeps_numbers or (self.takes_numbers and has_array)

        def operand(value: Any) -> Any:
            if value is None or (not isinstance(value, _ARRAYS) and keeps_numbers and is_number(value)):
                return value
            return as_array(value, computes)

        taken = dict(arguments)
        for name in names:
            taken[name] = [*map(operand, taken[name])] if self._is_list(taken[name]) else operand(taken[name])
        try:
            if self._defaults is None:
                bound = inspect.BoundArguments(self.signature, taken)
                results = self.body(*bound.args, **bound.kwargs)
            else:
                results = self.body(**taken)
        except ValueError as error:
            if isinstance(error, MXNetError):
                raise
            raise ArgumentError(f"{self.name.lstrip('_')}: {error}") from None
        if self.listed(arguments) is None:
            return cast(results, gives[0])
        typed = zip(results, gives, strict=True)
        return type(results)(each if is_number(each) else cast(each, dtype) for each, dtype in typed)


def as_array(value: Any, dtype: DType) -> Any:
    """From an array, host values or a list that holds arrays."""
    if isinstance(value, _ARRAYS):
        return cast(value, dtype)
    if not arrays_in(value):
        return constant(value, dtype)
    return FUNCTIONS["stack"]([as_array(each, dtype) for each in value])


def _is_among(result: Any, arrays: Sequence[Any]) -> bool:
    """Whether it is one of them, or a view of one."""
    memory = result._memory
    return any(result is each or (memory is not None and memory is each._memory) for each in arrays)


def _without_ufunc_options(name: str, kwargs: Arguments) -> Arguments:
    for option in kwargs.keys() & _UFUNC_OPTIONS.keys():
        value = kwargs[option]
        if option == "dtype":
            np.dtype(value)
        if option == "casting" and value not in ("no", "equiv", "safe", "same_kind", "unsafe"):
            raise TypeError(f"{name}: {value!r} is no rule for casting.")
        if type(value) is not type(_UFUNC_OPTIONS[option]) or value != _UFUNC_OPTIONS[option]:
            raise NotImplementedError(refusal(f"{name} with {option}={value!r}"))
    return {key: value for key, value in kwargs.items() if key not in _UFUNC_OPTIONS}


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
    if result.dtype == np.bool_ != out.dtype:
        raise TypeError(f"{name}: it gives truth values, but out is {np.dtype(out.dtype)}.")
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
