"""Suppression and the pooling of regions. The rest of a detector's operators are recorded from their kernels."""

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, INT64
from oarlock_engine.ir.operator import Call
from oarlock_engine.ir.recording.lengths import Length
from oarlock_engine.ir.recording.values import Value, node, xp
from oarlock_engine.ir.recording.walking import LOOPS, translates
from oarlock_engine.operators.detection.roi_align import ROIAlign
from oarlock_engine.operators.detection.roi_pooling import ROIPooling

Values = list[Value]


def _suppress(
    boxes: Value, classes: Value, counts: Value, kept: Value, threshold: float, margin: float, limit: int
) -> None:
    """ONNX takes a row of scores for each class. Here they only say which boxes are in it, and in which order."""
    (images, count), unknown = kept.shape, Length.of(1, "unknown")
    # ONNX would put the corners of an inverted box in order, where here it overlaps nothing.
    corners = xp.concatenate([boxes[..., :2], xp.maximum(boxes[..., 2:] + margin, boxes[..., :2])], 2).astype(FLOAT32)
    classes = xp.where(kept, classes, 0).astype(INT64)
    present = node("Range", [classes.min(), classes.max() + 1, np.int64(1)], [unknown])
    scores = xp.where(kept[:, None] & (classes[:, None] == present[:, None]), count - xp.arange(count), 0)
    settings = [limit], np.full(1, min(max(threshold, 0), 1), FLOAT32), np.full(1, 0.5, FLOAT32)
    chosen = node("NonMaxSuppression", [corners, scores.astype(FLOAT32), *settings], [unknown, 3], INT64)
    places = chosen[:, 0] * count + chosen[:, 2]
    marks = node("ScatterElements", [xp.zeros(images * count, INT64), places, places * 0 + 1], [images * count])
    kept[...] = marks.reshape(images, count) > 0


LOOPS["suppress"] = _suppress


def _of_real_regions(pooled: Value, rois: Value) -> Values:
    """A region of a negative image is padding."""
    return [xp.where((rois[:, 0] >= 0)[:, None, None, None], pooled, 0)]


@translates(ROIAlign)
def _roi_align(op: ROIAlign, call: Call, inputs: Values) -> Values | None:
    if op.position_sensitive:
        return None
    data, rois = inputs
    pooled = node(
        "RoiAlign",
        [data, rois[:, 1:], xp.maximum(rois[:, 0], 0).astype(INT64)],
        call.outputs[0].shape,
        coordinate_transformation_mode="half_pixel" if op.aligned else "output_half_pixel",
        output_height=op.pooled_size[0],
        output_width=op.pooled_size[1],
        sampling_ratio=max(op.sample_ratio, 0),
        spatial_scale=float(op.spatial_scale),
    )
    return _of_real_regions(pooled, rois)


@translates(ROIPooling)
def _roi_pooling(op: ROIPooling, call: Call, inputs: Values) -> Values:
    data, rois = inputs
    is_inside = rois[:, :1] < data.shape[0]
    regions = xp.concatenate([xp.maximum(rois[:, :1], 0) * is_inside, rois[:, 1:]], 1)
    attributes = {"pooled_shape": op.pooled_size, "spatial_scale": float(op.spatial_scale)}
    pooled = node("MaxRoiPool", [data, regions], call.outputs[0].shape, **attributes)
    return _of_real_regions(pooled, xp.where(is_inside, rois, -1))
