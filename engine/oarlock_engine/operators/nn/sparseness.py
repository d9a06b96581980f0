"""The penalty of a sparse autoencoder."""

from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register


@register("IdentityAttachKLSparseReg")
class SparsenessPenalty(Operator):
    """Its data, which lies between 0 and 1. The gradient also draws each unit's moving mean to `sparseness_target`.

    What it adds is `penalty` times the derivative, by that mean, of the Kullback-Leibler divergence between the two.
    """

    inputs = ("data", "moving_avg")
    aux = ("moving_avg",)
    outputs = ("output", "mean")
    initializers = {"moving_avg": '["zero", {}]'}
    reads = ("grad", "mean")

    sparseness_target: float = 0.1
    penalty: float = 0.001
    momentum: float = 0.9

    def visible_outputs(self) -> int:
        return 1

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return shapes if shapes[0] is None else [shapes[0], shapes[0][1:]]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        data, moving = inputs
        mean = self.momentum * moving.astype(data.dtype) + (1 - self.momentum) * data.mean(axis=0)
        if call.is_train:
            moving[...] = mean
        return [data, mean]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        target, mean = self.sparseness_target, outputs[1]
        return [grads[0] + self.penalty * ((1 - target) / (1 - mean) - target / mean)]
