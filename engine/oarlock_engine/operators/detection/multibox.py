"""The three operators of a single-shot detector: its anchors, its training targets and its detections."""

from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array, Shape, widened
from oarlock_engine.ir.operator import Arrays, Call, Shapes
from oarlock_engine.ir.recording.lengths import smaller
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.detection import boxes, greedy
from oarlock_engine.operators.detection.boxes import BoxOperator, single
from oarlock_engine.support.errors import EngineError

_VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _anchor_count(anchors: Shape, scores: Shape, name: str) -> int:
    if len(anchors) != 3 or anchors[0] != 1 or anchors[2] != 4:
        raise EngineError(f"anchor must have the shape (1, anchors, 4), but it has {anchors}.")
    if len(scores) != 3 or scores[1] < 1 or scores[2] != anchors[1]:
        raise EngineError(f"{name} must have the shape (batch, classes, {anchors[1]} anchors), but it has {scores}.")
    return anchors[1]


@register("_contrib_MultiBoxPrior")
class MultiBoxPrior(BoxOperator):
    """Anchors around each cell of a feature map, as corners in shares of the image.

    A cell has every size at the first ratio, and then the first size at every other ratio.
    """

    sizes: tuple[float, ...] = (1.0,)
    ratios: tuple[float, ...] = (1.0,)
    clip: bool = False
    steps: tuple[float, ...] = (-1.0, -1.0)
    offsets: tuple[float, ...] = (0.5, 0.5)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_rank(shapes[0], 4, 5)
        boxes.require_positive("sizes", self.sizes)
        boxes.require_positive("ratios", self.ratios)
        boxes.require_length("steps", self.steps, 2)
        boxes.require_length("offsets", self.offsets, 2)
        if self.steps[0] * self.steps[1] < 0:
            raise EngineError(f"steps={self.steps} gives one step. Give both, or -1 for both.")
        if not all(0 <= offset <= 1 for offset in self.offsets):
            raise EngineError(f"offsets must lie between 0 and 1, but they are {self.offsets}.")
        return [(1, shapes[0][2] * shapes[0][3] * (len(self.sizes) + len(self.ratios) - 1), 4)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (height, width) = call.xp, inputs[0].shape[2:4]
        pairs = [(size, self.ratios[0]) for size in self.sizes] + [(self.sizes[0], ratio) for ratio in self.ratios[1:]]
        sizes, ratios = np.array(pairs, np.float32).T
        sizes, stretch = boxes.constant(call, "shapes", np.stack([sizes, np.sqrt(ratios)]))
        steps = self.steps if min(self.steps) > 0 else (1 / max(height, 1), 1 / max(width, 1))
        y, x = (
            (xp.arange(count, dtype=np.float32) + offset) * step
            for count, offset, step in zip((height, width), self.offsets, steps)
        )
        corners = boxes.to_corners([x[:, None], y[:, None, None], sizes * height / width * stretch, sizes / stretch])
        anchors = xp.empty((height, width, len(pairs), 4), widened(call.outputs[0].dtype))
        for index, corner in enumerate(corners):
            anchors[..., index] = xp.clip(corner, 0, 1) if self.clip else corner
        return [anchors]


@register("_contrib_MultiBoxTarget")
class MultiBoxTarget(BoxOperator):
    """Each anchor's offsets to its object, a mask of the anchors that have one, and its class, with 0 for background.

    A label is rows of class, left, top, right and bottom, which end at the first row of -1. Each object takes its best
    free anchor, and every other anchor takes its nearest object if they overlap by more than `overlap_threshold`.
    """

    inputs = ("anchor", "label", "cls_pred")
    outputs = ("loc_target", "loc_mask", "cls_target")
    any_dtype = ("label", "cls_pred")

    overlap_threshold: float = 0.5
    ignore_label: float = -1.0
    negative_mining_ratio: float = -1.0
    negative_mining_thresh: float = 0.5
    minimum_negative_samples: int = 0
    variances: tuple[float, ...] = _VARIANCES

    def output_shapes(self, shapes: Shapes) -> Shapes:
        anchors, label, scores = shapes
        count = _anchor_count(anchors, scores, "cls_pred")
        if len(label) != 3 or label[0] != scores[0] or label[2] < 5:
            raise EngineError(f"label must have the shape ({scores[0]}, objects, 5 or more), but it has {label}.")
        boxes.require_length("variances", self.variances, 4)
        if self.negative_mining_ratio > 0 >= self.negative_mining_thresh:
            raise EngineError(f"negative_mining_thresh must be positive, but it is {self.negative_mining_thresh}.")
        return [(label[0], count * 4), (label[0], count * 4), (label[0], count)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, anchors = call.xp, inputs[0][0]
        labels = inputs[1][..., :5].astype(anchors.dtype)
        # One more row of padding ends every list, and gives an image with no rows something to point at.
        labels = xp.concatenate([labels, xp.full((len(labels), 1, 5), -1, labels.dtype)], axis=1)
        counts = xp.argmax(labels[..., 0] == -1, axis=1)
        if call.device.kind == "cpu":
            _check_padding(labels, counts)
        overlap, nearest, claimed_by = greedy.match_anchors(call, anchors, labels[..., 1:], counts)
        positive = claimed_by >= 0
        truths = boxes.picked(xp, labels, xp.maximum(xp.where(positive, claimed_by, nearest), 0))
        if self.overlap_threshold > 0:
            positive |= overlap > single(self.overlap_threshold)
        mining = self.negative_mining_ratio > 0
        negative = self._hardest(xp, inputs[2], overlap, positive) if mining else (counts > 0)[:, None]

        anchor, truth = (boxes.to_centres(boxes.coordinates(each)) for each in (anchors, truths[..., 1:]))
        offsets = zip(boxes.offsets_between(xp, anchor, truth), self.variances)
        return [
            xp.stack([xp.where(positive, offset / single(variance), 0) for offset, variance in offsets], axis=2),
            xp.stack([positive] * 4, axis=2),
            xp.where(positive, truths[..., 0] + 1, xp.where(negative, 0, xp.full_like(overlap, self.ignore_label))),
        ]

    def _hardest(self, xp: Any, scores: Array, overlap: Array, positive: Array) -> Array:
        """Of the anchors that are far from every object, those that are least sure of being background."""
        scores = scores.astype(overlap.dtype, copy=False)
        weights = scores - scores.max(axis=1, keepdims=True)
        xp.exp(weights, out=weights)
        background = weights[:, 0] / weights.sum(axis=1)
        candidates = ~positive & (overlap < single(self.negative_mining_thresh))
        order = boxes.best_first(xp, -xp.fmin(background, 1), candidates)
        quota = xp.floor(positive.sum(axis=1).astype(np.float32) * self.negative_mining_ratio)
        chosen = xp.empty(positive.shape, np.bool_)
        wanted = boxes.leading(xp, xp.maximum(quota, self.minimum_negative_samples), order.shape[1])
        xp.put_along_axis(chosen, order, wanted, 1)
        return chosen & candidates


def _check_padding(labels: np.ndarray, counts: np.ndarray) -> None:
    """An object whose class is -1 would end its list unnoticed."""
    ends = labels[np.arange(len(labels)), counts]
    for image in np.flatnonzero((ends != -1).any(axis=1)):
        raise EngineError(
            f"row {counts[image]} of image {image}'s label is {ends[image]}. A class of -1 marks padding, in which "
            "every value must be -1."
        )


@register("_contrib_MultiBoxDetection")
class MultiBoxDetection(BoxOperator):
    """Rows of class, score and corners, best first. A row whose class is -1 is no detection.

    Each anchor gives its likeliest class apart from the background, and classes count from 0 again.
    """

    inputs = ("cls_prob", "loc_pred", "anchor")
    any_dtype = ("anchor",)

    clip: bool = True
    threshold: float = 0.01
    background_id: int = 0
    nms_threshold: float = 0.5
    force_suppress: bool = False
    variances: tuple[float, ...] = _VARIANCES
    nms_topk: int = -1

    def output_shapes(self, shapes: Shapes) -> Shapes:
        scores, offsets, anchors = shapes
        count = _anchor_count(anchors, scores, "cls_prob")
        if offsets != (scores[0], count * 4):
            raise EngineError(f"loc_pred must have the shape {(scores[0], count * 4)}, but it has {offsets}.")
        if scores[1] < 2:
            raise EngineError(f"cls_prob must have the background and at least one class, but its shape is {scores}.")
        if self.background_id != 0:
            raise EngineError(f"background_id={self.background_id} is not supported: as in MXNet, class 0 is that.")
        boxes.require_length("variances", self.variances, 4)
        return [(scores[0], count, 6)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (images, _, count) = call.xp, inputs[0].shape
        rows = self._decoded(xp, *inputs)
        valid = (rows[..., 1] >= single(self.threshold)) & (rows[..., 1] > -1)
        order, counts = boxes.chosen_first(xp, valid), valid.sum(axis=1)
        suppresses = 0 < self.nms_threshold <= 1
        if suppresses:
            # Past the top, MXNet leaves the valid rows in their anchors' order, with no class.
            top = smaller(self.nms_topk, count) if self.nms_topk > 0 else count
            order[:, :top] = boxes.best_first(xp, rows[..., 1], valid)[:, :top]
        rows = xp.where(boxes.leading(xp, counts, count)[..., None], boxes.picked(xp, rows, order), -1)
        if suppresses:
            # Here an overlap that just equals the threshold suppresses too.
            threshold = np.nextafter(rows.dtype.type(single(self.nms_threshold)), rows.dtype.type(0))
            classes = None if self.force_suppress else rows[:, :top, 0]
            kept = xp.zeros((images, count), np.bool_)
            kept[:, :top] = greedy.suppress(call, rows[:, :top, 2:], xp.minimum(counts, top), threshold, classes)
            rows[..., 0] = xp.where(kept, rows[..., 0], -1)
        return [rows]

    def _decoded(self, xp: Any, probabilities: Array, offsets: Array, anchors: Array) -> Array:
        images, _, count = probabilities.shape
        scores = xp.fmax(probabilities[:, 1:], -1)
        anchor = boxes.to_centres(boxes.coordinates(anchors.astype(scores.dtype, copy=False)))
        scaled = zip(boxes.coordinates(offsets.reshape(images, count, 4)), self.variances)
        corners = boxes.to_corners(boxes.moved(xp, anchor, [offset * single(variance) for offset, variance in scaled]))
        if self.clip:
            corners = [xp.clip(corner, 0, 1) for corner in corners]
        return xp.stack([scores.argmax(axis=1).astype(scores.dtype), scores.max(axis=1), *corners], axis=2)
