"""Operators on any lists of boxes: overlap, suppression, matching, and offsets between them."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from oarlock_engine.ir.arrays import INT32, Array, DType, Shape
from oarlock_engine.ir.operator import Arrays, Call, IndexRange, PartialShapes, Shapes
from oarlock_engine.ir.recording.lengths import smaller
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.detection import boxes, greedy
from oarlock_engine.operators.detection.boxes import Box, BoxOperator, single
from oarlock_engine.operators.nn.labels import as_indices, check_on_host
from oarlock_engine.support.errors import EngineError

Format = Literal["corner", "center"]
_PAIRS_AT_ONCE = {"cpu": 1 << 15, "gpu": 1 << 23}
"""Few enough for a core's cache, and enough to fill a card."""
_SHORT_AXIS = 256


def _as_batch(data: Array) -> Array:
    return data.reshape(math.prod(data.shape[:-2]), *data.shape[-2:])


def _require_boxes(name: str, shape: Shape) -> None:
    if len(shape) != 3 or shape[2] != 4:
        raise EngineError(f"{name} must have the shape (batch, boxes, 4), but it has {shape}.")


@register("_contrib_box_nms", "_contrib_box_non_maximum_suppression")
class BoxNms(BoxOperator):
    """The rows that survive non-maximum suppression, best first, and then rows of -1.

    A row's gradient goes back to where the row came from, as it is, even if the format changed.
    """

    outputs = ("output0", "output1")
    reads = ("grad", "output1")

    overlap_thresh: float = 0.5
    valid_thresh: float = 0.0
    topk: int = -1
    coord_start: int = 2
    score_index: int = 1
    id_index: int = -1
    background_id: int = -1
    force_suppress: bool = False
    in_format: Format = "corner"
    out_format: Format = "corner"

    def visible_outputs(self) -> int:
        return 1

    def output_shapes(self, shapes: Shapes) -> Shapes:
        (shape,) = shapes
        if len(shape) < 2:
            raise EngineError(f"data must have the shape (..., boxes, values), but it has {shape}.")
        columns = [*range(self.coord_start, self.coord_start + 4), self.score_index]
        columns += [self.id_index] * (self.id_index >= 0)
        if len(set(columns)) < len(columns) or not 0 <= min(columns) <= max(columns) < shape[-1]:
            raise EngineError(
                f"coord_start={self.coord_start}, score_index={self.score_index} and id_index={self.id_index} must "
                f"name separate columns, four for the box, among the {shape[-1]} of data {shape}."
            )
        return [shape, (*shape[:-1], 1)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [super().output_dtypes(dtypes)[0], INT32]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, data, box = call.xp, _as_batch(inputs[0]), slice(self.coord_start, self.coord_start + 4)
        images, count, _ = data.shape
        if self.topk == 0:
            return [data, xp.broadcast_to(xp.arange(count), (images, count))]
        valid = data[..., self.score_index] > single(self.valid_thresh)
        if self.id_index >= 0:
            valid &= data[..., self.id_index] != self.background_id
        top = smaller(self.topk, count) if self.topk > 0 else count
        order = boxes.best_first(xp, data[..., self.score_index], valid)[:, :top]
        rows = boxes.picked(xp, data, order)
        corners = rows[..., box]
        if self.in_format == "center":
            corners = xp.stack(boxes.to_corners(boxes.coordinates(corners)), axis=2)
        classes = rows[..., self.id_index] if self.id_index >= 0 and not self.force_suppress else None
        counts = xp.minimum(valid.sum(axis=1), top)
        kept = greedy.suppress(call, corners, counts, single(self.overlap_thresh), classes)
        if self.in_format != self.out_format:
            to_corners = self.out_format == "corner"
            rows[..., box] = corners if to_corners else xp.stack(boxes.to_centres(boxes.coordinates(corners)), axis=2)

        survivors, filled = boxes.chosen_first(xp, kept), boxes.leading(xp, kept.sum(axis=1), top)
        output, sources = xp.full(data.shape, -1, data.dtype), xp.full((images, count), -1, INT32)
        output[:, :top] = xp.where(filled[..., None], boxes.picked(xp, rows, survivors), -1)
        sources[:, :top] = xp.where(filled, boxes.picked(xp, order, survivors), -1)
        return [output, sources]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, grad, sources = call.xp, _as_batch(grads[0]), _as_batch(outputs[1])[..., 0]
        images, count, width = grad.shape
        # The gradients of the padding all land in one spare row.
        placed = xp.zeros((images, count + 1, width), grad.dtype)
        placed[xp.arange(images)[:, None], xp.where(sources < 0, count, sources)] = grad
        return [placed[:, :count]]


@register("_contrib_box_iou")
class BoxIou(BoxOperator):
    """The intersection over union of every box of `lhs` with every box of `rhs`."""

    inputs = ("lhs", "rhs")

    format: Format = "corner"

    def output_shapes(self, shapes: Shapes) -> Shapes:
        for name, shape in zip(self.inputs, shapes):
            if len(shape) < 2 or shape[-1] != 4:
                raise EngineError(f"{name} must have the shape (..., boxes, 4), but it has {shape}.")
        return [shapes[0][:-1] + shapes[1][:-1]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp = call.xp
        first, second = (self._with_areas(xp, each) for each in inputs)
        rows, columns = len(first[0]), len(second[0])
        overlaps = xp.empty((rows, columns), inputs[0].dtype)
        table = overlaps
        # NumPy is quick only along a long last axis.
        if columns < min(rows, _SHORT_AXIS) and call.device.kind == "cpu":
            first, second, rows, columns, table = second, first, columns, rows, overlaps.T
        step = max(_PAIRS_AT_ONCE[call.device.kind] // max(columns, 1), 1)
        for start in range(0, rows, step):
            left, top, right, bottom, area = (values[start : start + step, None] for values in first)
            shared = xp.maximum(xp.minimum(right, second[2]) - xp.maximum(left, second[0]), 0)
            shared *= xp.maximum(xp.minimum(bottom, second[3]) - xp.maximum(top, second[1]), 0)
            # Boxes that share nothing may have any union, even none.
            table[start : start + step] = shared / xp.maximum(area + second[4] - shared, np.finfo(shared.dtype).tiny)
        return [overlaps]

    def _with_areas(self, xp: Any, data: Array) -> Box:
        box: Box = list(xp.ascontiguousarray(data.reshape(data.size // 4, 4).T))
        if self.format == "center":
            return [*boxes.to_corners(box), box[2] * box[3]]
        return [*box, (box[2] - box[0]) * (box[3] - box[1])]


@register("_contrib_bipartite_matching")
class BipartiteMatching(BoxOperator):
    """Each row's column and each column's row, or -1, taking the best pair that is left while it beats `threshold`.

    As in MXNet, a positive `topk` allows one pair more than it says.
    """

    outputs = ("output0", "output1")

    is_ascend: bool = False
    threshold: float
    topk: int = -1

    def output_shapes(self, shapes: Shapes) -> Shapes:
        (shape,) = shapes
        if len(shape) < 2:
            raise EngineError(f"data must have the shape (..., rows, columns), but it has {shape}.")
        return [shape[:-1], (*shape[:-2], shape[-1])]

    def largest_index(self, shapes: Shapes) -> int:
        return max(shapes[0][-2:]) - 1

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        scores, threshold = _as_batch(inputs[0]), single(self.threshold)
        if self.is_ascend:
            scores, threshold = -scores, -threshold
        most = min(scores.shape[1:])
        return greedy.match(call, scores, threshold, min(self.topk + 1, most) if self.topk > 0 else most)


@register("_contrib_box_encode")
class BoxEncode(BoxOperator):
    """Each positive sample's standardised offsets from its anchor to the box that it matches, and a mask of those."""

    inputs = ("samples", "matches", "anchors", "refs", "means", "stds")
    outputs = ("output0", "output1")
    any_dtype = ("samples", "matches")

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [*shapes[:4], (4,), (4,)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        samples, matches, anchors, refs = shapes[:4]
        _require_boxes("anchors", anchors)
        _require_boxes("refs", refs)
        if not samples == matches == anchors[:2] or refs[0] != anchors[0]:
            raise EngineError(
                f"samples {samples} and matches {matches} must have a value for each of anchors {anchors}, and refs "
                f"{refs} must have the same batch."
            )
        return [anchors, anchors]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (samples, matches, anchors, refs, means, stds) = call.xp, inputs
        positive, count = samples > 0.5, refs.shape[1]
        if call.device.kind == "cpu":
            check_on_host(call, matches[positive], IndexRange(count), "match")
        if not count:
            return [xp.zeros_like(anchors), xp.zeros_like(anchors)]
        targets = boxes.picked(xp, refs, xp.clip(as_indices(matches), 0, count - 1))
        anchor, target = (boxes.to_centres(boxes.coordinates(each)) for each in (anchors, targets))
        offsets = zip(boxes.offsets_between(xp, anchor, target), means, stds)
        encoded = [xp.where(positive, (offset - mean) / std, 0) for offset, mean, std in offsets]
        return [xp.stack(encoded, axis=2), xp.stack([positive] * 4, axis=2)]


@register("_contrib_box_decode")
class BoxDecode(BoxOperator):
    """The corners that offsets from anchors stand for. A positive `clip` caps the logarithm of a box's growth."""

    inputs = ("data", "anchors")

    std0: float = 1.0
    std1: float = 1.0
    std2: float = 1.0
    std3: float = 1.0
    clip: float = -1.0
    format: Format = "center"

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data, anchors = shapes
        _require_boxes("data", data)
        if anchors != (1, *data[1:]):
            raise EngineError(f"anchors must have the shape {(1, *data[1:])} for data {data}, but they have {anchors}.")
        return [data]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, anchor, stds = call.xp, boxes.coordinates(inputs[1]), (self.std0, self.std1, self.std2, self.std3)
        offsets = [offset * single(std) for offset, std in zip(boxes.coordinates(inputs[0]), stds)]
        if self.clip > 0:
            offsets[2:] = [xp.minimum(growth, single(self.clip)) for growth in offsets[2:]]
        anchor = boxes.to_centres(anchor) if self.format == "corner" else anchor
        return [xp.stack(boxes.to_corners(boxes.moved(xp, anchor, offsets)), axis=2)]
