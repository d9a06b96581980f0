"""Softmax and its relatives, with ordinary gradients. `SoftmaxOutput` is among the losses."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from oarlock_engine.ir.arrays import Array, DType, is_float
from oarlock_engine.ir.operator import Arrays, Call, IndexRange, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis, require_rank
from oarlock_engine.operators.math.sums import total
from oarlock_engine.operators.nn.labels import as_indices, check_on_host, positions_along
from oarlock_engine.support.errors import EngineError

_SMALLEST_PROBABILITY = 1e-8


def _below_largest(scores: Array, axis: int) -> Array:
    return scores - scores.max(axis=axis, keepdims=True) if scores.shape[axis] else scores


def softmax(xp: Any, scores: Array, axis: int) -> Array:
    powers = xp.exp(_below_largest(scores, axis))
    powers /= total(powers, axis, keepdims=True)
    return powers


def _softmax_gradient(grad: Array, output: Array, axis: int) -> Array:
    return output * (grad - total(grad * output, axis, keepdims=True))


@dataclasses.dataclass(frozen=True, kw_only=True)
class AlongAxis(Operator):
    """What softmax, softmin and log_softmax share."""

    axis: int = -1
    temperature: float | None = None
    dtype: DType | None = None
    use_length: bool = False

    sign: ClassVar[int] = 1
    reads = ("grad", "output")
    keeps_layout = True
    has_smooth_formula = True

    def __post_init__(self) -> None:
        if self.use_length and "length" not in self.inputs:
            raise EngineError("use_length=True is not supported; only softmax takes lengths.")
        if self.temperature == 0:
            raise EngineError("temperature must not be 0, since the data are divided by it.")
        if self.dtype is not None and not is_float(self.dtype):
            raise EngineError(f"dtype must be a floating-point type, not {self.dtype}.")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        normalize_axis(self.axis, len(shapes[0]))
        return [shapes[0]]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        if self.dtype is None and not is_float(dtypes[0]):
            raise EngineError(f"data must be floating-point, but it is {dtypes[0]}. Cast it first.")
        return [dtypes[0] if self.dtype is None else self.dtype]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [softmax(call.xp, self.scores(call, inputs[0]), self.axis)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._scaled(_softmax_gradient(grads[0], outputs[0], self.axis))]

    def scores(self, call: Call, data: Array) -> Array:
        wide = call.xp.float64 if call.outputs[0].dtype == "float64" else call.xp.float32
        return self._scaled(data.astype(call.xp.promote_types(data.dtype, wide), copy=False))

    def _scaled(self, array: Array) -> Array:
        divisor = self.sign * (self.temperature or 1)
        return array if divisor == 1 else array / divisor


@register("softmax")
class Softmax(AlongAxis):
    """exp(x / temperature), divided by its sum along an axis.

    With `use_length`, only the first `length` elements of each row take part, and the others give 0.
    """

    inputs = ("data", "length")
    no_gradient = any_dtype = ("length",)

    def input_names(self) -> Sequence[str]:
        return self.inputs if self.use_length else ("data",)

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data = shapes[0]
        if not self.use_length or data is None:
            return shapes
        axis = normalize_axis(self.axis, len(data))
        return [data, self.lifted(data[:axis] + data[axis + 1 :])]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        if not self.use_length:
            return super().forward(call, inputs)
        xp, included = call.xp, self.included(call.xp, *inputs)
        scores = xp.where(included, self.scores(call, inputs[0]), -xp.inf)
        return [xp.where(included, softmax(xp, scores, self.axis), 0)]

    def included(self, xp: Any, data: Array, length: Array) -> Array:
        axis = self.axis % data.ndim
        length = as_indices(length).reshape(*data.shape[:axis], 1, *data.shape[axis + 1 :])
        return positions_along(xp, data.shape[axis], axis, data.ndim) < length


@register("softmin")
class Softmin(AlongAxis):
    """The softmax of -x."""

    sign = -1


@register("log_softmax")
class LogSoftmax(AlongAxis):
    """The logarithm of the softmax, which stays finite where the softmax rounds to 0."""

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, shifted = call.xp, _below_largest(self.scores(call, inputs[0]), self.axis)
        return [shifted - xp.log(total(xp.exp(shifted), self.axis, keepdims=True))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._scaled(grads[0] - call.xp.exp(outputs[0]) * total(grads[0], self.axis, keepdims=True))]


@register("SoftmaxActivation")
class SoftmaxActivation(Operator):
    """The softmax along the last axis, or with `mode="channel"` along axis 1."""

    mode: Literal["channel", "instance"] = "instance"

    reads = ("grad", "output")
    same_shape = True

    def monitored_input_names(self) -> Sequence[str]:
        return ("input0",)

    @property
    def _axis(self) -> int:
        return 1 if self.mode == "channel" else -1

    def output_shapes(self, shapes: Shapes) -> Shapes:
        normalize_axis(self._axis, len(shapes[0]))
        return shapes

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [softmax(call.xp, inputs[0], self._axis)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [_softmax_gradient(grads[0], outputs[0], self._axis)]


@register("softmax_cross_entropy")
class SoftmaxCrossEntropy(Operator):
    """The sum over a batch of -log(softmax(data)[label]). A probability below 1e-8 counts as 1e-8."""

    inputs = ("data", "label")
    no_gradient = any_dtype = ("label",)
    reads = ("grad", "inputs")

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        if shapes[0] is None:
            return shapes
        require_rank(shapes[0], 2)
        return [shapes[0], shapes[0][:1]]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(1,)]

    def index_ranges(self, shapes: Shapes) -> Mapping[int, IndexRange]:
        return {1: IndexRange(shapes[0][1])}

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp = call.xp
        chosen = (softmax(xp, inputs[0], 1) * self._targets(call, *inputs)).sum(axis=1)
        return [-total(xp.log(xp.maximum(chosen, _SMALLEST_PROBABILITY)), 0)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [(softmax(call.xp, inputs[0], 1) - self._targets(call, *inputs)) * grads[0]]

    def _targets(self, call: Call, data: Array, label: Array) -> Array:
        check_on_host(call, label, IndexRange(data.shape[1]))
        return as_indices(label)[:, None] == call.xp.arange(data.shape[1])
