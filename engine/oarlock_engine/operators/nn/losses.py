"""Output layers. Forward gives a prediction; backward gives a loss's gradient, and needs none from above."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Literal

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, IndexRange, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.nn.activations import sigmoid
from oarlock_engine.operators.nn.labels import as_indices, check_on_host, positions_along
from oarlock_engine.operators.nn.softmax import softmax
from oarlock_engine.support.errors import EngineError

Normalization = Literal["batch", "null", "valid"]


class LabelledLoss(Operator):
    inputs = ("data", "label")
    no_gradient = any_dtype = ("label",)
    reads = ("label", "output")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [shapes[0]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0]]


@register("SoftmaxOutput", "Softmax")
class SoftmaxOutput(LabelledLoss):
    """The softmax of the data, whose gradient is that of the cross-entropy with the labels.

    The classes lie along axis 1 with `multi_output`, along the last axis with `preserve_shape`, and otherwise fill
    everything after axis 0. The gradient is `grad_scale * (output - target)`, divided by:

    | normalization | plain | multi_output |
    |---|---|---|
    | null | 1 | the labels in one example |
    | batch | all labels | all labels |
    | valid | labels other than `ignore_label` | labels other than `ignore_label` |

    Labels with the data's shape are probabilities. As in MXNet, they are neither normalized, ignored nor smoothed,
    and `multi_output` labels are not smoothed. With `out_grad`, the output's gradient multiplies the result.
    """

    grad_scale: float = 1.0
    ignore_label: float = -1.0
    multi_output: bool = False
    use_ignore: bool = False
    preserve_shape: bool = False
    normalization: Normalization = "null"
    out_grad: bool = False
    smooth_alpha: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.smooth_alpha <= 1:
            raise EngineError(f"smooth_alpha={self.smooth_alpha} must lie between 0 and 1.")

    def grouped_shape(self, data: Shape) -> tuple[int, int, int]:
        """The data's shape as (rows, classes, positions). Each row has one label for each position."""
        if self.multi_output:
            return data[0], data[1], math.prod(data[2:])
        if self.preserve_shape:
            return math.prod(data[:-1]), data[-1], 1
        return data[0], math.prod(data[1:]), 1

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data, label = shapes
        if data is None:
            return shapes
        if not self.multi_output:
            accepted = [data[:-1] or data, data] + ([] if self.preserve_shape else [data[:1]])
        elif len(data) < 2:
            raise EngineError(f"with multi_output, data must have its classes on axis 1, but its shape is {data}.")
        else:
            batch, _, *rest = data
            accepted = [(batch, math.prod(rest)), (batch, *rest), (batch, 1, *rest), data]
        return [data, label if label in accepted else accepted[0]]

    def index_ranges(self, shapes: Shapes) -> Mapping[int, IndexRange]:
        data, label = shapes
        ignored = self.ignore_label if self.use_ignore else None
        return {} if label == data else {1: IndexRange(self.grouped_shape(data)[1], ignored)}

    def backward_reads(self) -> BackwardReads:
        return self._reading(*self.reads, *(["grad"] if self.out_grad else []))

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [softmax(call.xp, inputs[0].reshape(self.grouped_shape(inputs[0].shape)), 1)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        label, (output,) = inputs[1], outputs
        if label.shape == output.shape:
            gradient = (output - label.astype(output.dtype, copy=False)) * self.grad_scale
        else:
            gradient = self._gradient_for_classes(call, output, label).reshape(output.shape)
        return [gradient * grads[0] if self.out_grad else gradient]

    def _gradient_for_classes(self, call: Call, output: Array, label: Array) -> Array:
        xp = call.xp
        rows, classes, positions = self.grouped_shape(output.shape)
        if label.size != rows * positions:
            raise EngineError(
                f"data {output.shape} is one softmax for each of {rows} examples, but label has shape {label.shape}. "
                "Set preserve_shape=True or multi_output=True, or flatten the data."
            )
        check_on_host(call, label, self.index_ranges([output.shape, label.shape])[1])
        label = as_indices(label).reshape(rows, 1, positions)
        target = (label == positions_along(xp, classes, 1, 3)).astype(output.dtype)
        if self.smooth_alpha and not self.multi_output:
            for_others = self.smooth_alpha / max(classes - 1, 1)
            target = target * (1 - self.smooth_alpha - for_others) + for_others
        gradient = output.reshape(target.shape) - target
        counted = label != int(self.ignore_label)
        if self.use_ignore:
            gradient = xp.where(counted, gradient, 0)
        if self.normalization == "valid":
            return gradient * (self.grad_scale / xp.maximum(counted.sum(), 1).astype(output.dtype))
        return gradient * (self.grad_scale / (label.size if self.normalization == "batch" else positions))


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegressionOutput(LabelledLoss):
    """The gradient is averaged over the values of one example, and not over the batch."""

    grad_scale: float = 1.0

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data, label = shapes
        if data is None or (label is not None and label[0] == data[0] and math.prod(label) == math.prod(data)):
            return shapes
        return [data, data[:1] if data[1:] == (1,) else data]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        (output,) = outputs
        error = output - inputs[1].reshape(output.shape).astype(output.dtype, copy=False)
        return [self._slope(error) * (self.grad_scale / math.prod(output.shape[1:]))]

    def _slope(self, error: Array) -> Array:
        return error


@register("LinearRegressionOutput")
class LinearRegressionOutput(RegressionOutput):
    """The data, whose gradient is that of half the squared error."""


@register("LogisticRegressionOutput")
class LogisticRegressionOutput(RegressionOutput):
    """The sigmoid of the data, whose gradient is that of the binary cross-entropy."""

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [sigmoid(call.xp, inputs[0])]


@register("MAERegressionOutput")
class MAERegressionOutput(RegressionOutput):
    """The data, whose gradient is that of the absolute error."""

    def _slope(self, error: Array) -> Array:
        # An exact prediction gets -1, as in MXNet.
        return 2 * (error > 0).astype(error.dtype) - 1


@register("SVMOutput")
class SVMOutput(LabelledLoss):
    """The data, whose gradient is that of a one-against-all hinge loss, squared unless `use_linear`."""

    margin: float = 1.0
    regularization_coefficient: float = 1.0
    use_linear: bool = False

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        if shapes[0] is None:
            return shapes
        require_rank(shapes[0], 2)
        return [shapes[0], shapes[0][:1]]

    def index_ranges(self, shapes: Shapes) -> Mapping[int, IndexRange]:
        return {1: IndexRange(shapes[0][1])}

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, label, (scores,) = call.xp, inputs[1], outputs
        check_on_host(call, label, IndexRange(scores.shape[1]))
        side = 2 * (as_indices(label)[:, None] == xp.arange(scores.shape[1])).astype(scores.dtype) - 1
        shortfall = xp.maximum(self.margin - side * scores, 0)
        return [-self.regularization_coefficient * side * (shortfall > 0 if self.use_linear else 2 * shortfall)]


@register("MakeLoss")
class MakeLoss(Operator):
    """The data, taken as a loss: its gradient is `grad_scale`.

    `normalization` divides that by the batch size, or by how many elements exceed `valid_thresh`.
    """

    grad_scale: float = 1.0
    valid_thresh: float = 0.0
    normalization: Normalization = "null"

    same_shape = True

    def backward_reads(self) -> BackwardReads:
        return self._reading("output") if self.normalization == "valid" else self._reading()

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return inputs

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, shape = call.xp, call.inputs[0].shape
        if self.normalization == "valid":
            scale = self.grad_scale / xp.maximum((outputs[0] > self.valid_thresh).sum(), 1)
        else:
            scale = xp.full((), self.grad_scale / (shape[0] if self.normalization == "batch" else 1))
        return [xp.broadcast_to(scale, shape)]


@register("make_loss")
class UnscaledLoss(Operator):
    """The data, taken as a loss: its gradient is 1."""

    outputs = ("loss",)
    reads = ()
    same_shape = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return inputs

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [call.xp.ones(call.inputs[0].shape, call.xp.float32)]
