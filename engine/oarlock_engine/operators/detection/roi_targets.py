"""SimpleDet's choice of the regions on which Faster R-CNN's head trains, and what the head should say of them.

Boxes are in pixels, and include both their edges. A true box has its class last, and that is -1 in padding.
"""

import math
from typing import Any

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.keys import uniform
from oarlock_engine.ir.operator import Arrays, Call, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.detection import boxes
from oarlock_engine.operators.detection.boxes import Box, BoxOperator, single
from oarlock_engine.support.errors import EngineError


def require_truths(shape: Shape, images: int) -> None:
    if len(shape) != 3 or shape[::2] != (images, 5) or not shape[1]:
        raise EngineError(f"gt_boxes must have shape ({images}, G, 5), with rows (x1, y1, x2, y2, class), not {shape}.")


def area(corners: Box, margin: int) -> Array:
    return (corners[2] - corners[0] + margin) * (corners[3] - corners[1] + margin)


def nearest_truths(xp: Any, rois: Array, truths: Array, area_margin: int = 1) -> tuple[Array, Array]:
    """For (images, rois, 4): the true box that each overlaps most, and by how much. That is 0 if its image has none."""
    own, other = boxes.coordinates(rois[:, :, None]), boxes.coordinates(truths[:, None])
    width, height = (
        xp.maximum(xp.minimum(own[at + 2], other[at + 2]) - xp.maximum(own[at], other[at]) + 1, 0) for at in range(2)
    )
    shared = width * height
    overlaps = xp.where(shared > 0, shared / (area(own, area_margin) + area(other, area_margin) - shared), 0)
    overlaps = xp.where(truths[:, None, :, 4] == -1, -1, overlaps)
    return boxes.picked(xp, truths, overlaps.argmax(axis=2)), xp.maximum(overlaps.max(axis=2), 0)


def pixel_centres(corners: Array) -> Box:
    x, y, width, height = boxes.to_centres(boxes.coordinates(corners))
    return x, y, width + 1, height + 1


@register("ProposalTarget")
class ProposalTarget(BoxOperator):
    """SimpleDet's: `image_rois` rois for each image, drawn at random, with their classes and regression targets.

    Up to `fg_fraction` of them are foreground, and come first. Too few are made up with repeats of those that are not.
    `rois` is (images, R, 4), in which a bottom of 0 marks padding, or is the output of `Proposal`.
    """

    inputs = ("rois", "gt_boxes")
    outputs = ("roi_output", "label", "bbox_target", "bbox_weight", "match_gt_iou")
    any_dtype = ("gt_boxes",)
    is_random = True

    num_classes: int
    batch_images: int
    image_rois: int
    fg_thresh: float
    bg_thresh_hi: float
    bg_thresh_lo: float
    fg_fraction: float = 0.25
    proposal_without_gt: bool
    class_agnostic: bool = False
    output_iou: bool = False
    bbox_mean: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    bbox_std: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2)
    bbox_weight: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)

    def visible_outputs(self) -> int:
        return 5 if self.output_iou else 4

    def output_shapes(self, shapes: Shapes) -> Shapes:
        for name in ("bbox_mean", "bbox_std", "bbox_weight"):
            boxes.require_length(name, getattr(self, name), 4)
        for name in ("num_classes", "batch_images", "image_rois"):
            boxes.require_positive(name, [getattr(self, name)])
        rois, images = shapes[0], self.batch_images
        fits = rois[::2] == (images, 4) if len(rois) == 3 else rois[1:] == (5,) and rois[0] % images == 0
        if not fits or not math.prod(rois):
            raise EngineError(
                f"for batch_images={images}, rois must be ({images}, R, 4) or ({images} * R, 5), not {rois}."
            )
        require_truths(shapes[1], images)
        each, by_class = (images, self.image_rois), (images, self.image_rois, 4 * self.num_classes)
        return [(*each, 4), each, by_class, by_class, each]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, truths = call.xp, inputs[1].astype(inputs[0].dtype)
        rois = inputs[0].reshape(self.batch_images, -1, inputs[0].shape[-1])[..., -4:]
        valid = rois[..., 3] > 0
        if not self.proposal_without_gt:
            rois, valid = (
                xp.concatenate([rois, truths[..., :4]], axis=1),
                xp.concatenate([valid, truths[..., 4] != -1], axis=1),
            )
        nearest, overlaps = nearest_truths(xp, rois, truths)
        chosen, is_foreground, is_filled = self._drawn(call, overlaps, valid, nearest[..., 4] != -1)
        rois, nearest, overlaps = (boxes.picked(xp, each, chosen) for each in (rois, nearest, overlaps))
        labels = xp.where(is_foreground, nearest[..., 4], 0)
        classes = xp.minimum(labels, 1) if self.class_agnostic else labels
        if call.device.kind == "cpu" and classes.max() >= self.num_classes:
            raise EngineError(f"gt_boxes has the class {classes.max():g}, but num_classes={self.num_classes}.")
        offsets = boxes.offsets_between(xp, pixel_centres(rois), pixel_centres(nearest))
        targets = xp.stack(
            [(own - mean) / std for own, mean, std in zip(offsets, self.bbox_mean, self.bbox_std)], axis=2
        )
        weights = xp.stack([xp.full_like(labels, weight) for weight in self.bbox_weight], axis=2)
        is_own = ((classes[..., None] == xp.arange(self.num_classes)) & (classes[..., None] > 0))[..., None]
        targets, weights = (xp.where(is_own, each[:, :, None], 0) for each in (targets, weights))
        return [xp.where(is_filled[..., None], rois, 0), labels, targets, weights, xp.where(is_filled, overlaps, 0)]

    def _drawn(self, call: Call, overlaps: Array, valid: Array, has_truth: Array) -> tuple[Array, Array, Array]:
        """For each slot: a roi's position, whether it is foreground, and whether there was any roi to put there."""
        xp, slots = call.xp, call.xp.arange(self.image_rois)
        foreground = valid & has_truth & (overlaps >= single(self.fg_thresh))
        background = valid & (overlaps >= single(self.bg_thresh_lo)) & (overlaps < single(self.bg_thresh_hi))
        pools = (foreground, background, valid & ~foreground)
        counts = [pool.sum(axis=1, keepdims=True) for pool in pools]
        first = xp.minimum(counts[0], int(single(self.image_rois * single(self.fg_fraction))))
        second = first + counts[1]
        picks = [
            boxes.picked(xp, boxes.best_first(xp, noise, pool), (slots - start) % xp.maximum(count, 1))
            for noise, pool, count, start in zip(
                uniform(xp, call.key, (3, *valid.shape)), pools, counts, (0, first, second)
            )
        ]
        chosen = xp.where(slots < first, picks[0], xp.where(slots < second, picks[1], picks[2]))
        return chosen, slots < first, (slots < second) | (counts[2] > 0)
