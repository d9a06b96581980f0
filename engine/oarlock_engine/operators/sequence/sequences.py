"""Operators on batches of padded sequences. Axes 0 and 1 are time and the batch; `axis` says which is time."""

from collections.abc import Sequence
from typing import Literal

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.nn.labels import as_indices, positions_along
from oarlock_engine.support.errors import EngineError


class SequenceOperator(Operator):
    use_sequence_length: bool
    axis: Literal[0, 1]

    inputs = ("data", "sequence_length")
    no_gradient = any_dtype = ("sequence_length",)
    reads = ("grad", "sequence_length")

    def input_names(self) -> Sequence[str]:
        return self.inputs if self.use_sequence_length else ("data",)

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data = shapes[0]
        if data is None:
            return shapes
        if len(data) < 2:
            raise EngineError(f"data must have an axis for time and one for the batch, but its shape is {data}.")
        return [data, (data[1 - self.axis],)][: len(shapes)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [shapes[0]]

    def _steps_and_lengths(self, call: Call, inputs: Arrays) -> tuple[Array, Array]:
        """Each step's number and each sequence's length, shaped to broadcast against the data."""
        xp, shape = call.xp, call.inputs[0].shape
        longest, batch = shape[self.axis], shape[1 - self.axis]
        lengths = xp.clip(as_indices(inputs[1]), 0, longest) if self.use_sequence_length else xp.full(batch, longest)
        along_batch = [batch if axis == 1 - self.axis else 1 for axis in range(len(shape))]
        return positions_along(xp, longest, self.axis, len(shape)), lengths.reshape(along_batch)


@register("SequenceMask")
class SequenceMask(SequenceOperator):
    """The data, with `value` at every step beyond a sequence's length."""

    use_sequence_length: bool = False
    value: float = 0.0
    axis: Literal[0, 1] = 0

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        steps, lengths = self._steps_and_lengths(call, inputs)
        return [call.xp.where(steps < lengths, inputs[0], call.xp.full((), self.value).astype(inputs[0].dtype))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        steps, lengths = self._steps_and_lengths(call, inputs)
        return [call.xp.where(steps < lengths, grads[0], 0)]


@register("SequenceLast")
class SequenceLast(SequenceOperator):
    """The last step of each sequence. An empty one gives its first step."""

    use_sequence_length: bool = False
    axis: Literal[0, 1] = 0

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(shapes[0][1 - self.axis], *shapes[0][2:])]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        _, lengths = self._steps_and_lengths(call, inputs)
        return [call.xp.take_along_axis(inputs[0], call.xp.maximum(lengths - 1, 0), self.axis)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (steps, lengths) = call.xp, self._steps_and_lengths(call, inputs)
        return [xp.where(steps == xp.maximum(lengths - 1, 0), xp.expand_dims(grads[0], self.axis), 0)]


@register("SequenceReverse")
class SequenceReverse(SequenceOperator):
    """Each sequence in the opposite order, with its padding left in place."""

    use_sequence_length: bool = False
    axis: Literal[0, 1] = 0

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (steps, lengths) = call.xp, self._steps_and_lengths(call, inputs)
        return [xp.take_along_axis(inputs[0], xp.where(steps < lengths, lengths - 1 - steps, steps), self.axis)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return self.forward(call, [grads[0], *inputs[1:]])
