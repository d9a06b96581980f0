"""`contrib`'s elementwise operators, some of which give backward another slope than their own."""

import math

from oarlock_engine.ir.operator import Arrays, Call, Operator
from oarlock_engine.ir.registry import OPERATORS, register
from oarlock_engine.operators.math.tables import Formula, define
from oarlock_engine.operators.math.unary import Unary


@register("_contrib_quadratic")
class Quadratic(Operator):
    """`a * x ** 2 + b * x + c`."""

    a: float = 0.0
    b: float = 0.0
    c: float = 0.0

    same_shape = True
    reads = ("grad", "data")
    has_smooth_formula = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [(self.a * inputs[0] + self.b) * inputs[0] + self.c]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0] * (2 * self.a * inputs[0] + self.b)]


@register("_contrib_div_sqrt_dim")
class DivideByRootOfLength(Operator):
    """The data divided by the square root of its last axis's length."""

    reads = ("grad",)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0] / math.sqrt(inputs[0].shape[-1])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return self.forward(call, grads)


@register("_contrib_gradientmultiplier")
class GradientMultiplier(Operator):
    """The data as it is. Backward multiplies the gradient by `scalar`."""

    scalar: float = 1.0

    same_shape = True
    hints = ("is_int",)
    reads = ("grad",)
    # Its backward is not its forward's transpose, so it must not be taken for linear.
    has_smooth_formula = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return inputs

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0] * self.scalar]


for _name in ("round", "sign"):
    define(
        Unary,
        f"_contrib_{_name}_ste",
        f"`{_name}`, with the gradient passed straight through.",
        value=vars(OPERATORS[_name])["value"],
        rounds=_name == "round",
        gradient=Formula(lambda grad: grad),
        reads=("grad",),
    )
