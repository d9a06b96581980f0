"""SNIPER's regions (Singh et al., 2018). It trains on chips of an image, each on objects in its own range of sizes."""

import math
from typing import Any

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.operator import Arrays, Call, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.detection import boxes
from oarlock_engine.operators.detection.boxes import Box, single
from oarlock_engine.operators.detection.proposals import Proposer, numbered
from oarlock_engine.operators.detection.roi_targets import area, nearest_truths, pixel_centres, require_truths
from oarlock_engine.support.errors import EngineError

_SCALES = (2.0, 4.0, 7.0, 10.0, 13.0, 16.0, 24.0)
_LEAST_SIDE = 3
_MOST_TESTED = 12000
_FOREGROUND_OVERLAP = 0.5
_TARGET_SCALES = (10, 10, 5, 5)


class ChipProposer(Proposer):
    """`cls_prob` may have any shape that lists an image's background scores and then its foreground ones."""

    threshold: float

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        if (deltas := shapes[1]) is None:
            return shapes
        require_rank(deltas, 4, name="bbox_pred")
        wanted = (deltas[0], 4 * len(self.scales) * len(self.ratios), *deltas[2:])
        return [shapes[0], wanted, (deltas[0], 3), *shapes[3:]]

    def roi_count(self, shapes: Shapes) -> int:
        self.require_anchors("rpn_post_nms_top_n")
        scores, deltas = shapes[:2]
        if 2 * math.prod(scores) != math.prod(deltas) or not math.prod(deltas):
            raise EngineError(f"cls_prob {scores} must have two scores for each anchor of bbox_pred {deltas}.")
        return deltas[0] * self.rpn_post_nms_top_n

    def proposed(self, call: Call, probabilities: Array, corners: Box, valid: Array, limit: int) -> tuple[Array, Array]:
        """Boxes and their scores. Where too few are valid and survive, squares near the origin follow, scoring 0."""
        xp = call.xp
        scores = probabilities.reshape(len(valid), 2, *valid.shape[1:])[:, 1]
        ranked, scores = self.ranked(xp, corners, xp.where(valid, scores, -1), limit)
        chosen, is_new = self.survivors(call, ranked, (scores > -1).sum(axis=1), single(self.threshold))
        places = (xp.arange(len(valid))[:, None] * valid[0].size + xp.arange(self.rpn_post_nms_top_n)) % 100
        filling = xp.stack([places, places, places + 200, places + 200], axis=2).astype(ranked.dtype)
        ranked, scores = boxes.picked(xp, ranked, chosen), boxes.picked(xp, scores, chosen)
        return xp.where(is_new[..., None], ranked, filling), xp.where(is_new, scores, 0)


@register("MultiProposal")
class ChipProposal(ChipProposer):
    """SNIPER's `Proposal`, for testing: rois and their scores, from the best 12,000 boxes with sides of 3 pixels."""

    outputs = ("output", "score")
    hints = ("batch_size", "bbox_scale", "roi_iou_thresh", "rpn_min_size", "rpn_pre_nms_top_n", "workspace")

    rpn_post_nms_top_n: int = 300
    threshold: float = 0.7
    scales: tuple[float, ...] = _SCALES
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    feature_stride: int = 16

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(count := self.roi_count(shapes), 5), (count,)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        left, top, right, bottom = corners = self.decoded(call, inputs[1], inputs[2].astype(inputs[1].dtype))
        valid = (right - left + 1 >= _LEAST_SIDE) & (bottom - top + 1 >= _LEAST_SIDE)
        rois, scores = self.proposed(call, inputs[0], corners, valid, _MOST_TESTED)
        return [numbered(call.xp, rois), scores]


@register("MultiProposalTarget")
class ChipProposalTarget(ChipProposer):
    """SNIPER's: the proposals whose size lies in their chip's `valid_ranges`, with classes and regression targets.

    A size is the root of an area. The true boxes in range take the last places. A roi has the class of the true box
    that it overlaps most, if by more than a half.
    """

    inputs = ("cls_prob", "bbox_pred", "im_info", "gt_boxes", "valid_ranges")
    outputs = ("rois", "label", "bbox_target", "bbox_weight")
    any_dtype = ("im_info", "gt_boxes", "valid_ranges")
    hints = ("batch_size", "bbox_scale", "rpn_min_size", "rpn_pre_nms_top_n", "workspace")

    rpn_post_nms_top_n: int = 300
    threshold: float = 0.7
    scales: tuple[float, ...] = _SCALES
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    feature_stride: int = 16

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [*super().expected_shapes(shapes)[:4], (shapes[1][0], 2) if shapes[1] else shapes[4]]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_truths(shapes[3], shapes[1][0])
        return [(self.roi_count(shapes), columns) for columns in (5, 1, 4, 4)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (info, truths, ranges) = call.xp, (each.astype(inputs[1].dtype) for each in inputs[2:])
        left, top, right, bottom = corners = self.decoded(call, inputs[1], info)
        areas, (least, most) = area(corners, 0), (ranges * ranges).T[..., None, None, None]
        valid = (xp.maximum(right - left, bottom - top) >= _LEAST_SIDE) & (areas >= least) & (areas < most)
        rois = self._with_truths(xp, self.proposed(call, inputs[0], corners, valid, 0)[0], truths, ranges * ranges)
        # SNIPER leaves the last row and column out of a box's own area, and moves a true centre by half a pixel.
        nearest, overlaps = nearest_truths(xp, rois, truths, area_margin=0)
        x, y, width, height = pixel_centres(nearest)
        offsets = boxes.offsets_between(xp, pixel_centres(rois), [x + 0.5, y + 0.5, width, height])
        targets = xp.stack([own * scale for own, scale in zip(offsets, _TARGET_SCALES)], axis=2)
        is_foreground = (overlaps > _FOREGROUND_OVERLAP)[..., None]
        labels, weights = xp.where(is_foreground, nearest[..., 4:], 0), xp.broadcast_to(is_foreground, targets.shape)
        return [numbered(xp, rois), labels, xp.where(is_foreground, targets, 1), weights]

    def _with_truths(self, xp: Any, rois: Array, truths: Array, areas: Array) -> Array:
        is_real = truths[..., 4] != -1
        numbers = xp.arange(self.rpn_post_nms_top_n) - self.rpn_post_nms_top_n + is_real.sum(axis=1, keepdims=True)
        placed = boxes.picked(xp, truths, boxes.picked(xp, boxes.chosen_first(xp, is_real), xp.maximum(numbers, 0)))
        own = area(boxes.coordinates(placed), 0)
        return xp.where(
            ((numbers >= 0) & (own >= areas[:, :1]) & (own <= areas[:, 1:]))[..., None], placed[..., :4], rois
        )
