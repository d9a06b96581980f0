"""The regions that a region proposal network offers. Boxes are in pixels, and include both their edges."""

from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.operator import Arrays, Call, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.detection import boxes, greedy
from oarlock_engine.operators.detection.boxes import Box, BoxOperator, single
from oarlock_engine.support.errors import EngineError


@register("_contrib_Proposal")
class Proposal(BoxOperator):
    """For each image, `rpn_post_nms_top_n` rows of its number and a box's corners, which repeat if fewer survive.

    `im_info` has each image's height, width and scale. Boxes that are too small, or lie in its padding, score -1.
    """

    inputs = ("cls_prob", "bbox_pred", "im_info")
    outputs = ("output", "score")
    any_dtype = ("im_info",)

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
        boxes.require_positive("scales", self.scales)
        boxes.require_positive("ratios", self.ratios)
        for name in ("rpn_post_nms_top_n", "feature_stride"):
            if getattr(self, name) < 1:
                raise EngineError(f"{name} must be positive, but it is {getattr(self, name)}.")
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
        xp, wanted = call.xp, self.rpn_post_nms_top_n
        corners, scores = self._candidates(call, inputs[0], inputs[1], inputs[2].astype(inputs[0].dtype))
        order = boxes.best_first(xp, scores, ~xp.isnan(scores))
        order = order[:, : self.rpn_pre_nms_top_n] if self.rpn_pre_nms_top_n > 0 else order
        images, top = order.shape
        ranked = xp.stack([boxes.picked(xp, corner, order) for corner in corners], axis=2)
        kept = greedy.suppress(call, ranked, xp.full(images, top), single(self.threshold), margin=1, limit=wanted)
        survivors = boxes.picked(xp, boxes.chosen_first(xp, kept), xp.arange(wanted) % kept.sum(axis=1)[:, None])
        rois = xp.empty((images, wanted, 5), ranked.dtype)
        rois[..., 0] = xp.arange(images)[:, None]
        rois[..., 1:] = boxes.picked(xp, ranked, survivors)
        return [rois, boxes.picked(xp, scores, boxes.picked(xp, order, survivors))]

    def _candidates(self, call: Call, probabilities: Array, deltas: Array, info: Array) -> tuple[Box, Array]:
        """Every anchor's box and score, by row, then column, then shape."""
        xp, (images, channels, rows, columns) = call.xp, probabilities.shape
        shapes = channels // 2
        height, width, scale = (info[:, index, None, None, None] for index in range(3))
        used_rows, used_columns = xp.floor(height / self.feature_stride), xp.floor(width / self.feature_stride)
        if call.device.kind == "cpu":
            for image in np.flatnonzero((used_rows > rows) | (used_columns > columns)):
                raise EngineError(
                    f"im_info gives image {image} the size {info[image, 0]:g} x {info[image, 1]:g}, which is more "
                    f"than {rows} x {columns} cells cover at feature_stride={self.feature_stride}."
                )
        row, column = xp.arange(rows, dtype=info.dtype)[:, None], xp.arange(columns, dtype=info.dtype)
        base = boxes.constant(call, "anchors", self._cell_anchors())[..., None, None]
        anchor = [edge + cell * self.feature_stride for edge, cell in zip(base, (column, row) * 2)]
        deltas = deltas.reshape(images, shapes, 4, rows, columns)
        corners = self._moved(xp, anchor, [deltas[:, :, index] for index in range(4)])
        # A NaN goes to the origin, where it is too small to count.
        corners = [xp.fmin(xp.fmax(corner, 0), size - 1) for corner, size in zip(corners, (width, height) * 2)]

        least = self.rpn_min_size * scale
        small = (corners[2] - corners[0] + 1 < least) | (corners[3] - corners[1] + 1 < least)
        growth = xp.where(small, least / 2, 0)
        corners = [corners[0] - growth, corners[1] - growth, corners[2] + growth, corners[3] + growth]
        scores = xp.where(small | (row >= used_rows) | (column >= used_columns), -1, probabilities[:, shapes:])

        def listed(values: Array) -> Array:
            return values.transpose(0, 2, 3, 1).reshape(images, rows * columns * shapes)

        return [listed(corner) for corner in corners], listed(scores)

    def _moved(self, xp: Any, anchor: Box, deltas: Box) -> Box:
        if self.iou_loss:
            return [edge + delta for edge, delta in zip(anchor, deltas)]
        x, y, width, height = boxes.to_centres(anchor)
        x, y, width, height = boxes.moved(xp, [x, y, width + 1, height + 1], deltas)
        return boxes.to_corners([x, y, width - 1, height - 1])

    def _cell_anchors(self) -> np.ndarray:
        """The first cell's corners, as (4, shapes). Each ratio is rounded to whole pixels before it is scaled."""
        ratios, scales = np.array(self.ratios, np.float32)[:, None], np.array(self.scales, np.float32)
        width = np.floor(np.sqrt(np.floor(self.feature_stride**2 / ratios)) + 0.5)
        height = np.floor(width * ratios + 0.5)
        centre = (self.feature_stride - 1) / 2
        return np.stack(
            boxes.to_corners([np.array(centre), np.array(centre), width * scales - 1, height * scales - 1])
        ).reshape(4, -1)


@register("_contrib_MultiProposal")
class MultiProposal(Proposal):
    """`Proposal`, under the name that MXNet needs for more than one image."""
