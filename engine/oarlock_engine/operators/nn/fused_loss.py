"""The two operators of a cross-entropy, as one. Only the fusion pass makes it."""

import dataclasses
from collections.abc import Sequence

from oarlock_engine.ir.arrays import DType
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.operators.nn.softmax import LogSoftmax
from oarlock_engine.operators.shape.indexing import Pick


@dataclasses.dataclass(frozen=True)
class PickedLogSoftmax(Operator):
    """pick(log_softmax(data), index), both along the last axis."""

    softmax: LogSoftmax
    pick: Pick

    name = "log_softmax with its pick"
    inputs = ("data", "index")
    no_gradient = any_dtype = ("index",)
    reads = ("grad", "data", "index")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return self.pick.output_shapes(shapes)

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return dtypes[:1]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return self.pick.forward(call, [*self.softmax.forward(call, inputs[:1]), inputs[1]])

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        spread = self.pick.backward(call, grads, inputs, outputs)
        return self.softmax.backward(call, spread, inputs[:1], self.softmax.forward(call, inputs[:1]))
