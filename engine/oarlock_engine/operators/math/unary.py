"""Functions that are applied to each value on its own."""

import importlib
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from oarlock_engine.ir.arrays import FLOAT64, Array, DType, integer_bounds, is_float
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.math.tables import Formula, define
from oarlock_engine.support.errors import EngineError


class Unary(Operator):
    same_shape = True
    value: ClassVar[Formula]
    """In `xp` and `x`, the input."""
    gradient: ClassVar[Formula]
    """In `xp`, `x`, `grad` and `y`, the output."""
    takes_integers: ClassVar[bool] = False
    """If not, integers are given to `value` as float64, and its answer is truncated."""
    rounds: ClassVar[bool] = False
    """It leaves integers as they are."""
    has_smooth_formula = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        if self.rounds and not is_float(inputs[0].dtype):
            return inputs
        data = inputs[0] if self.takes_integers or is_float(inputs[0].dtype) else inputs[0].astype(FLOAT64)
        return [self.value(xp=call.xp, x=data)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self.gradient(xp=call.xp, grad=grads[0], x=inputs[0], y=outputs[0])]


def _row(
    name: str,
    summary: str,
    gradient: Callable[..., Array] | None = None,
    value: Callable[..., Array] | None = None,
    takes_integers: bool = False,
    rounds: bool = False,
    precision: str = "given",
    is_smooth: bool = True,
) -> None:
    """Define an operator. Without a `value`, it is the function of that name in NumPy and CuPy."""
    members: dict[str, Any] = {"no_gradient": ("data",)}
    if gradient:
        formula = Formula(gradient)
        array_names = {"grad": "grad", "x": "data", "y": "output"}
        members = {"gradient": formula, "reads": tuple(array_names[read] for read in formula.reads if read != "xp")}
    members |= {"precision": precision, "has_smooth_formula": is_smooth}
    value = value or (lambda xp, x: getattr(xp, name)(x))
    define(Unary, name, summary, value=Formula(value), takes_integers=takes_integers, rounds=rounds, **members)


def special_functions(xp: Any) -> Any:
    if not isinstance(xp, ModuleType):
        # What stands in for NumPy has its own.
        return xp
    # Importing SciPy takes a while, and few graphs need it.
    return importlib.import_module("scipy.special" if xp is np else "cupyx.scipy.special")


def _sign(x: Array) -> Array:
    """Unlike NumPy's, it is 0 for NaN."""
    return (x > 0).astype(x.dtype) - (x < 0)


def _round_half_away(xp: Any, x: Array) -> Array:
    # Adding a half first would round 0.49999997 up.
    whole = xp.trunc(x)
    return whole + xp.copysign((xp.abs(x - whole) >= 0.5).astype(x.dtype), x)


def _round_half_down(xp: Any, x: Array) -> Array:
    below = xp.floor(x)
    return below + (x > below + 0.5)


_ERF_SLOPE = 2 / math.sqrt(math.pi)

# fmt: off
_row("abs", "The absolute value.", lambda xp, grad, x: grad * xp.sign(x), takes_integers=True)
_row("negative", "`-x`.", lambda grad: -grad, takes_integers=True)
_row("square", "`x ** 2`.", lambda grad, x: grad * 2 * x, takes_integers=True)
_row("reciprocal", "`1 / x`.", lambda grad, x: -grad / (x * x))
_row("sign", "1 for a positive value, -1 for a negative one, and otherwise 0.", value=_sign, takes_integers=True)
_row("logical_not", "1 for a zero, and otherwise 0.", takes_integers=True)

_row("round", "The nearest integer, with halves rounded away from zero.", value=_round_half_away, rounds=True)
_row("rint", "The nearest integer, with halves rounded down.", value=_round_half_down, rounds=True)
_row("ceil", "The value rounded up to an integer.", rounds=True)
_row("floor", "The value rounded down to an integer.", rounds=True)
_row("trunc", "The value without its fraction.", rounds=True)
_row("fix", "The value rounded towards zero.", value=lambda xp, x: xp.trunc(x), rounds=True)

