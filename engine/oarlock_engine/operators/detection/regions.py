"""What the operators over regions of interest share. A roi is a row (image, left, top, right, bottom)."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, Array, Shape, is_float
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialDTypes, Shapes
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.nn.taps import Line, TapOperator, Taps, as_image, as_table
from oarlock_engine.support.errors import EngineError

_FARTHEST = 2.0**30
"""Corners are held within this, so that no arithmetic on them overflows."""


class Boxes(NamedTuple):
    """Rois, taken apart. One that is not `real` is padding: it reads image 0, and must give zeros."""

    images: Array
    real: Array
    down: Array
    """(rois, 2): top and bottom."""
    across: Array


def rounded(xp: Any, values: Array) -> Array:
    """Halves go away from zero, where NumPy's go to the even number."""
    whole = xp.trunc(values)
    return whole + xp.trunc(2 * (values - whole))


def divided(xp: Any, values: Array, count: int) -> Array:
    """A quotient that is rounded once, since a last bit can move a bin's edge by a pixel."""
    return values / xp.full((), count, values.dtype)


def require_pooled_size(pooled_size: Shape) -> None:
    if len(pooled_size) != 2 or min(pooled_size) < 1:
        raise EngineError(f"pooled_size={pooled_size} must be a positive height and width.")


class RegionOperator(Operator):
    spatial_scale: float

    inputs: ClassVar[tuple[str, ...]] = ("data", "rois")
    no_gradient = any_dtype = ("rois",)
    scatters = True
    roi_columns: ClassVar[tuple[str, ...]] = ("image", "x1", "y1", "x2", "y2")
    refuses_bad_rois: ClassVar[bool] = True
    """Those of an image past the last, or that are not finite. A negative image is the usual mark of padding."""

    def __post_init__(self) -> None:
        if not 0 <= self.spatial_scale <= 1:
            raise EngineError(f"spatial_scale={self.spatial_scale} must lie between 0 and 1: it is 1 / the stride.")

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        data, rois, *others = super().expected_dtypes(dtypes)
        if data is not None and not is_float(data):
            raise EngineError(f"data must have a floating-point dtype, not {data}.")
        return [data, data if rois is None else rois, *others]

    def check_shapes(self, data: Shape, rois: Shape) -> None:
        require_rank(data, 4)
        if 0 in data:
            raise EngineError(f"data must not be empty, but its shape is {data}.")
        if rois[1:] != (width := len(self.roi_columns),):
            columns = ", ".join(self.roi_columns)
            raise EngineError(f"rois must have shape (R, {width}), with rows ({columns}), not {rois}.")

    def trial_inputs(self, shapes: Shapes, rng: Any) -> Mapping[int, Array]:
        (images, _, height, width), count = shapes[0], shapes[1][0]
        corners = np.sort(rng.uniform(-0.1, 1.1, (count, 2, 2)), axis=1) * (width, height) / (self.spatial_scale or 1)
        return {1: np.column_stack([rng.integers(0, images, count), corners.reshape(count, 4)])}

    def boxes(self, call: Call, rois: Array) -> Boxes:
        """A bad roi is refused on the host. On a GPU it is padding, since looking would stall the stream."""
        xp, count = call.xp, call.inputs[0].shape[0]
        rois = rois.astype(FLOAT64 if rois.dtype == FLOAT64 else FLOAT32, copy=False)
        images = xp.trunc(rois[:, 0])
        real = (images >= 0) & (images < count) & xp.isfinite(rois).all(axis=1)
        looks = self.refuses_bad_rois and call.device.kind == "cpu"
        if looks and (bad := np.flatnonzero(~(real | (images < 0)))).size:
            raise EngineError(
                f"roi {bad[0]} is {rois[bad[0]].tolist()}, but must be an image's index, from 0 to {count - 1}, and"
                " finite coordinates."
            )
        rois = xp.where(real[:, None], rois, 0)
        corners = xp.clip(rois[:, 1:], -_FARTHEST, _FARTHEST)
        return Boxes(rois[:, 0].astype(np.int64), real, corners[:, 1::2], corners[:, ::2])


class Bins(NamedTuple):
    """The taps of some of the rois. They broadcast to (rois, rows, columns, classes, taps)."""

    rois: slice
    down: Line
    across: Line

    @classmethod
    def crossing(cls, rois: slice, down: Line, across: Line) -> "Bins":
        """From the taps of each row and of each column of bins: (rois, bins, taps)."""
        return cls(rois, down.indexed(np.s_[:, :, None, None]), across.indexed(np.s_[:, None, :, None]))


class RegionAverage(RegionOperator, TapOperator):
    """Each bin of each roi is a weighted sum of pixels.

    The data's channels are (channels of the output, maps). With several maps, each bin reads the one for its position.
    The output's channels are cut into classes, each of which has its own taps.
    """

    reads: ClassVar[tuple[str, ...]] = ("grad", "rois")

    def bins(self, call: Call, boxes: Boxes, inputs: Arrays) -> Iterator[Bins]:
        raise NotImplementedError

    def map_grid(self) -> Shape:
        """The rows and columns of maps."""
        raise NotImplementedError

    def classes(self, shapes: Shapes) -> int:
        return 1

    def _by_plane(self, call: Call) -> Shape:
        """The data's shape, as (images and classes, channels of a class, maps, H, W)."""
        images, _, height, width = call.inputs[0].shape
        classes = self.classes([spec.shape for spec in call.inputs])
        return images * classes, call.outputs[0].shape[1] // classes, math.prod(self.map_grid()), height, width

    def _table(self, call: Call, data: Array) -> Array:
        return as_table(call.xp, data.reshape(self._by_plane(call)).swapaxes(1, 2))

    def _planes(self, call: Call, boxes: Boxes) -> Array:
        """(rois, rows, columns, classes)"""
        xp, grid, classes = call.xp, self.map_grid(), self.classes([spec.shape for spec in call.inputs])
        rows, columns = (xp.arange(bins) * maps // bins for bins, maps in zip(call.outputs[0].shape[2:], grid))
        stacks = boxes.images[:, None, None, None] * classes + xp.arange(classes)
        return (stacks * grid[0] + rows[:, None, None]) * grid[1] + columns[:, None]

    def forward(self, call: Call, inputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        xp, (count, channels, *size) = call.xp, call.outputs[0].shape
        boxes, table = self.boxes(call, inputs[1]), self._table(call, inputs[0])
        planes, output = self._planes(call, boxes), xp.empty((count, *size, channels), table.dtype)
        for rois, down, across in self.bins(call, boxes, inputs):
            taps = sums(xp, planes[rois], down, across, inputs[0].shape[2:])
            output[rois] = taps.read(table).reshape(-1, *size, channels)
        return [xp.moveaxis(output, -1, 1)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        xp, (stacks, channels, maps, height, width) = call.xp, self._by_plane(call)
        boxes, table = self.boxes(call, inputs[1]), xp.zeros((stacks * maps * height * width, channels), grads[0].dtype)
        planes = self._planes(call, boxes)
        for rois, down, across in self.bins(call, boxes, inputs):
            sums(xp, planes[rois], down, across, (height, width)).spread(as_table(xp, grads[0][rois]), table)
        total = as_image(xp, table, (stacks, maps, channels, height, width)).swapaxes(1, 2)
        return [total.reshape(call.inputs[0].shape), None]
