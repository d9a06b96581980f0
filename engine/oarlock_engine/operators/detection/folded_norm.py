"""What SimpleDet's training script puts in place of a BatchNorm whose statistics are fixed."""

from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.support.errors import EngineError


@register("_contrib_BroadcastScale")
class BroadcastScale(Operator):
    """SimpleDet's: each channel times its factor in `scaler`, (1, channels, 1, 1), which gets no gradient."""

    inputs = ("data", "scaler")
    reads = ("grad", "scaler")
    no_gradient = ("scaler",)
    keeps_layout = True
    has_smooth_formula = True

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data, scaler = shapes
        require_rank(data, 4)
        if scaler != (1, data[1], 1, 1):
            raise EngineError(f"data {data} needs a scaler of shape {(1, data[1], 1, 1)}, but it has {scaler}.")
        return [data]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0] * inputs[1]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0] * inputs[1]]
