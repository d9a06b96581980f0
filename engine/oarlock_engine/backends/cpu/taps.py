"""Weighted sums of pixels, for the operators that average over regions and for deformable convolution."""

import functools
import math
from typing import Any

import numpy as np

from oarlock_engine.backends.copying import copy_into
from oarlock_engine.backends.cpu.compiling import compiled, inlined, shares, together
from oarlock_engine.backends.cpu.lanes import WIDTH, load, multiply_add, splat, store
from oarlock_engine.backends.kernel import Operands, Site, Work
from oarlock_engine.backends.portable import PortableKernel
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, Shape
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.operators.nn.taps import Line, TapOperator, Taps

_READ, _PROJECT, _SPREAD = range(3)


@inlined
def _distinct(pixels: Array, weights: Array, line: int, kept_pixels: Array, kept_weights: Array) -> int:
    """Copy a line's taps, each pixel once and without filling. Neighbouring samples share most of theirs."""
    count = 0
    for tap in range(pixels.shape[1]):
        pixel, weight = pixels[line, tap], weights[line, tap]
        if weight != 0:
            place = 0
            while place < count and kept_pixels[place] != pixel:
                place += 1
            if place == count:
                kept_pixels[place], kept_weights[place] = pixel, 0
                count += 1
            kept_weights[place] += weight
    return count


@compiled
def _visit(
    mode: int,
    table: Array,
    values: Array,
    products: Array,
    origins: Array,
    down: tuple[Array, Array, Array],
    across: tuple[Array, Array, Array],
    sums: tuple[int, int],
    channels: tuple[int, int],
) -> None:
    """Some channels of some sums. An axis is (each sum's line, the lines' offsets in the table, their weights)."""
    (down_lines, down_offsets, down_weights), (across_lines, across_offsets, across_weights) = down, across
    tall, wide, depth = down_offsets.shape[1], across_offsets.shape[1], table.shape[1]
    rows, columns, offsets = np.empty(tall, np.int64), np.empty(wide, np.int64), np.empty(tall * wide, np.int64)
    row_weights, column_weights = np.empty(tall, np.float32), np.empty(wide, np.float32)
    weights, terms = np.empty(tall * wide, np.float32), np.empty(WIDTH, np.float32)
    for at in range(sums[0], sums[1]):
        row_count = _distinct(down_offsets, down_weights, down_lines[at], rows, row_weights)
        column_count = _distinct(across_offsets, across_weights, across_lines[at], columns, column_weights)
        taps, product = 0, splat(0)
        for row in range(row_count):
            for column in range(column_count):
                offsets[taps] = origins[at] + rows[row] + columns[column]
                weights[taps] = row_weights[row] * column_weights[column]
                taps += 1
        for channel in range(channels[0], channels[1], WIDTH):
            count, own = channels[1] - channel, at * depth + channel
            if mode == _SPREAD:
                value = load(values, own, count)
                for tap in range(taps):
                    place = offsets[tap] + channel
                    store(table, place, count, multiply_add(value, splat(weights[tap]), load(table, place, count)))
                continue
            total = splat(0)
            for tap in range(taps):
                total = multiply_add(load(table, offsets[tap] + channel, count), splat(weights[tap]), total)
            if mode == _READ:
                store(values, own, count, total)
            else:
                product = multiply_add(total, load(values, own, count), product)
        if mode == _PROJECT:
            store(terms, 0, WIDTH, product)
            products[at] = terms.sum()


class CompiledTaps(Taps):
    """It never lists the taps of all the sums, only those of their rows and of their columns."""

    def __init__(self, xp: Any, planes: Array, down: Line, across: Line, lengths: Shape) -> None:
        self._shape = np.broadcast_shapes(planes.shape, down.pixels.shape[:-1], across.pixels.shape[:-1])
        self._count, self._lengths = math.prod(self._shape), lengths
        self._planes, self._down, self._across = planes, down, across

    def read(self, table: Array) -> Array:
        sums = np.empty((self._count, table.shape[1]), FLOAT32)
        self._run(_READ, table, sums)
        return sums

    def project(self, values: Array, table: Array) -> Array:
        return self._run(_PROJECT, table, values)

    def spread(self, values: Array, table: Array) -> None:
        self._run(_SPREAD, table, values)

    def _for_each_sum(self, values: Array) -> Array:
        return np.broadcast_to(values, self._shape).flatten()

    def _axis(self, line: Line, step: int) -> tuple[Array, Array, Array]:
        *leading, taps = line.pixels.shape
        lines = self._for_each_sum(np.arange(math.prod(leading)).reshape(leading))
        offsets, weights = np.ascontiguousarray(line.pixels * step), np.ascontiguousarray(line.weights, FLOAT32)
        return lines, offsets.reshape(-1, taps), weights.reshape(-1, taps)

    def _run(self, mode: int, table: Array, values: Array) -> Array:
        (height, width), count, depth = self._lengths, self._count, table.shape[1]
        values, products = np.ascontiguousarray(values).reshape(count, depth), np.empty(count, FLOAT32)
        origins = self._for_each_sum(self._planes * (height * width * depth))
        axes = self._axis(self._down, width * depth), self._axis(self._across, depth)
        if mode == _SPREAD:
            # Sums overlap in the table, so threads keep to their own channels.
            blocks = shares(-(-depth // WIDTH), values.size)
            ranges = [((0, count), (part.start * WIDTH, min(part.stop * WIDTH, depth))) for part in blocks]
        else:
            ranges = [((part.start, part.stop), (0, depth)) for part in shares(count, values.size)]
        together([functools.partial(_visit, mode, table, values, products, origins, *axes, *own) for own in ranges])()
        return products


class LanewiseTaps(PortableKernel):
    """The operator's own geometry and matrix products, with compiled sums."""

    name = "lanewise"
    op: TapOperator

    @classmethod
    def serves(cls, site: Site[Any]) -> bool:
        return site.is_all(FLOAT32)

    def __init__(self, site: Site[Any]) -> None:
        super().__init__(site)
        self.output_layouts = [Layout.CHANNELS_LAST]

    def bind_forward(self, operands: Operands) -> Work:
        return lambda: copy_into(
            np, operands.outputs[0], self.op.forward(operands.call, operands.inputs, CompiledTaps)[0]
        )

    def _gradients(self, operands: Operands) -> Arrays:
        return self.op.backward(operands.call, operands.output_grads, operands.inputs, operands.outputs, CompiledTaps)