_row("sqrt", "The square root.", lambda grad, y: grad / (2 * y))
_row("rsqrt", "`1 / sqrt(x)`.", lambda xp, grad, x: -grad / (2 * x * xp.sqrt(x)), lambda xp, x: 1 / xp.sqrt(x))
_row("cbrt", "The cube root.", lambda grad, y: grad / (3 * y * y))
_row("rcbrt", "`1 / cbrt(x)`.", lambda xp, grad, x: -grad / (3 * x * xp.cbrt(x)), lambda xp, x: 1 / xp.cbrt(x))
_row("exp", "`e ** x`.", lambda grad, y: grad * y)
_row("expm1", "`exp(x) - 1`, accurate near zero.", lambda xp, grad, x: grad * xp.exp(x))
_row("log", "The natural logarithm.", lambda grad, x: grad / x)
_row("log2", "The logarithm to base 2.", lambda grad, x: grad / (x * math.log(2)))
_row("log10", "The logarithm to base 10.", lambda grad, x: grad / (x * math.log(10)))
_row("log1p", "`log(1 + x)`, accurate near zero.", lambda grad, x: grad / (1 + x))

_row("sin", "The sine.", lambda xp, grad, x: grad * xp.cos(x))
_row("cos", "The cosine.", lambda xp, grad, x: -grad * xp.sin(x))
_row("tan", "The tangent.", lambda grad, y: grad * (1 + y * y))
_row("arcsin", "The inverse sine.", lambda xp, grad, x: grad / xp.sqrt(1 - x * x))
_row("arccos", "The inverse cosine.", lambda xp, grad, x: -grad / xp.sqrt(1 - x * x))
_row("arctan", "The inverse tangent.", lambda grad, x: grad / (1 + x * x))
_row("sinh", "The hyperbolic sine.", lambda xp, grad, x: grad * xp.cosh(x))
_row("cosh", "The hyperbolic cosine.", lambda xp, grad, x: grad * xp.sinh(x))
_row("tanh", "The hyperbolic tangent.", lambda grad, y: grad * (1 - y * y), precision="follows")
_row("arcsinh", "The inverse hyperbolic sine.", lambda xp, grad, x: grad / xp.hypot(x, 1))
_row("arccosh", "The inverse hyperbolic cosine.", lambda xp, grad, x: grad / xp.sqrt(x * x - 1))
_row("arctanh", "The inverse hyperbolic tangent.", lambda grad, x: grad / (1 - x * x))
_row("degrees", "Radians as degrees.", lambda grad: grad * math.degrees(1))
_row("radians", "Degrees as radians.", lambda grad: grad * math.radians(1))

_row("erf", "The error function.",
     lambda xp, grad, x: grad * _ERF_SLOPE * xp.exp(-x * x), lambda xp, x: special_functions(xp).erf(x))
_row("erfinv", "The inverse of the error function.",
     lambda xp, grad, y: grad / _ERF_SLOPE * xp.exp(y * y), lambda xp, x: special_functions(xp).erfinv(x))
_row("gamma", "The gamma function.",
     lambda xp, grad, x, y: grad * y * special_functions(xp).digamma(x), lambda xp, x: special_functions(xp).gamma(x),
     is_smooth=False)
_row("gammaln", "The logarithm of the gamma function's absolute value.",
     lambda xp, grad, x: grad * special_functions(xp).digamma(x), lambda xp, x: special_functions(xp).gammaln(x),
     is_smooth=False)

_row("sigmoid", "`1 / (1 + exp(-x))`.", lambda grad, y: grad * y * (1 - y), lambda xp, x: 1 / (1 + xp.exp(-x)),
     precision="follows")
_row("softsign", "`x / (1 + abs(x))`.", lambda grad, x: grad / (1 + abs(x)) ** 2, lambda x: x / (1 + abs(x)))
# fmt: on


@register("relu")
class Relu(Unary):
    """`max(x, 0)`."""

    value = Formula(lambda xp, x: xp.maximum(x, 0))
    # An output that is not positive is 0 or NaN, and so is its slope.
    gradient = Formula(lambda xp, grad, y: grad * xp.where(y > 0, 1, y))
    reads = ("grad", "output")
    takes_integers = True
    precision = "follows"


