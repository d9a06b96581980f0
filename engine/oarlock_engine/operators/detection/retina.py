"""SimpleDet's operators for RetinaNet (Lin et al., 2017). A label is a class, 0 for background, or -1 to ignore."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, IndexRange, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.detection import boxes
from oarlock_engine.operators.detection.boxes import BoxOperator, single
from oarlock_engine.operators.detection.proposals import Anchored, cell_anchors, listed
from oarlock_engine.operators.nn.activations import sigmoid
from oarlock_engine.operators.nn.labels import as_indices, check_on_host
from oarlock_engine.operators.nn.losses import LabelledLoss, Normalization
from oarlock_engine.support.errors import EngineError

_LEAST_PROBABILITY = 1e-14


def _foreground_and_one(labels: Array, like: Array) -> Array:
    return ((labels >= 1).sum() + 1).astype(like.dtype)


@register("_contrib_FocalLoss")
class FocalLossOp(LabelledLoss):
    """SimpleDet's: the sigmoid of (images, anchors, classes), whose gradient is that of the focal loss.

    "valid" divides by one more than the number of foreground anchors, and "batch" by the number of images. With
    `out_grad`, the output's gradient multiplies the result.
    """

    alpha: float = 0.25
    gamma: float = 2.0
    grad_scale: float = 1.0
    normalization: Normalization = "null"
    out_grad: bool = False

    hints = ("workspace",)

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        if (data := shapes[0]) is None:
            return shapes
        require_rank(data, 3)
        return [data, data[:2]]

    def index_ranges(self, shapes: Shapes) -> Mapping[int, IndexRange]:
        return {1: IndexRange(shapes[0][2] + 1, -1)}

    def backward_reads(self) -> BackwardReads:
        return self._reading(*self.reads, *["grad"] * self.out_grad)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [sigmoid(call.xp, inputs[0])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, output = call.xp, outputs[0]
        check_on_host(call, inputs[1], self.index_ranges([output.shape])[1])
        labels, number = as_indices(inputs[1])[..., None], output.dtype.type
        is_own = labels == xp.arange(1, output.shape[2] + 1)
        right, wrong = xp.where(is_own, output, 1 - output), xp.where(is_own, 1 - output, output)
        slope = wrong**self.gamma * (self.gamma * right * xp.log(right + _LEAST_PROBABILITY) - wrong)
        grad = slope * xp.where(is_own, number(self.alpha), number(self.alpha - 1))
        divisor: Any = len(output) if self.normalization == "batch" else 1
        divisor = _foreground_and_one(labels, grad) if self.normalization == "valid" else divisor
        grad = grad * ((labels != -1).astype(grad.dtype) * self.grad_scale / divisor)
        return [grad * grads[0] if self.out_grad else grad]


@register("_contrib_BBoxNorm")
class BoxLossNorm(LabelledLoss):
    """SimpleDet's: its data, whose gradient is divided by one more than the number of foreground anchors."""

    reads = ("grad", "label")
    hints = ("normalization",)

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        if (data := shapes[0]) is None:
            return shapes
        require_rank(data, 3)
        return [data, (data[0], data[1] // 4 * data[2])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0] / _foreground_and_one(inputs[1], grads[0])]


@register("_contrib_GenAnchor")
class GridAnchors(Anchored):
    """SimpleDet's: the corners of a feature map's anchors, by row, then column, then ratio, then scale."""

    inputs = ("cls_prob",)

    scales: tuple[float, ...] = (4.0, 8.0, 16.0, 32.0)
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    feature_stride: int = 16

    def output_shapes(self, shapes: Shapes) -> Shapes:
        self.require_anchors()
        require_rank(shapes[0], 4, name="cls_prob")
        return [(math.prod(shapes[0][2:]) * len(self.scales) * len(self.ratios), 4)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (rows, columns) = call.xp, inputs[0].shape[2:]
        edges = self.anchors(call, rows, columns, inputs[0].dtype)
        return [xp.stack([listed(xp.broadcast_to(edge, (1, len(edge), rows, columns))) for edge in edges], axis=2)]

    def _cell_anchors(self) -> np.ndarray:
        ratios = np.array(self.ratios)[:, None]
        widths = np.rint(np.sqrt(self.feature_stride**2 / ratios))
        return cell_anchors(self.feature_stride, widths, np.rint(widths * ratios), np.array(self.scales))


@register("_contrib_GenProposalRetina")
class RetinaProposal(BoxOperator):
    """SimpleDet's: the boxes of each image's best pairs of an anchor and a class, and their scores. Zeros follow.

    With `output_one_hot`, a score lies in its class's column, and the first column is the background's.
    """

    inputs = ("cls_prob", "bbox_pred", "im_info", "anchors")
    outputs = ("output", "scores")
    any_dtype = ("im_info", "anchors")
    hints = ("workspace", "feature_stride")

    rpn_pre_nms_top_n: int = 6000
    rpn_min_size: int = 16
    num_anchors: int
    thresh: float = 0.0
    anchor_mean: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    anchor_std: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    output_one_hot: bool = True
    batch_wise_anchor: bool = False

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        if (scores := shapes[0]) is None:
            return shapes
        require_rank(scores, 4, name="cls_prob")
        return [scores, (scores[0], 4 * self.num_anchors, *scores[2:]), (scores[0], 3), shapes[3]]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        for name in ("anchor_mean", "anchor_std"):
            boxes.require_length(name, getattr(self, name), 4)
        for name in ("num_anchors", "rpn_pre_nms_top_n"):
            boxes.require_positive(name, [getattr(self, name)])
        (images, channels, *_), deltas, _, anchors = shapes
        if not math.prod(shapes[0]) or channels % self.num_anchors:
            raise EngineError(f"cls_prob {shapes[0]} must have channels for each of num_anchors={self.num_anchors}.")
        if math.prod(anchors) != math.prod(deltas if self.batch_wise_anchor else deltas[1:]):
            raise EngineError(f"anchors {anchors} must have the four corners of each anchor of bbox_pred {deltas}.")
        columns = channels // self.num_anchors + 1 if self.output_one_hot else 1
        return [(images, self.rpn_pre_nms_top_n, 4), (images, self.rpn_pre_nms_top_n, columns)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (scores, deltas, info, anchors) = call.xp, (each.astype(inputs[0].dtype, copy=False) for each in inputs)
        images, slots = len(scores), xp.arange(self.rpn_pre_nms_top_n)
        deltas = boxes.coordinates(listed(deltas).reshape(images, -1, 4))
        offsets = [own * std + mean for own, mean, std in zip(deltas, self.anchor_mean, self.anchor_std)]
        anchors = boxes.coordinates(anchors.reshape(images if self.batch_wise_anchor else 1, -1, 4))
        corners = xp.stack(
            boxes.clipped(xp, boxes.moved_pixels(xp, anchors, offsets), info[:, :1], info[:, 1:2]), axis=2
        )
        is_large = (corners[..., 2:] - corners[..., :2]).min(axis=2) + 1 >= self.rpn_min_size * info[:, 2:]
        scores = listed(scores).reshape(*is_large.shape, -1)
        classes, valid = scores.shape[2], (is_large[..., None] & (scores > single(self.thresh))).reshape(images, -1)
        scores = scores.reshape(images, -1)
        chosen = boxes.best_first(xp, scores, valid).take(slots % scores.shape[1], axis=1)
        is_real = (slots < valid.sum(axis=1, keepdims=True))[..., None]
        is_own = is_real & (chosen[..., None] % classes == xp.arange(-1, classes)) if self.output_one_hot else is_real
        corners, scores = boxes.picked(xp, corners, chosen // classes), boxes.picked(xp, scores, chosen)
        return [xp.where(is_real, corners, 0), xp.where(is_own, scores[..., None], 0)]
