"""The largest value in each bin of each region of interest."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array, DType, Shape
from oarlock_engine.ir.operator import Arrays, Call, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.detection.regions import Boxes, RegionOperator, divided, require_pooled_size, rounded
from oarlock_engine.operators.nn.taps import as_image, as_table, parts

LOWEST = float(np.finfo(np.float32).min)
"""The result of a bin that holds nothing greater. A NaN never counts as greater."""
_GATHERED = {"cpu": 2**18, "gpu": 2**24}
"""How many values are compared at a time: what fits in a core's cache, or is worth a launch."""


@register("ROIPooling")
class ROIPooling(RegionOperator):
    """The maximum of each of `pooled_size` bins of each roi (image, x1, y1, x2, y2), whose corners are rounded."""

    pooled_size: Shape
    spatial_scale: float

    outputs = ("output", "maxidx")
    """`maxidx` is the pixel of its image that gave each maximum, or -1."""
    reads = ("grad", "rois", "maxidx")
    refuses_bad_rois = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_pooled_size(self.pooled_size)

    def visible_outputs(self) -> int:
        return 1

    def output_shapes(self, shapes: Shapes) -> Shapes:
        self.check_shapes(*shapes)
        return [(shapes[1][0], shapes[0][1], *self.pooled_size)] * 2

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [dtypes[0], np.dtype("int32")]

    def bins(self, xp: Any, boxes: Boxes, lengths: Shape) -> Iterator[Array]:
        """For the rows and then the columns, (rois, bins, 2): where each bin starts and stops. Padding's are empty."""
        for corners, count, length in zip((boxes.down, boxes.across), self.pooled_size, lengths):
            corners = rounded(xp, corners * self.spatial_scale)
            first, last = corners[:, :1], corners[:, 1:]
            edges = xp.arange(count + 1, dtype=first.dtype) * divided(xp, xp.maximum(last - first + 1, 1), count)
            bounds = xp.stack([xp.floor(edges[:, :-1]) + first, xp.ceil(edges[:, 1:]) + first], axis=-1)
            yield xp.clip(bounds, 0, length).astype(np.int64) * boxes.real[:, None, None]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (_, channels, height, width) = call.xp, inputs[0].shape
        boxes, table = self.boxes(call, inputs[1]), xp.fmax(as_table(xp, inputs[0]), LOWEST)
        rows, columns = self.bins(xp, boxes, (height, width))
        rows, columns = rows[:, :, None], columns[:, None]
        areas = (rows[..., 1] - rows[..., 0]) * (columns[..., 1] - columns[..., 0])
        origins, corners, widths = (
            xp.broadcast_to(values, areas.shape).reshape(-1, 1)
            for values in (
                boxes.images[:, None, None] * (height * width),
                rows[..., 0] * width + columns[..., 0],
                columns[..., 1] - columns[..., 0],
            )
        )
        areas = areas.ravel()
        maxima, winners = xp.zeros((len(areas), channels), table.dtype), xp.full((len(areas), channels), -1, np.int32)
        for bins, area in _alike(call, areas, channels):
            # A smaller bin repeats its last pixel.
            taps = xp.minimum(xp.arange(area), areas[bins][:, None] - 1)
            pixels = corners[bins] + taps // widths[bins] * width + taps % widths[bins]
            values = table.take(origins[bins] + pixels, axis=0)
            best = values.max(axis=1)
            # The first of equals wins. This finds it several times faster than argmax along a middle axis.
            from_end = (height * width - pixels).astype(np.int32)[..., None]
            first = height * width - ((values == best[:, None]) * from_end).max(axis=1)
            maxima[bins], winners[bins] = best, xp.where(best > LOWEST, first, -1)
        return [as_image(xp, result, call.outputs[0].shape) for result in (maxima, winners)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (images, channels, height, width) = call.xp, call.inputs[0].shape
        planes = self.boxes(call, inputs[1]).images[:, None] * channels + xp.arange(channels)
        # Each plane has one more element, before its pixels, which takes the gradient of empty bins.
        size = height * width + 1
        total, starts = xp.zeros(images * channels * size, grads[0].dtype), (planes * size + 1)[..., None, None]
        for part in parts(len(planes), channels * self.pooled_size[0] * self.pooled_size[1]):
            xp.add.at(total, (starts[part] + outputs[1][part]).ravel(), grads[0][part].ravel())
        return [total.reshape(-1, size)[:, 1:]]


def _alike(call: Call, areas: Array, channels: int) -> Iterator[tuple[Array, int]]:
    """The bins that are not empty, in groups of about one area, each with its largest."""
    order = call.xp.argsort(-areas)
    falling = call.device.to_host(areas[order])
    start, end = 0, int(np.count_nonzero(falling))
    while start < end:
        area = int(falling[start])
        stop = min(start + max(_GATHERED[call.device.kind] // (area * channels), 1), end)
        yield order[start:stop], area
        start = stop