def _clamp(xp: Any, data: Array, low: float, high: float) -> Array:
    # CuPy's `clip` would round the bounds to an integer array's dtype.
    return xp.minimum(xp.maximum(data, low), high)


@register("hard_sigmoid")
class HardSigmoid(Operator):
    """`alpha * x + beta`, held between 0 and 1."""

    same_shape = True
    # In half precision the output reaches 1 before the slope ends.
    reads = ("grad", "data")

    alpha: float = 0.2
    beta: float = 0.5

    has_smooth_formula = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_clamp(call.xp, self.alpha * inputs[0] + self.beta, 0.0, 1.0)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        line = self.alpha * inputs[0] + self.beta
        return [grads[0] * self.alpha * ((line > 0) & (line < 1))]


@register("clip")
class Clip(Operator):
    """The input, held between `a_min` and `a_max`."""

    same_shape = True
    reads = ("grad", "data")
    precision = "follows"

    a_min: float
    a_max: float

    has_smooth_formula = True

    def __post_init__(self) -> None:
        if self.a_min > self.a_max:
            raise EngineError(f"a_min must not exceed a_max, but they are {self.a_min} and {self.a_max}.")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        (data,), low, high = inputs, self.a_min, self.a_max
        if not is_float(data.dtype):
            # Bounds that are floats would take the data through float64.
            least, most = integer_bounds(data.dtype)
            low, high = (data.dtype.type(int(min(max(bound, least), most))) for bound in (low, high))
        return [_clamp(call.xp, data, low, high)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        # Clipping often guards a logarithm, and a product would turn its infinite gradient into NaN.
        return [call.xp.where((inputs[0] >= self.a_min) & (inputs[0] <= self.a_max), grads[0], 0)]


@register("smooth_l1")
class SmoothL1(Operator):
    """`(scalar * x)**2 / 2` where `abs(x) < 1 / scalar**2`, and `abs(x) - 0.5 / scalar**2` elsewhere."""

    same_shape = True
    hints = ("is_int",)
    reads = ("grad", "data")

    scalar: float = 1.0

    has_smooth_formula = True

    def __post_init__(self) -> None:
        if not (self.scalar**2):
            raise EngineError("scalar must not be 0.")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        size, curvature = abs(inputs[0]), self.scalar**2
        return [call.xp.where(size * curvature < 1, 0.5 * curvature * size * size, size - 0.5 / curvature)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0] * _clamp(call.xp, inputs[0] * self.scalar**2, -1.0, 1.0)]


@register("where")
class Where(Operator):
    """`x` where `condition` is not zero and `y` elsewhere. A condition with one axis chooses whole rows."""

    inputs = ("condition", "x", "y")
    no_gradient = any_dtype = ("condition",)
    reads = ("grad", "condition")
    keeps_layout = True

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        condition, x, y = shapes
        return [condition, x or y, y or x]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        condition, x, y = shapes
        if x != y:
            raise EngineError(f"x and y must have one shape, but they have {x} and {y}.")
        if condition not in (x, x[:1]):
            raise EngineError(f"condition must have the shape of x, {x}, or one value a row, but it has {condition}.")
        return [x]

    @staticmethod
    def _chosen(call: Call, condition: Array) -> Array:
        return (condition != 0).reshape(condition.shape + (1,) * (len(call.outputs[0].shape) - condition.ndim))

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.where(self._chosen(call, inputs[0]), inputs[1], inputs[2])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        chosen = self._chosen(call, inputs[0])
        return [
            None,
            call.xp.where(chosen, grads[0], 0) if call.needs_grad[1] else None,
            call.xp.where(chosen, 0, grads[0]) if call.needs_grad[2] else None,
        ]


@register("Cast", "cast")
class CastOp(Operator):
    """The input in another dtype. Floats become integers by losing their fraction."""

    same_shape = True
    reads = ("grad",)

    dtype: DType

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype]

    # Every kernel's answer is converted to the declared dtype as it is stored, which leaves nothing to do here.
    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0]]


@register("amp_cast")
class AmpCast(CastOp):
    """A float input in another dtype; any other input as it is."""

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype if is_float(dtypes[0]) else dtypes[0]]
