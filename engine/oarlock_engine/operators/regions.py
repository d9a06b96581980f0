"""What the operators over regions of interest share. A roi is a row (image, left, top, right, bottom)."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from oarlock_engine.arrays import FLOAT32, FLOAT64, Array, Shape, is_float
from oarlock_engine.errors import EngineError
from oarlock_engine.operators.base import Arrays, Call, Operator, PartialDTypes
from oarlock_engine.operators.rules import require_rank
from oarlock_engine.operators.taps import Taps, as_image, as_table

_FARTHEST = 2.0**30
"""Corners are held within this, so that no arithmetic on them overflows."""


class Boxes(NamedTuple):
    """Rois, taken apart. One that is not `real` is padding: it reads image 0, and must give zeros."""

    images: Array
    real: Array
    down: Array
    """(rois, 2): top and bottom."""
    across: Array

    def part(self, rois: slice) -> "Boxes":
        return Boxes(*(array[rois] for array in self))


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
    allows_padding: ClassVar[bool] = True
    """A roi whose image is negative gives zeros."""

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
        if rois[1:] != (5,):
            raise EngineError(f"rois must have shape (R, 5), with rows (image, x1, y1, x2, y2), not {rois}.")

    def boxes(self, call: Call, rois: Array) -> Boxes:
        """A bad roi is refused on the host. On a GPU it is padding, since looking would stall the stream."""
        xp, count = call.xp, call.inputs[0].shape[0]
        rois = rois.astype(FLOAT64 if rois.dtype == FLOAT64 else FLOAT32, copy=False)
        images = xp.trunc(rois[:, 0])
        real = (images >= 0) & (images < count) & xp.isfinite(rois).all(axis=1)
        if call.device.kind == "cpu" and (bad := np.flatnonzero(~(real | (images < 0) & self.allows_padding))).size:
            raise EngineError(
                f"roi {bad[0]} is {rois[bad[0]].tolist()}, but must be an image's index, from 0 to {count - 1}, and"
                " four finite coordinates."
            )
        rois = xp.where(real[:, None], rois, 0)
        corners = xp.clip(rois[:, 1:], -_FARTHEST, _FARTHEST)
        return Boxes(rois[:, 0].astype(np.int64), real, corners[:, 1::2], corners[:, ::2])


class RegionAverage(RegionOperator):
    """Each bin of each roi is a weighted sum of pixels.

    The channels are (channels of the output, maps). With several maps, each bin reads the one for its position.
    """

    reads: ClassVar[tuple[str, ...]] = ("grad", "rois")

    def taps(self, call: Call, boxes: Boxes) -> Iterator[tuple[slice, Taps]]:
        """For some of the rois at a time, a sum for each (roi, row, column). Planes are numbered (image, map)."""
        raise NotImplementedError

    def _by_map(self, call: Call) -> Shape:
        images, channels, height, width = call.inputs[0].shape
        kept = call.outputs[0].shape[1]
        return images, kept, channels // kept, height, width

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (count, channels, *bins) = call.xp, call.outputs[0].shape
        table = as_table(xp, inputs[0].reshape(self._by_map(call)).swapaxes(1, 2))
        output = xp.empty((count, *bins, channels), table.dtype)
        for part, taps in self.taps(call, self.boxes(call, inputs[1])):
            output[part] = taps.read(table).reshape(-1, *bins, channels)
        return [xp.moveaxis(output, -1, 1)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (images, channels, maps, height, width) = call.xp, self._by_map(call)
        table = xp.zeros((images * maps * height * width, channels), grads[0].dtype)
        for part, taps in self.taps(call, self.boxes(call, inputs[1])):
            taps.spread(as_table(xp, grads[0][part]), table)
        return [as_image(xp, table, (images, maps, channels, height, width)).swapaxes(1, 2)]
