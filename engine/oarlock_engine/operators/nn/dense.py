"""The fully connected layer, and what it shares with the other layers that have a weight and a bias."""

import dataclasses
import math
from collections.abc import Sequence

from oarlock_engine.ir.arrays import Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.math.sums import product, total
from oarlock_engine.support.errors import EngineError


class WeightedOperator(Operator):
    no_bias: bool

    inputs = ("data", "weight", "bias")
    reads = ("grad", "data", "weight")

    def input_names(self) -> Sequence[str]:
        return self.inputs[:2] if self.no_bias else self.inputs


@register("FullyConnected")
class FullyConnected(WeightedOperator):
    """data @ weight.T + bias, over all axes but the first, or without `flatten` over the last."""

    num_hidden: int
    no_bias: bool = False
    flatten: bool = True

    precision = "half"
    is_bilinear = True

    def __post_init__(self) -> None:
        if self.num_hidden < 1:
            raise EngineError(f"num_hidden must be positive, not {self.num_hidden}.")

    def matrix_shape(self, data: Shape) -> tuple[int, int]:
        rows = 1 if self.flatten else len(data) - 1
        return math.prod(data[:rows]), math.prod(data[rows:])

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        weight = shapes[0] and (self.num_hidden, self.matrix_shape(shapes[0])[1])
        return [shapes[0], weight, (self.num_hidden,)][: len(shapes)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(*(shapes[0][:1] if self.flatten else shapes[0][:-1]), self.num_hidden)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        result = product(inputs[0].reshape(self.matrix_shape(inputs[0].shape)), inputs[1].T)
        return [result if self.no_bias else result + inputs[2]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        data, grad = inputs[0].reshape(self.matrix_shape(inputs[0].shape)), grads[0].reshape(-1, self.num_hidden)
        return [
            product(grad, inputs[1]) if call.needs_grad[0] else None,
            product(grad.T, data) if call.needs_grad[1] else None,
            *([] if self.no_bias else [total(grad, 0)]),
        ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TurnedDense(FullyConnected):
    """With a weight of (inputs, outputs), as ONNX's MatMul has it. Only the fusion pass makes one."""

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data, weight, *bias = super().expected_shapes(shapes)
        return [data, weight and weight[::-1], *bias]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return super().forward(call, [inputs[0], inputs[1].T, *inputs[2:]])

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        of_data, of_weight, *of_bias = super().backward(call, grads, [inputs[0], inputs[1].T], outputs)
        return [of_data, None if of_weight is None else of_weight.T, *of_bias]
