"""Weighted sums of an image's pixels: the arithmetic of every operator that reads between pixels or over regions.

The image is a table with a row of channels for each pixel, so such a sum is a product with a sparse matrix.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator

_MOST_ELEMENTS = 2**22
"""Work is cut into parts whose temporary arrays are about this large."""


def parts(count: int, elements_each: int) -> Iterator[slice]:
    step = max(_MOST_ELEMENTS // max(elements_each, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def as_table(xp: Any, image: Array) -> Array:
    """(..., channels, H, W) as a matrix with a row for each pixel."""
    return xp.ascontiguousarray(xp.moveaxis(image, -3, -1)).reshape(-1, image.shape[-3])


def as_image(xp: Any, table: Array, shape: Shape) -> Array:
    return xp.moveaxis(table.reshape(*shape[:-3], *shape[-2:], shape[-3]), -1, -3)


class Line(NamedTuple):
    """The taps along one axis of an image. Each array's last axis lists those of one sum, and every pixel exists."""

    pixels: Array
    weights: Array

    def indexed(self, index: Any) -> "Line":
        return Line(self.pixels[index], self.weights[index])


def between(xp: Any, positions: Array, shares: Array, length: int) -> Line:
    """`shares` of the values at `positions`, by linear interpolation. Beyond an edge, the edge's value holds."""
    positions = xp.fmin(xp.fmax(positions, 0), length - 1)
    below = xp.floor(positions)
    pixels = xp.concatenate([below, xp.minimum(below + 1, length - 1)], axis=-1).astype(np.int64)
    return Line(pixels, xp.concatenate([(1 - (positions - below)) * shares, (positions - below) * shares], axis=-1))


def slope(xp: Any, line: Line, shares: Array) -> Line:
    """The derivative of a line from `between` by its positions, with `shares` zero wherever it is flat."""
    return Line(line.pixels, xp.concatenate([-shares, shares], axis=-1))


class Taps:
    """Sums over rectangles of taps. `planes` says which H x W run of the table's rows each sum reads.

    The arguments broadcast against each other. A tap of weight zero is only filling, and passes on no infinity.
    """

    def __init__(self, xp: Any, planes: Array, down: Line, across: Line, lengths: Shape) -> None:
        self._xp = xp
        height, width = lengths
        rows = ((planes[..., None] * height + down.pixels) * width)[..., None] + across.pixels[..., None, :]
        weights = xp.broadcast_to(down.weights[..., None] * across.weights[..., None, :], rows.shape)
        count = rows.shape[-2] * rows.shape[-1]
        self._rows, self._weights = rows.reshape(-1, count), weights.reshape(-1, count)

    def read(self, table: Array) -> Array:
        """A row of channels for each sum."""
        xp = self._xp
        if xp is np:
            return self._matrix(table, 0, len(table)) @ table
        sums = xp.empty((len(self._rows), table.shape[1]), table.dtype)
        for part in parts(len(sums), self._rows.shape[1] * table.shape[1]):
            sums[part] = self._weighted(table.take(self._rows[part], axis=0), part).sum(axis=1)
        return sums

    def project(self, values: Array, table: Array) -> Array:
        """For each sum, the dot product of what it reads with its row of `values`."""
        sums = self.read(table)
        sums *= values.reshape(sums.shape)
        return sums.sum(axis=1)

    def spread(self, values: Array, table: Array) -> None:
        """The transpose of `read`, added to `table`."""
        values = values.reshape(len(self._rows), table.shape[1])
        if self._xp is np:
            # The product is as large as the rows that it could reach, so those of other images are left out.
            first, last = self._rows.min(), self._rows.max()
            table[first : last + 1] += self._matrix(table, first, last + 1).T @ values
            return
        for part in parts(len(values), self._rows.shape[1] * table.shape[1]):
            self._xp.add.at(table, self._rows[part], self._weighted(values[part, None], part).astype(table.dtype))

    def _weighted(self, values: Array, part: slice) -> Array:
        weights = self._weights[part, :, None]
        return self._xp.where(weights != 0, values, 0) * weights

    def _matrix(self, table: Array, start: int, stop: int) -> Any:
        """NumPy's own `add.at` takes many times as long as SciPy's product."""
        from scipy import sparse

        used = self._weights != 0
        starts = np.concatenate([[0], used.sum(axis=1).cumsum()])
        entries = (self._weights[used].astype(table.dtype, copy=False), self._rows[used] - start, starts)
        return sparse.csr_array(entries, shape=(len(self._rows), stop - start))


class TapOperator(Operator):
    """One that does its heavy work through `sums`, so that a tuned kernel need only pass a faster kind of `Taps`.

    Its results have their exact shapes, and backward answers for every input.
    """

    scatters = True

    def forward(self, call: Call, inputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        raise NotImplementedError

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        raise NotImplementedError
