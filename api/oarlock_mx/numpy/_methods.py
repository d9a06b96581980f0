"""The operators and methods that `mx.np`'s arrays, symbols and outlines share. Each calls the function of its name."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock_mx._operand import SPECIAL_METHODS, is_number

FUNCTIONS: dict[str, Any] = {}
"""By their names below `mx.np`, such as "sum" and "linalg.norm"; and below `mx.npx`, such as "npx.softmax"."""

_NUMPY_NAMES = {"divide": "true_divide", "modulo": "mod", "lesser": "less", "lesser_equal": "less_equal"}
_BINARY = {
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "floordiv": "floor_divide",
    "matmul": "matmul",
}
_UNARY = {"__neg__": "negative", "__abs__": "absolute", "__invert__": "invert", "__pos__": "copy"}
_FLUENT = """
    all any argmax argmin argsort astype broadcast_to cumsum diagonal dot max mean min nonzero prod ravel repeat
    round squeeze std sum swapaxes take tile trace var
"""


class Methods:
    __slots__ = ()
    __array_priority__ = 1000.0

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def T(self) -> Any:
        return FUNCTIONS["transpose"](self)

    def transpose(self, *axes: Any, **named: Any) -> Any:
        return FUNCTIONS["transpose"](self, *_as_one(axes), **named)

    def reshape(self, *shape: Any, **named: Any) -> Any:
        if "shape" in named:
            named["newshape"] = named.pop("shape")
        return FUNCTIONS["reshape"](self, *_as_one(shape), **named)

    def flatten(self, order: str = "C") -> Any:
        return FUNCTIONS["reshape"](self, -1, order)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return FUNCTIONS["clip"](self, min, max, out)

    def __getitem__(self, key: Any) -> Any:
        return FUNCTIONS["_getitem"](self, key)

    def __hash__(self) -> int:
        return id(self)

    def _combine(self, operation: str, other: Any, reflected: bool = False) -> Any:
        if not (isinstance(other, Methods | np.ndarray | list | tuple) or is_number(other) or hasattr(other, "_kind")):
            return NotImplemented
        function = FUNCTIONS[_NUMPY_NAMES.get(operation, operation)]
        return function(other, self) if reflected else function(self, other)


def _as_one(lengths: tuple[Any, ...]) -> tuple[Any, ...]:
    """They may be given as a tuple, or one by one."""
    return (lengths,) if len(lengths) > 1 else lengths


def _add_methods() -> None:
    def overload(operation: str, reflected: bool) -> Callable[[Methods, Any], Any]:
        return lambda self, other: self._combine(operation, other, reflected)

    def fluent(name: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: FUNCTIONS[name](self, *args, **kwargs)

    special = {f"__{'r' * side}{name}__": (each, bool(side)) for name, each in _BINARY.items() for side in (0, 1)}
    for name, (operation, reflected) in (SPECIAL_METHODS | special).items():
        setattr(Methods, name, overload(operation, reflected))
    for name, function in (_UNARY | {name: name for name in _FLUENT.split()}).items():
        setattr(Methods, name, fluent(function))


_add_methods()
