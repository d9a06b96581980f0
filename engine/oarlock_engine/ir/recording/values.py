"""The stand-ins for an array and for `xp`. What is done to constants alone is done at once, by NumPy."""

import functools
import importlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from oarlock_engine.ir.arrays import INT64, DType
from oarlock_engine.ir.recording import recorder
from oarlock_engine.ir.recording.lengths import Length, LengthNeededError, axes_of

FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""By NumPy's names."""
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "getitem": operator.getitem,
    "astype": lambda array, dtype, **options: np.asarray(array).astype(dtype),
    "empty": np.zeros,
    "empty_like": np.zeros_like,
}
_SPECIAL = ("erf", "ndtr", "erfinv", "gamma", "gammaln")


class UnrecordableError(Exception):
    """ONNX has no way to say it."""


def recorded(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """As the NumPy function of its own name, or of these."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.update(dict.fromkeys(names or [function.__name__.strip("_")], function))
        return function

    return register


def _method(name: str, is_reflected: bool = False) -> Any:
    if is_reflected:
        return lambda value, other: apply(name, other, value)
    return lambda value, *arguments, **options: apply(name, value, *arguments, **options)


def _both_ways(name: str) -> tuple[Any, Any]:
    return _method(name), _method(name, is_reflected=True)


class Value:
    """Its shape may have a `Length` in it. Writing to one changes no other, even a view of it."""

    def __init__(
        self, name: str | None, shape: Sequence[Any], dtype: DType, constant: np.ndarray | None = None
    ) -> None:
        self._name, self.shape, self.dtype, self.constant = name, tuple(shape), np.dtype(dtype), constant
        self.free_axes: frozenset[str] = frozenset()
        """Of a number that was computed from lengths alone. As Python's numbers do, it takes an array's dtype."""

    @classmethod
    def of(cls, given: Any, dtype: Any = None) -> "Value":
        if isinstance(given, Length):
            length = cls(recorder.current.get().scalar(given), (), INT64)
            length.free_axes = frozenset(axes_of(given.terms))
            given = length
        if not isinstance(given, Value):
            if np.iscomplexobj(given):
                raise UnrecordableError("ONNX has no complex arithmetic")
            with np.errstate(all="ignore"):
                array = np.asarray(given).astype(dtype) if dtype is not None else np.asarray(given)
            return cls(None, array.shape, array.dtype, array)
        return given if dtype is None or given.dtype == dtype else given.astype(dtype)

    @property
    def name(self) -> str:
        if self._name is None:
            assert self.constant is not None
            self._name = recorder.current.get().constant(self.constant)
        return self._name

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)
    T = property(lambda self: self.transpose())

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __lt__, __le__, __gt__, __ge__ = map(_method, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __neg__, __abs__, __invert__, __getitem__ = map(_method, ("negative", "absolute", "invert", "getitem"))
    swapaxes, take, ravel, clip = map(_method, ("swapaxes", "take", "ravel", "clip"))
    sum, mean, prod, max, min = map(_method, ("sum", "mean", "prod", "max", "min"))
    argmax, argmin, any, all = map(_method, ("argmax", "argmin", "any", "all"))

    def reshape(self, *shape: Any) -> "Value":
        return apply("reshape", self, _listed(shape))

    def transpose(self, *order: Any) -> "Value":
        return apply("transpose", self, _listed(order) or None)

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> "Value":
        # A weight that stays as it is keeps its name.
        return self.copy() if self.dtype == dtype else apply("astype", self, dtype)

    def copy(self, order: str = "C") -> "Value":
        return Value(self._name, self.shape, self.dtype, self.constant)

    def __setitem__(self, key: Any, given: Any) -> None:
        if is_constant([self, key, given]):
            (changed := _unwrapped(self).copy())[_unwrapped(key)] = _unwrapped(given)
        else:
            changed = FUNCTIONS["assigned"](self, key, given)
        vars(self).update(vars(Value.of(changed)))

    def __len__(self) -> int:
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator["Value"]:
        return (self[row] for row in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, **options: Any) -> Any:
        return apply(ufunc.__name__, *arguments, **options) if method == "__call__" else self._refuse()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self._refuse() if self.constant is None else np.asarray(self.constant, dtype)

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __int__(self) -> int:
        return int(self.__array__())

    def __float__(self) -> float:
        return float(self.__array__())

    def _refuse(self) -> NoReturn:
        raise LengthNeededError(self.free_axes) if self.free_axes else UnrecordableError("it looks at its values")


class Functions:
    """Stands in for `xp`."""

    ndarray, inf, float32, float64 = Value, np.inf, np.float32, np.float64
    promote_types = staticmethod(np.promote_types)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(apply, name)


xp = Functions()


def apply(name: str, /, *arguments: Any, **options: Any) -> Any:
    if is_constant([arguments, *options.values()]):
        home = importlib.import_module("scipy.special") if name in _SPECIAL else np
        with np.errstate(all="ignore"):
            result = (_ON_CONSTANTS.get(name) or getattr(home, name))(*_unwrapped(arguments), **_unwrapped(options))
        return [*map(Value.of, result)] if isinstance(result, list) else Value.of(result)
    if name not in FUNCTIONS:
        raise UnrecordableError(f"ONNX has no {name}")
    return FUNCTIONS[name](*arguments, **options)


def node(kind: str, inputs: Sequence[Any], shape: Sequence[Any], dtype: Any = None, /, **attributes: Any) -> Value:
    """With one output, whose dtype is by default that of the first input."""
    (name,) = nodes(kind, inputs, 1, **attributes)
    return Value(name, shape, inputs[0].dtype if dtype is None else dtype)


def nodes(kind: str, inputs: Sequence[Any], count: int, /, **attributes: Any) -> list[str]:
    """An input is a value, a list of lengths, or None for one that is left out."""
    recording = recorder.current.get()
    names = [
        "" if each is None else recording.vector(each) if isinstance(each, list | tuple) else Value.of(each).name
        for each in inputs
    ]
    return recording.add(kind, names, count, **attributes)


def is_constant(given: Any) -> bool:
    if isinstance(given, slice):
        return is_constant([given.start, given.stop, given.step])
    if isinstance(given, list | tuple):
        return all(map(is_constant, given))
    return given.constant is not None if isinstance(given, Value) else not isinstance(given, Length)


def _unwrapped(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: _unwrapped(each) for name, each in given.items()}
    if isinstance(given, list | tuple):
        return (list if isinstance(given, list) else tuple)(map(_unwrapped, given))
    return given.constant if isinstance(given, Value) else given


def _listed(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments
