"""Arithmetic and comparisons of two operands: arrays of one shape, arrays that broadcast, or an array and a number."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from oarlock_engine.ir.arrays import FLOAT64, INT64, Array, DType, holds_integer, is_float, widened
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.math.sums import accumulator
from oarlock_engine.operators.math.tables import Formula, define
from oarlock_engine.operators.shape.broadcasting import broadcast_shapes, sum_to_shape
from oarlock_engine.support.errors import EngineError

SIDES = ("lhs", "rhs")


class Operation:
    """What is computed, whatever form the operands take.

    `value` is the name of a ufunc, or a function of `xp`, `lhs` and `rhs`. `gradients`, one for each side or none at
    all, are formulas in those, `grad` and `output`.
    """

    def __init__(self, summary: str, value: str | Callable[..., Array], *gradients: Callable[..., Array]) -> None:
        self._summary = summary
        self._value = value
        self.gradients = dict(zip(SIDES, map(Formula, gradients)))

    def __call__(self, xp: Any, lhs: Array, rhs: Array) -> Array:
        return getattr(xp, self._value)(lhs, rhs) if isinstance(self._value, str) else self._value(xp, lhs, rhs)

    def gradient(self, side: str, xp: Any, grad: Array, **operands: Array) -> Array:
        if is_float(grad.dtype):
            return self.gradients[side](xp=xp, grad=grad, **operands)
        # Among integers the slope loses its fraction before it meets the gradient, and a remainder has none.
        floats = {name: None if values is None else values.astype(FLOAT64) for name, values in operands.items()}
        slope = self.gradients[side](xp=xp, grad=xp.ones(grad.shape, FLOAT64), **floats)
        return grad * xp.where(xp.isfinite(slope) & (self is not MODULO), slope, 0).astype(grad.dtype)

    def describe(self, lhs: str = "lhs", rhs: str = "rhs") -> str:
        return self._summary.format(lhs, rhs)


def _divide(xp: Any, lhs: Array, rhs: Array) -> Array:
    if is_float(lhs.dtype):
        return xp.divide(lhs, rhs)
    # Integer quotients round towards zero, as in C.
    return xp.floor_divide(lhs - xp.fmod(lhs, rhs), rhs)


def _modulo(xp: Any, lhs: Array, rhs: Array) -> Array:
    return xp.where(xp.equal(rhs, 0), 0, xp.remainder(lhs, rhs))


def _power(xp: Any, lhs: Array, rhs: Array) -> Array:
    if is_float(lhs.dtype):
        return xp.power(lhs, rhs)
    # NumPy refuses negative powers of integers. Only those of 1 and -1 do not round to zero.
    lhs, rhs = lhs.astype(INT64), rhs.astype(INT64)
    return xp.power(lhs, xp.abs(rhs)) * xp.logical_or(xp.greater_equal(rhs, 0), xp.equal(xp.abs(lhs), 1))


def _hypot(xp: Any, lhs: Array, rhs: Array) -> Array:
    # NumPy would take that of small integers in float16.
    return xp.hypot(lhs, rhs) if is_float(lhs.dtype) else xp.hypot(lhs.astype(FLOAT64), rhs.astype(FLOAT64))


ADD = Operation("`{} + {}`", "add", lambda grad: grad, lambda grad: grad)
SUBTRACT = Operation("`{} - {}`", "subtract", lambda grad: grad, lambda grad: -grad)
MULTIPLY = Operation("`{} * {}`", "multiply", lambda grad, rhs: grad * rhs, lambda grad, lhs: grad * lhs)
DIVIDE = Operation("`{} / {}`", _divide, lambda grad, rhs: grad / rhs, lambda grad, lhs, rhs: -grad * (lhs / rhs) / rhs)
MODULO = Operation(
    "`{} % {}` (0 where the divisor is 0)",
    _modulo,
    lambda grad: grad,
    lambda xp, grad, lhs, rhs: -grad * xp.floor(lhs / rhs),
)
POWER = Operation(
    "`{} ** {}`",
    _power,
    lambda xp, grad, lhs, rhs: grad * rhs * xp.power(lhs, rhs - 1),
    lambda xp, grad, lhs, output: grad * output * xp.log(lhs),
)
# At a tie, the left operand gets the whole gradient.
MAXIMUM = Operation(
    "The larger of `{}` and `{}`",
    "maximum",
    lambda grad, lhs, rhs: grad * (lhs >= rhs),
    lambda grad, lhs, rhs: grad * (lhs < rhs),
)
MINIMUM = Operation(
    "The smaller of `{}` and `{}`",
    "minimum",
    lambda grad, lhs, rhs: grad * (lhs <= rhs),
    lambda grad, lhs, rhs: grad * (lhs > rhs),
)
HYPOT = Operation(
    "`sqrt({}**2 + {}**2)`",
    _hypot,
    lambda xp, grad, lhs, rhs: grad * lhs / xp.hypot(lhs, rhs),
    lambda xp, grad, lhs, rhs: grad * rhs / xp.hypot(lhs, rhs),
)


def _test(symbol: str, ufunc: str) -> Operation:
    return Operation(f"`{{}} {symbol} {{}}` as 1 or 0", ufunc)


class Pairwise(Operator):
    inputs = SIDES
    operation: ClassVar[Operation]

    has_smooth_formula = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self.operation(call.xp, *inputs)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        values = {"xp": call.xp, "grad": grads[0], "lhs": inputs[0], "rhs": inputs[1], "output": outputs[0]}
        return [
            sum_to_shape(self.operation.gradient(side, **values), spec.shape) if needed else None
            for side, spec, needed in zip(self.operation.gradients, call.inputs, call.needs_grad)
        ]


class Elementwise(Pairwise):
    same_shape = True

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if shapes[0] != shapes[1]:
            raise EngineError(
                f"its inputs must have one shape, but they have {shapes[0]} and {shapes[1]}. "
                "The broadcast_ operators repeat axes of length 1."
            )
        return [shapes[0]]


class Broadcasting(Pairwise):
    keeps_layout = True

    def output_shapes(self, shapes: Shapes) -> Shapes:
        try:
            return [broadcast_shapes(*shapes)]
        except ValueError:
            raise EngineError(
                f"shapes {shapes[0]} and {shapes[1]} do not broadcast: "
                "counted from the last axis, two lengths must be equal or one of them 1."
            ) from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class WithScalar(Operator):
    same_shape = True
    operation: ClassVar[Operation]
    side: ClassVar[str]
    """Which operand the array is."""

    scalar: float = 1.0
    is_int: bool = True

    has_smooth_formula = True

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        if is_float(dtypes[0]):
            return [dtypes[0]]
        # No integer is the answer to arithmetic with a fraction.
        if not self.is_int or (self.operation.gradients and not holds_integer(INT64, self.scalar)):
            return [FLOAT64]
        return [INT64 if dtypes[0] == np.bool_ else dtypes[0]]

    def _operands(self, call: Call, data: Array) -> dict[str, Any]:
        scalar = self._scalar_beside(call.outputs[0].dtype if self.operation.gradients else call.inputs[0].dtype)
        operands = dict.fromkeys(SIDES, scalar)
        return operands | {self.side: None if data is None else data.astype(scalar.dtype, copy=False)}

    def _scalar_beside(self, dtype: DType) -> Any:
        """The number, in the dtype in which it and an array of `dtype` can meet without either being changed."""
        if not is_float(dtype):
            if holds_integer(INT64, self.scalar):
                return (dtype if holds_integer(dtype, self.scalar) else INT64).type(int(self.scalar))
            # As a float, the largest int64 would equal 2**63.
            return np.float64(self.scalar * 2 if abs(self.scalar) == 2**63 else self.scalar)
        if self.operation.gradients:
            return widened(dtype).type(self.scalar)
        # An array that was filled with 0.1 must equal 0.1, but no number is taken for zero or infinity.
        with np.errstate(over="ignore"):
            rounded = np.float64(self.scalar).astype(dtype).astype(widened(dtype))
        return rounded if self.scalar == 0 or 0 < abs(rounded) < np.inf else np.float64(self.scalar)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self.operation(call.xp, **self._operands(call, inputs[0]))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        operands = self._operands(call, inputs[0])
        return [self.operation.gradient(self.side, call.xp, grads[0], output=outputs[0], **operands)]


def _pairwise(family: type[Pairwise], operation: Operation, names: str, manner: str) -> None:
    define(
        family,
        names,
        f"{operation.describe()}, {manner}.",
        operation=operation,
        reads=tuple(name for gradient in operation.gradients.values() for name in gradient.reads),
        no_gradient=() if operation.gradients else SIDES,
        precision="follows" if operation is ADD else "given",
    )


def _with_scalar(operation: Operation, names: str, side: str) -> None:
    reads = operation.gradients[side].reads if operation.gradients else ()
    define(
        WithScalar,
        names,
        operation.describe(*("data" if operand == side else "scalar" for operand in SIDES)) + ".",
        operation=operation,
        side=side,
        reads=tuple("data" if name == side else name for name in reads),
        no_gradient=() if operation.gradients else ("data",),
    )


def _forms(operation: Operation, elementwise: str, broadcast: str, scalar: str, reflected: str = "") -> None:
    """Define an operation's operators. Each string is a name and its aliases, or empty if there is no such form."""
    if elementwise:
        _pairwise(Elementwise, operation, elementwise, "for arrays of one shape")
    _pairwise(Broadcasting, operation, broadcast, "with broadcasting")
    _with_scalar(operation, scalar, "lhs")
    if reflected:
        _with_scalar(operation, reflected, "rhs")


@register("elemwise_add", "_plus", "_Plus", "_add")
class ElementwiseAdd(Elementwise):
    """`lhs + rhs`, for arrays of one shape."""

    operation = ADD
    reads = ("grad",)
    passes_gradient = True
    precision = "follows"


# fmt: off
_forms(ADD, "", "broadcast_add broadcast_plus", "_plus_scalar _PlusScalar")
_forms(SUBTRACT, "elemwise_sub _minus _Minus _sub", "broadcast_sub broadcast_minus",
       "_minus_scalar _MinusScalar", "_rminus_scalar _RMinusScalar")
_forms(MULTIPLY, "elemwise_mul _mul _Mul", "broadcast_mul", "_mul_scalar _MulScalar")
_forms(DIVIDE, "elemwise_div _div _Div", "broadcast_div", "_div_scalar _DivScalar", "_rdiv_scalar _RDivScalar")
_forms(MODULO, "_mod _Mod", "broadcast_mod", "_mod_scalar _ModScalar", "_rmod_scalar _RModScalar")
_forms(POWER, "_power _Power", "broadcast_power", "_power_scalar _PowerScalar", "_rpower_scalar _RPowerScalar")
_forms(MAXIMUM, "_maximum _Maximum", "broadcast_maximum", "_maximum_scalar _MaximumScalar")
_forms(MINIMUM, "_minimum _Minimum", "broadcast_minimum", "_minimum_scalar _MinimumScalar")
_forms(HYPOT, "_hypot _Hypot", "broadcast_hypot", "_hypot_scalar _HypotScalar")
_forms(_test("==", "equal"), "_equal _Equal", "broadcast_equal", "_equal_scalar _EqualScalar")
_forms(_test("!=", "not_equal"), "_not_equal _Not_Equal", "broadcast_not_equal", "_not_equal_scalar _NotEqualScalar")
_forms(_test(">", "greater"), "_greater _Greater", "broadcast_greater", "_greater_scalar _GreaterScalar")
_forms(_test(">=", "greater_equal"), "_greater_equal _Greater_Equal", "broadcast_greater_equal",
       "_greater_equal_scalar _GreaterEqualScalar")
_forms(_test("<", "less"), "_lesser _Lesser", "broadcast_lesser", "_lesser_scalar _LesserScalar")
_forms(_test("<=", "less_equal"), "_lesser_equal _Lesser_Equal", "broadcast_lesser_equal",
       "_lesser_equal_scalar _LesserEqualScalar")
_forms(_test("and", "logical_and"), "_logical_and _Logical_And", "broadcast_logical_and",
       "_logical_and_scalar _LogicalAndScalar")
_forms(_test("or", "logical_or"), "_logical_or _Logical_Or", "broadcast_logical_or",
       "_logical_or_scalar _LogicalOrScalar")
_forms(_test("xor", "logical_xor"), "_logical_xor _Logical_Xor", "broadcast_logical_xor",
       "_logical_xor_scalar _LogicalXorScalar")
# fmt: on


@register("add_n", "ElementWiseSum")
class AddN(Operator):
    """The sum of any number of arrays of one shape."""

    variadic = same_shape = passes_gradient = True
    reads = ("grad",)
    precision = "follows"

    num_args: int

    def __post_init__(self) -> None:
        if self.num_args < 1:
            raise EngineError("it needs at least one input.")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [sum(inputs[1:], start=inputs[0].astype(accumulator(inputs[0].dtype, len(inputs)), copy=False))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0]] * self.num_args
