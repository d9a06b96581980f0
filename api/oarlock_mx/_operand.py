"""The arithmetic and the fluent methods that NDArray and Symbol share."""

import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import BFLOAT16

if TYPE_CHECKING:
    from oarlock_mx._stubs.methods import Methods
else:
    Methods = object


class Binary(NamedTuple):
    """The operators behind one Python operator."""

    elementwise: str
    broadcast: str
    scalar: str
    """For a number on the right."""
    reflected: str
    """For a number on the left."""


BINARY = {
    "add": Binary("_Plus", "broadcast_add", "_PlusScalar", "_PlusScalar"),
    "subtract": Binary("_Minus", "broadcast_sub", "_MinusScalar", "_RMinusScalar"),
    "multiply": Binary("_Mul", "broadcast_mul", "_MulScalar", "_MulScalar"),
    "divide": Binary("_Div", "broadcast_div", "_DivScalar", "_RDivScalar"),
    "modulo": Binary("_Mod", "broadcast_mod", "_ModScalar", "_RModScalar"),
    "power": Binary("_Power", "broadcast_power", "_PowerScalar", "_rpower_scalar"),
    "maximum": Binary("_Maximum", "broadcast_maximum", "_MaximumScalar", "_MaximumScalar"),
    "minimum": Binary("_Minimum", "broadcast_minimum", "_MinimumScalar", "_MinimumScalar"),
    "hypot": Binary("_Hypot", "broadcast_hypot", "_HypotScalar", "_HypotScalar"),
    "equal": Binary("_equal", "broadcast_equal", "_equal_scalar", "_equal_scalar"),
    "not_equal": Binary("_not_equal", "broadcast_not_equal", "_not_equal_scalar", "_not_equal_scalar"),
    "greater": Binary("_greater", "broadcast_greater", "_greater_scalar", "_lesser_scalar"),
    "greater_equal": Binary(
        "_greater_equal", "broadcast_greater_equal", "_greater_equal_scalar", "_lesser_equal_scalar"
    ),
    "lesser": Binary("_lesser", "broadcast_lesser", "_lesser_scalar", "_greater_scalar"),
    "lesser_equal": Binary("_lesser_equal", "broadcast_lesser_equal", "_lesser_equal_scalar", "_greater_equal_scalar"),
    "logical_and": Binary("_logical_and", "broadcast_logical_and", "_logical_and_scalar", "_logical_and_scalar"),
    "logical_or": Binary("_logical_or", "broadcast_logical_or", "_logical_or_scalar", "_logical_or_scalar"),
    "logical_xor": Binary("_logical_xor", "broadcast_logical_xor", "_logical_xor_scalar", "_logical_xor_scalar"),
}

_NUMPY_NAMES = {"modulo": "mod", "lesser": "less", "lesser_equal": "less_equal"}

_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "mod": "modulo", "pow": "power"}
_ORDER = {
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "lesser",
    "le": "lesser_equal",
}
SPECIAL_METHODS = {f"__{name}__": (operation, False) for name, operation in (_ARITHMETIC | _ORDER).items()}
"""Each one's key in `BINARY`, and whether the operand is on the right."""
SPECIAL_METHODS |= {f"__r{name}__": (operation, True) for name, operation in _ARITHMETIC.items()}

_FLUENT = """
    abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes broadcast_like
    broadcast_to cbrt ceil clip cos cosh degrees depth_to_space diag exp expand_dims expm1 fix flatten flip floor log
    log10 log1p log2 log_softmax max mean min nanprod nansum norm one_hot ones_like pad pick prod radians rcbrt
    reciprocal relu repeat reshape_like rint round rsqrt shape_array sigmoid sign sin sinh size_array slice slice_axis
    slice_like softmax softmin sort space_to_depth split sqrt square squeeze sum swapaxes take tan tanh tile topk
    transpose trunc zeros_like
"""
FLUENT_METHODS = _FLUENT.split()


def is_number(value: Any) -> bool:
    return isinstance(value, (numbers.Real, np.bool_, BFLOAT16.type))


class Operand(Methods):
    """A subclass says how an operator is applied, and whether its arithmetic broadcasts."""

    __slots__ = ()
    # NumPy then leaves `array * operand` to the operand.
    __array_priority__ = 1000.0
    _broadcasts: ClassVar[bool]

    @staticmethod
    def _apply(operator: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _as_operand(self, other: Any) -> Any:
        """`other` as this class, or None if it cannot be."""
        raise NotImplementedError

    def _combine(self, operation: str, other: Any, reflected: bool = False) -> Any:
        names = BINARY[operation]
        if type(other) is not type(self) and is_number(other):
            scalar = int(other) if isinstance(other, bool | np.bool_) else other
            return self._apply(names.reflected if reflected else names.scalar, [self], {"scalar": scalar})
        if (other := self._as_operand(other)) is None:
            return NotImplemented
        operands = [other, self] if reflected else [self, other]
        return self._apply(names.broadcast if self._broadcasts else names.elementwise, operands, {})

    def __neg__(self) -> Any:
        return self._combine("multiply", -1.0)

    def __abs__(self) -> Any:
        return self._apply("abs", [self], {})


def binary_function(operation: str, broadcasts: bool = False) -> Callable[[Any, Any], Any]:
    """A function such as `nd.maximum`, which takes a number on either side or on both.

    With `broadcasts`, it does so for symbols too.
    """

    def function(lhs: Any, rhs: Any) -> Any:
        if is_number(lhs) and is_number(rhs):
            if operation == "power":
                # NumPy refuses an integer's negative powers.
                return lhs**rhs
            return getattr(np, _NUMPY_NAMES.get(operation, operation))(lhs, rhs).item()
        if broadcasts and isinstance(lhs, Operand) and isinstance(rhs, Operand):
            return lhs._apply(BINARY[operation].broadcast, [lhs, rhs], {})
        result = NotImplemented
        if isinstance(lhs, Operand):
            result = lhs._combine(operation, rhs)
        elif isinstance(rhs, Operand):
            result = rhs._combine(operation, lhs, reflected=True)
        if result is NotImplemented:
            raise TypeError(f"{operation} cannot combine {type(lhs).__name__} with {type(rhs).__name__}.")
        return result

    function.__name__ = function.__qualname__ = operation
    return function


def _add_methods() -> None:
    def overload(operation: str, reflected: bool) -> Callable[[Operand, Any], Any]:
        return lambda self, other: self._combine(operation, other, reflected)

    def fluent(name: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: self._apply(name, [self, *args], kwargs)

    for name, (operation, reflected) in SPECIAL_METHODS.items():
        setattr(Operand, name, overload(operation, reflected))
    for name in FLUENT_METHODS:
        setattr(Operand, name, fluent(name))


_add_methods()
