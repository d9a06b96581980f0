"""The regions that a region proposal network offers. Boxes are in pixels, and include both their edges."""

import math
from typing import Any, ClassVar

import numpy as np

from oarlock_engine.ir.arrays import Array, DType
from oarlock_engine.ir.operator import Arrays, Call, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.detection import boxes, greedy
from oarlock_engine.operators.detection.boxes import Box, BoxOperator, single
from oarlock_engine.support.errors import EngineError

_MOST_GROWTH = math.log(1000 / 16)


def cell_anchors(stride: int, widths: np.ndarray, heights: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The first cell's corners, as (4, shapes), from a column of each ratio's sides before they are scaled."""
    centre = np.array((stride - 1) / 2)
    return np.stack(boxes.to_corners([centre, centre, widths * scales - 1, heights * scales - 1])).reshape(4, -1)


def listed(values: Array) -> Array:
    """(images, shapes, rows, columns) as (images, anchors): by row, then column, then shape."""
    return values.transpose(0, 2, 3, 1).reshape(values.shape[0], math.prod(values.shape[1:]))


class Anchored(BoxOperator):
    """It has an anchor of each ratio and scale at each cell of a feature map."""

    scales: tuple[float, ...]
    ratios: tuple[float, ...]
    feature_stride: int

    def require_anchors(self, *counts: str) -> None:
        """`counts` name its other attributes that must be positive."""
        boxes.require_positive("scales", self.scales)
        boxes.require_positive("ratios", self.ratios)
        for name in (*counts, "feature_stride"):
            if getattr(self, name) < 1:
                raise EngineError(f"{name} must be positive, but it is {getattr(self, name)}.")

    def anchors(self, call: Call, rows: int, columns: int, dtype: DType) -> Box:
        """Corners that broadcast to (shapes, rows, columns)."""
        row, column = call.xp.arange(rows, dtype=dtype)[:, None], call.xp.arange(columns, dtype=dtype)
        base = boxes.constant(call, "anchors", self._cell_anchors())[..., None, None]
        return [edge + cell * self.feature_stride for edge, cell in zip(base, (column, row) * 2)]

    def _cell_anchors(self) -> np.ndarray:
        """Each ratio is rounded to whole pixels before it is scaled."""
        ratios, scales = np.array(self.ratios, np.float32)[:, None], np.array(self.scales, np.float32)
        widths = self._rounded(np.sqrt(np.floor(self.feature_stride**2 / ratios)))
        return cell_anchors(self.feature_stride, widths, self._rounded(widths * ratios), scales)

    def _rounded(self, sides: np.ndarray) -> np.ndarray:
        return np.floor(sides + 0.5)


class Proposer(Anchored):
    """`im_info` has each image's height, width and scale."""

    inputs: ClassVar[tuple[str, ...]] = ("cls_prob", "bbox_pred", "im_info")
    any_dtype: ClassVar[tuple[str, ...]] = ("im_info",)

    rpn_post_nms_top_n: int

    def decoded(self, call: Call, deltas: Array, info: Array) -> Box:
        """Every anchor's box, within its image. Each corner is (images, shapes, rows, columns)."""
        images, channels, rows, columns = deltas.shape
        deltas = deltas.reshape(images, channels // 4, 4, rows, columns)
        anchors = self.anchors(call, rows, columns, info.dtype)
        corners = self._moved(call.xp, anchors, [deltas[:, :, index] for index in range(4)])
        return boxes.clipped(call.xp, corners, info[:, 0, None, None, None], info[:, 1, None, None, None])

    def _moved(self, xp: Any, anchor: Box, deltas: Box) -> Box:
        return boxes.moved_pixels(xp, anchor, deltas)

    def ranked(self, xp: Any, corners: Box, scores: Array, limit: int) -> tuple[Array, Array]:
        """The best `limit` boxes, as (images, boxes, 4), and their scores. A limit of zero or less means all."""
        scores = listed(scores)
        order = boxes.best_first(xp, scores, ~xp.isnan(scores))
        order = order[:, :limit] if limit > 0 else order
        ranked = xp.stack([boxes.picked(xp, listed(corner), order) for corner in corners], axis=2)
        return ranked, boxes.picked(xp, scores, order)

    def survivors(self, call: Call, ranked: Array, counts: Array, threshold: float) -> tuple[Array, Array]:
        """The positions of the boxes that survive among the first `counts`, repeated if too few do.

        With them come flags for those that are no repeats.
        """
        xp, slots = call.xp, call.xp.arange(self.rpn_post_nms_top_n)
        kept = greedy.suppress(call, ranked, counts, threshold, margin=1, limit=self.rpn_post_nms_top_n)
        found = kept.sum(axis=1)[:, None]
        return boxes.picked(xp, boxes.chosen_first(xp, kept), slots % xp.maximum(found, 1)), slots < found


def numbered(xp: Any, corners: Array) -> Array:
    """(images, boxes, 4) as rois, each of which starts with its image's number."""
    rois = xp.empty((*corners.shape[:2], 5), corners.dtype)
    rois[..., 0] = xp.arange(len(corners))[:, None]
    rois[..., 1:] = corners
    return rois


def grown(corners: Box, margin: Array) -> Box:
    return [corners[0] - margin, corners[1] - margin, corners[2] + margin, corners[3] + margin]


@register("_contrib_Proposal")
class Proposal(Proposer):
    """For each image, `rpn_post_nms_top_n` rows of its number and a box's corners, which repeat if fewer survive.

    Boxes that are too small, or lie in an image's padding, score -1.
    """

    outputs = ("output", "score")

    rpn_pre_nms_top_n: int = 6000
    rpn_post_nms_top_n: int = 300
    threshold: float = 0.7
    rpn_min_size: int = 16
    scales: tuple[float, ...] = (4.0, 8.0, 16.0, 32.0)
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    feature_stride: int = 16
    output_score: bool = False
    iou_loss: bool = False

    def visible_outputs(self) -> int:
        return 2 if self.output_score else 1

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        if (scores := shapes[0]) is None:
            return shapes
        require_rank(scores, 4, name="cls_prob")
        return [scores, (scores[0], scores[1] * 2, *scores[2:]), (scores[0], 3)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        self.require_anchors("rpn_post_nms_top_n")
        images, channels, height, width = shapes[0]
        if channels != (wanted := 2 * len(self.scales) * len(self.ratios)):
            raise EngineError(
                f"cls_prob has {channels} channels, but {len(self.scales)} scales and {len(self.ratios)} ratios call "
                f"for {wanted}: two for each anchor."
            )
        if not height * width:
            raise EngineError(f"cls_prob {shapes[0]} has no cells to propose regions from.")
        return [(images * self.rpn_post_nms_top_n, 5), (images * self.rpn_post_nms_top_n, 1)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, info = call.xp, inputs[2].astype(inputs[0].dtype)
        scores, corners = self._within_image(call, inputs[0], info), self.decoded(call, inputs[1], info)
        least = self.rpn_min_size * info[:, 2, None, None, None]
        small = (corners[2] - corners[0] + 1 < least) | (corners[3] - corners[1] + 1 < least)
        corners, scores = grown(corners, xp.where(small, least / 2, 0)), xp.where(small, -1, scores)
        ranked, scores = self.ranked(xp, corners, scores, self.rpn_pre_nms_top_n)
        chosen, _ = self.survivors(call, ranked, xp.full(len(ranked), ranked.shape[1]), single(self.threshold))
        return [numbered(xp, boxes.picked(xp, ranked, chosen)), boxes.picked(xp, scores, chosen)]

    def _within_image(self, call: Call, probabilities: Array, info: Array) -> Array:
        """The foreground's scores, with -1 in each image's padding."""
        xp, (_, channels, rows, columns) = call.xp, probabilities.shape
        used_rows, used_columns = (xp.floor(info[:, at, None, None, None] / self.feature_stride) for at in range(2))
        if call.device.kind == "cpu":
            for image in np.flatnonzero((used_rows > rows) | (used_columns > columns)):
                raise EngineError(
                    f"im_info gives image {image} the size {info[image, 0]:g} x {info[image, 1]:g}, which is more "
                    f"than {rows} x {columns} cells cover at feature_stride={self.feature_stride}."
                )
        is_padding = (xp.arange(rows)[:, None] >= used_rows) | (xp.arange(columns) >= used_columns)
        return xp.where(is_padding, -1, probabilities[:, channels // 2 :])

    def _moved(self, xp: Any, anchor: Box, deltas: Box) -> Box:
        if self.iou_loss:
            return [edge + delta for edge, delta in zip(anchor, deltas)]
        return super()._moved(xp, anchor, deltas)


@register("_contrib_MultiProposal")
class MultiProposal(Proposal):
    """`Proposal`, under the name that MXNet needs for more than one image."""


@register("_contrib_Proposal_v3")
class BatchedProposal(Proposal):
    """SimpleDet's `Proposal`: (images, boxes, 4), filled with zeros or, with `is_train`, with repeats.

    A box grows by at most 1000 / 16, and `rpn_min_size` is in the pixels of the image before it was scaled.
    """

    is_train: bool = False

    hints = ("workspace",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        super().output_shapes(shapes)
        return [(shapes[0][0], self.rpn_post_nms_top_n, columns) for columns in (4, 1)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (probabilities, deltas, info) = call.xp, (*inputs[:2], inputs[2].astype(inputs[0].dtype))
        scores = probabilities[:, probabilities.shape[1] // 2 :]
        scores = self._within_image(call, probabilities, info) if self.iou_loss else scores
        ranked, scores = self.ranked(xp, self.decoded(call, deltas, info), scores, self.rpn_pre_nms_top_n)
        # Small boxes are marked only now, so they keep their rank.
        least = max(self.rpn_min_size, 1)
        small = (ranked[..., 2:] - ranked[..., :2]).min(axis=2) / info[:, 2:] + 1 < least
        ranked = xp.stack(grown(boxes.coordinates(ranked), small.astype(ranked.dtype) * (least / 2)), axis=2)
        # An overlap equal to the threshold suppresses too.
        threshold = np.nextafter(ranked.dtype.type(single(self.threshold)), ranked.dtype.type(-1))
        chosen, is_new = self.survivors(call, ranked, xp.full(len(ranked), ranked.shape[1]), threshold)
        results = [boxes.picked(xp, each, chosen) for each in (ranked, xp.where(small, -1, scores)[..., None])]
        return results if self.is_train else [xp.where(is_new[..., None], each, 0) for each in results]

    def _moved(self, xp: Any, anchor: Box, deltas: Box) -> Box:
        limited = deltas if self.iou_loss else [*deltas[:2], *(xp.minimum(each, _MOST_GROWTH) for each in deltas[2:])]
        return super()._moved(xp, anchor, limited)

    def _rounded(self, sides: np.ndarray) -> np.ndarray:
        return np.rint(sides)
