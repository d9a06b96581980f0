"""The mean of interpolated samples in each bin of a rotated region of interest."""

import math
from collections.abc import Iterator
from typing import ClassVar

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.detection.position_sensitive import PositionSensitive
from oarlock_engine.operators.detection.regions import Bins, Boxes, RegionAverage, divided, require_pooled_size
from oarlock_engine.operators.nn.taps import Taps, as_image, as_table, between, parts


class RotatedAverage(RegionAverage):
    """A bin's samples lie on no row or column of pixels, so each is a sum of its own, where a class would be."""

    sampling_ratio: int

    roi_columns = ("image", "x", "y", "width", "height", "angle")
    radians: ClassVar[float]
    """How far a unit of angle turns a roi's width from the x axis towards the y axis."""

    def bins(self, call: Call, boxes: Boxes, inputs: Arrays) -> Iterator[Bins]:
        xp, lengths, (_, channels, *pooled) = call.xp, call.inputs[0].shape[2:], call.outputs[0].shape
        (y, height), (x, width, angle) = boxes.down.T, boxes.across.T
        (down, down_shares), (across, across_shares) = (
            self._samples(call, xp.maximum(extent * self.spatial_scale, 1), count)
            for extent, count in zip((height, width), pooled)
        )
        # Everything becomes (rois, rows, columns, samples down, samples across).
        down, down_shares = down[:, :, None, :, None], down_shares[:, :, None, :, None]
        across, across_shares = across[:, None, :, None, :], across_shares[:, None, :, None, :]
        x, y, angle, real = (each.reshape(-1, 1, 1, 1, 1) for each in (x, y, angle, boxes.real))
        cos, sin, samples = xp.cos(angle * self.radians), xp.sin(angle * self.radians), down.shape[3] * across.shape[4]
        for rois in parts(len(real), math.prod(pooled) * samples * max(channels, 4)):
            ys = across[rois] * sin[rois] + down[rois] * cos[rois] + y[rois] * self.spatial_scale
            xs = across[rois] * cos[rois] - down[rois] * sin[rois] + x[rois] * self.spatial_scale
            counted = real[rois] & (ys >= -1) & (ys <= lengths[0]) & (xs >= -1) & (xs <= lengths[1])
            shares = counted * down_shares[rois] * across_shares[rois]
            ys, xs, shares = (each.reshape(-1, *pooled, samples, 1) for each in (ys, xs, shares))
            yield Bins(rois, between(xp, ys, shares, lengths[0]), between(xp, xs, xp.ones_like(xs), lengths[1]))

    def _samples(self, call: Call, extents: Array, bins: int) -> tuple[Array, Array]:
        """Along one side: the distances from each roi's centre, as (rois, bins, samples), and their shares of a bin."""
        xp, sizes, most = call.xp, divided(call.xp, extents, bins)[:, None, None], self.sampling_ratio
        counts = xp.full_like(sizes, most)
        if most <= 0:
            # A bin that is longer than any line through the map gets no more samples than that line would.
            counts = xp.minimum(xp.ceil(sizes), sum(call.inputs[0].shape[2:]))
            most = max(int(counts.max()), 1) if len(counts) else 1
        samples = xp.arange(most, dtype=sizes.dtype)
        starts = (xp.arange(bins, dtype=sizes.dtype)[:, None] - bins / 2) * sizes
        return starts + (samples + 0.5) * sizes / counts, (samples < counts) / counts

    def forward(self, call: Call, inputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        xp, (count, channels, *size) = call.xp, call.outputs[0].shape
        boxes, table = self.boxes(call, inputs[1]), self._table(call, inputs[0])
        planes, output = self._planes(call, boxes), xp.empty((count, *size, channels), table.dtype)
        for rois, down, across in self.bins(call, boxes, inputs):
            samples = sums(xp, planes[rois], down, across, inputs[0].shape[2:]).read(table)
            output[rois] = samples.reshape(*down.pixels.shape[:4], channels).sum(axis=3)
        return [xp.moveaxis(output, -1, 1)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        xp, (images, channels, maps, height, width) = call.xp, self._by_plane(call)
        boxes, table = self.boxes(call, inputs[1]), xp.zeros((images * maps * height * width, channels), grads[0].dtype)
        planes = self._planes(call, boxes)
        for rois, down, across in self.bins(call, boxes, inputs):
            of_samples = xp.repeat(as_table(xp, grads[0][rois]), down.pixels.shape[3], axis=0)
            sums(xp, planes[rois], down, across, (height, width)).spread(of_samples, table)
        total = as_image(xp, table, (images, maps, channels, height, width)).swapaxes(1, 2)
        return [total.reshape(call.inputs[0].shape), None]


@register("_contrib_RROIAlign")
class RotatedROIAlign(RotatedAverage):
    """`ROIAlign` for rois of (image, centre's x and y, width, height, degrees anticlockwise) (Ma et al., 2018)."""

    pooled_size: Shape
    spatial_scale: float
    sampling_ratio: int = -1

    radians = -math.pi / 180

    def __post_init__(self) -> None:
        super().__post_init__()
        require_pooled_size(self.pooled_size)

    def map_grid(self) -> Shape:
        return (1, 1)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        self.check_shapes(*shapes)
        return [(shapes[1][0], shapes[0][1], *self.pooled_size)]


@register("_contrib_PSROIALIGNAVERotatedPooling")
class RotatedPSROIAlign(RotatedAverage, PositionSensitive):
    """`PSROIALIGNAVEPooling` for rois of (image, centre's x and y, width, height, radians clockwise)."""

    spatial_scale: float
    sampling_ratio: int = 2
    output_dim: int
    pooled_size: int
    group_size: int = 0

    radians = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_at_least(output_dim=1, pooled_size=1, group_size=0)
