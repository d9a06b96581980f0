"""Layers together with what usually surrounds them. Only the fusion pass makes these."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from oarlock_engine.ir.arrays import Array, DType
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Operator, PartialShapes, Shapes
from oarlock_engine.operators.nn.activations import DropoutOp
from oarlock_engine.operators.nn.dense import FullyConnected
from oarlock_engine.operators.nn.normalization import LayerNormOp


@dataclasses.dataclass(frozen=True)
class ResidualNorm(Operator):
    """norm(dropout(data) + residual), along the last axis. Its inputs may differ in their precision."""

    norm: LayerNormOp
    dropout: DropoutOp | None = None

    name = "LayerNorm with its residual"
    inputs = ("data", "gamma", "beta", "residual")
    reads = ("grad", "data", "gamma", "residual")

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self.dropout is not None

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [*self.norm.expected_shapes(shapes[:3]), shapes[0]]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes[:1]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return dtypes[1:2]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return self.norm.forward(call, self._summed(call, inputs))

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        own = dataclasses.replace(call, needs_grad=[True, *call.needs_grad[1:3]])
        of_sum, of_gamma, of_beta = self.norm.backward(own, grads, self._summed(call, inputs), outputs)
        return [self._dropped(call, of_sum), of_gamma, of_beta, of_sum]

    def _summed(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._dropped(call, inputs[0]) + inputs[3], *inputs[1:3]]

    def _dropped(self, call: Call, array: Array) -> Array:
        return self.dropout.forward(call, [array])[0] if self.dropout else array


@dataclasses.dataclass(frozen=True)
class ActivatedDense(Operator):
    """activation(dense(data)), for a ReLU or a GELU."""

    dense: FullyConnected
    activation: Operator

    name = "FullyConnected with its activation"

    def input_names(self) -> Sequence[str]:
        return self.dense.input_names()

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return self.dense.expected_shapes(shapes)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return self.dense.output_shapes(shapes)

    def trial_inputs(self, shapes: Shapes, rng: Any) -> dict[int, Array]:
        # Exact in every precision, so that rounding never decides on which side of 0 a sum falls.
        return {at: rng.integers(-32, 33, shape) / 64 for at, shape in enumerate(shapes)}

    def backward_reads(self) -> BackwardReads:
        return self._reading("grad", "inputs", *["output"] * bool(self.activation.backward_reads().outputs))

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return self.activation.forward(call, self.dense.forward(call, inputs))

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        linear: Arrays = [None]
        if self.activation.backward_reads().inputs:
            linear = [self.dense.forward(call, inputs)[0].reshape(grads[0].shape)]
        return self.dense.backward(call, self.activation.backward(call, grads, linear, outputs), inputs, [None])
