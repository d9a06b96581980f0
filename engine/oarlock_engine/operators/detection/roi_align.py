"""The mean of interpolated samples in each bin of each region of interest."""

import math
from collections.abc import Iterator
from typing import Any

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.detection.position_sensitive import PositionSensitive
from oarlock_engine.operators.detection.regions import Bins, Boxes, RegionAverage, divided, require_pooled_size
from oarlock_engine.operators.nn.taps import Line, between, parts
from oarlock_engine.support.errors import EngineError


class SampledRegions(RegionAverage):
    sample_ratio: int
    aligned: bool

    def bins(self, call: Call, boxes: Boxes, inputs: Arrays) -> Iterator[Bins]:
        pooled = call.outputs[0].shape[2:]
        down, across = (
            _Samples(self, call.xp, corners, boxes.real, count, length)
            for corners, count, length in zip((boxes.down, boxes.across), pooled, call.inputs[0].shape[2:])
        )
        size = max(down.most_taps * across.most_taps, call.outputs[0].shape[1])
        for rois in parts(len(boxes.real), math.prod(pooled) * size):
            yield Bins.crossing(rois, down.line(rois), across.line(rois))


@register("_contrib_ROIAlign")
class ROIAlign(SampledRegions):
    """The mean of `sample_ratio` squared bilinear samples in each bin of each roi; by default, about one a pixel."""

    pooled_size: Shape
    spatial_scale: float
    sample_ratio: int = -1
    position_sensitive: bool = False
    aligned: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_pooled_size(self.pooled_size)

    def map_grid(self) -> Shape:
        return self.pooled_size if self.position_sensitive else (1, 1)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        (data, rois), maps = shapes, math.prod(self.map_grid())
        self.check_shapes(data, rois)
        if data[1] % maps:
            raise EngineError(f"position_sensitive needs a multiple of {maps} channels, but data has {data[1]}.")
        return [(rois[0], data[1] // maps, *self.pooled_size)]


@register("_contrib_PSROIALIGNAVEPooling")
class PSROIAlign(SampledRegions, PositionSensitive):
    """`ROIAlign` on the maps of `PSROIPooling`. It is the RoI Transformer's (Ding et al., 2019)."""

    spatial_scale: float
    sampling_ratio: int = 2
    output_dim: int
    pooled_size: int
    group_size: int = 0

    aligned = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_at_least(output_dim=1, pooled_size=1, group_size=0)

    @property
    def sample_ratio(self) -> int:  # type: ignore[override]
        return self.sampling_ratio


class _Samples:
    """Along one axis. The arrays are (rois, bins, samples), or broadcast to that."""

    def __init__(self, op: SampledRegions, xp: Any, corners: Array, real: Array, bins: int, length: int) -> None:
        self._xp, self._length, self._real = xp, length, real[:, None, None]
        corners = corners[:, :, None] * op.spatial_scale - (0.5 if op.aligned else 0)
        extents = corners[:, 1:] - corners[:, :1]
        self._sizes = divided(xp, extents if op.aligned else xp.maximum(extents, 1), bins)
        self._starts = corners[:, :1] + xp.arange(bins, dtype=corners.dtype)[:, None] * self._sizes
        self._is_adaptive = op.sample_ratio <= 0
        self._counts = xp.ceil(self._sizes) if self._is_adaptive else xp.full_like(self._sizes, op.sample_ratio)
        self._most = op.sample_ratio
        if self._is_adaptive:
            # Several samples are over half a pixel apart, so however large a bin is, only so many meet the image.
            self._most = min(max(int(self._counts.max()) if len(corners) else 1, 1), 2 * length + 6)
        self.most_taps = self._most + 2 if self._is_adaptive else 2 * self._most

    def line(self, part: slice) -> Line:
        xp, starts, sizes, counts = self._xp, self._starts[part], self._sizes[part], self._counts[part]
        divisors, samples = xp.maximum(counts, 1), xp.arange(self._most, dtype=starts.dtype)
        if self._is_adaptive:
            skipped = xp.maximum(xp.floor((-1 - starts) * divisors / xp.maximum(sizes, 1)) - 1, 0)
            samples = samples + skipped * (counts > self._most)
        positions = starts + (samples + 0.5) * sizes / divisors
        counted = self._real[part] & (samples < counts) & (positions >= -1) & (positions <= self._length)
        line = between(xp, positions, counted / divisors, self._length)
        return self._merged(line) if self._is_adaptive else line

    def _merged(self, line: Line) -> Line:
        """Samples at most a pixel apart share their pixels, so each is listed once."""
        xp = self._xp
        pixels = line.pixels[..., :1] + xp.arange(self.most_taps)
        weights = xp.zeros(pixels.size, line.weights.dtype)
        places = xp.clip(line.pixels - line.pixels[..., :1], 0, self.most_taps - 1)
        places += xp.arange(0, pixels.size, self.most_taps).reshape(*pixels.shape[:2], 1)
        xp.add.at(weights, places.ravel(), line.weights.ravel())
        return Line(xp.minimum(pixels, self._length - 1), weights.reshape(pixels.shape))
