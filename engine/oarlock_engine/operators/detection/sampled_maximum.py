"""The largest of four interpolated samples in each bin of each region of interest."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from oarlock_engine.ir.arrays import Array, DType, Shape, widened
from oarlock_engine.ir.operator import Arrays, Call, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.detection.regions import RegionOperator, divided, require_pooled_size
from oarlock_engine.operators.nn.taps import Line, Taps, as_image, as_table, between, parts
from oarlock_engine.support.errors import EngineError


@register("_contrib_ROIAlign_v2")
class SampledMaximum(RegionOperator):
    """SimpleDet's: for rois of (images, boxes, 4), the largest of the samples at the thirds of each bin.

    A bin is first cut to the map. One with no area left gives zero.
    """

    outputs = ("output", "winners")
    reads = ("grad", "rois", "winners")

    pooled_size: Shape
    spatial_scale: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_pooled_size(self.pooled_size)

    def visible_outputs(self) -> int:
        return 1

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data, rois = shapes
        self.check_shapes(data, (0, 5))
        if len(rois) != 3 or rois[::2] != (data[0], 4):
            raise EngineError(f"rois must have shape ({data[0]}, R, 4), with rows (x1, y1, x2, y2), not {rois}.")
        return [(*rois[:2], data[1], *self.pooled_size), (rois[0] * rois[1], *self.pooled_size, data[1])]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [dtypes[0], np.dtype("uint8")]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, table, shape = call.xp, as_table(call.xp, inputs[0]), call.outputs[1].shape
        largest, winners = xp.empty(shape, table.dtype), xp.zeros(shape, np.uint8)
        for rois, samples in self._taps(call, inputs[1]):
            best, *others = (taps.read(table).reshape(-1, *shape[1:]) for taps in samples)
            for at, values in enumerate(others, 1):
                winners[rois] = xp.maximum(winners[rois], (values > best) * np.uint8(at))
                best = xp.maximum(best, values)
            largest[rois] = best
        return [xp.moveaxis(largest, -1, 1), winners]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (images, channels, height, width) = call.xp, call.inputs[0].shape
        grad, winners = grads[0].reshape(-1, channels, *self.pooled_size), outputs[1]
        table = xp.zeros((images * height * width, channels), grad.dtype)
        for rois, samples in self._taps(call, inputs[1]):
            values = as_table(xp, grad[rois])
            for at, taps in enumerate(samples):
                taps.spread(xp.where(winners[rois].reshape(values.shape) == at, values, 0), table)
        return [as_image(xp, table, call.inputs[0].shape)]

    def _taps(self, call: Call, rois: Array) -> Iterator[tuple[slice, list[Taps]]]:
        """For some rois at a time, the taps of each of a bin's samples."""
        xp, (_, channels, *lengths) = call.xp, call.inputs[0].shape
        corners = rois.reshape(-1, 4).astype(np.result_type(widened(rois.dtype), np.float32)) * self.spatial_scale
        planes = xp.arange(len(corners))[:, None, None] // max(rois.shape[1], 1)
        rows, columns = map(self._thirds, (call, call), (corners[:, 1::2], corners[:, ::2]), self.pooled_size, lengths)
        for part in parts(len(corners), math.prod(self.pooled_size) * channels):
            downs = [line.indexed(np.s_[part, :, None]) for line in rows]
            acrosses = [line.indexed(np.s_[part, None]) for line in columns]
            yield part, [Taps(xp, planes[part], down, across, tuple(lengths)) for down in downs for across in acrosses]

    def _thirds(self, call: Call, corners: Array, bins: int, length: int) -> list[Line]:
        """Along one axis, the taps of each bin's first sample and of its second: (rois, bins, taps)."""
        xp, start = call.xp, corners[:, :1]
        edges = start + xp.arange(bins + 1, dtype=start.dtype) * divided(xp, corners[:, 1:] - start, bins)
        edges = xp.clip(edges, 0, length - 1)[..., None]
        first, size = edges[:, :-1], edges[:, 1:] - edges[:, :-1]
        return [between(xp, first + size * share, (size > 0).astype(size.dtype), length) for share in (1 / 3, 2 / 3)]
