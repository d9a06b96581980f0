"""The matrix product under every convolution. Its left side is never built: tables say where each element is.

    result[result_rows[i] + j] = sum over k of source[rows[i] + columns[k]] * right[k, j]

With pixels as rows and (tap, channel) as columns, that is a convolution. With the two swapped, it is the weight's
gradient. `right` comes packed in panels: (columns of the result / WIDTH, k, WIDTH), with zeros past its edge.
"""

import numpy as np

from oarlock_engine.arrays import Array
from oarlock_engine.kernels.cpu.compiling import compiled, inlined
from oarlock_engine.kernels.cpu.lanes import WIDTH, load, multiply_add, splat, splat_at, store

TILE_ROWS = 6
"""Six rows of sums, the right side and one broadcast value fill 15 of AVX2's 16 registers."""
PANEL_FLOATS = 48 * 1024
"""How much of the right side is used at a time: it should stay in the second-level cache."""


@inlined
def _finish(result: Array, offset: int, count: int, total: Array, accumulate: bool) -> None:
    store(result, offset, count, total + load(result, offset, count) if accumulate else total)


@compiled
def multiply(
    source: Array,
    source_start: int,
    rows: Array,
    columns: Array,
    right: Array,
    right_start: int,
    width: int,
    bias: Array,
    bias_start: int,
    result: Array,
    result_start: int,
    result_rows: Array,
    accumulate: bool,
) -> None:
    """`width` columns of the result. An empty `bias` is none."""
    depth, last = len(columns), len(rows) - 1
    block = WIDTH * max(1, PANEL_FLOATS // (WIDTH * max(depth, 1)))
    for block_start in range(0, width, block):
        for row in range(0, last + 1, TILE_ROWS):
            # A tile that hangs over the end repeats the last row, and does not store the repeats.
            row0 = source_start + rows[row]
            row1 = source_start + rows[min(row + 1, last)]
            row2 = source_start + rows[min(row + 2, last)]
            row3 = source_start + rows[min(row + 3, last)]
            row4 = source_start + rows[min(row + 4, last)]
            row5 = source_start + rows[min(row + 5, last)]
            for panel in range(block_start, min(block_start + block, width), WIDTH):
                count, packed = width - panel, right_start + panel * depth
                sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = (
                    load(bias, bias_start + panel, count) if len(bias) else splat(0)
                )
                for k in range(depth):
                    column, factors = columns[k], load(right, packed + k * WIDTH, WIDTH)
                    sum0 = multiply_add(splat_at(source, row0, column), factors, sum0)
                    sum1 = multiply_add(splat_at(source, row1, column), factors, sum1)
                    sum2 = multiply_add(splat_at(source, row2, column), factors, sum2)
                    sum3 = multiply_add(splat_at(source, row3, column), factors, sum3)
                    sum4 = multiply_add(splat_at(source, row4, column), factors, sum4)
                    sum5 = multiply_add(splat_at(source, row5, column), factors, sum5)
                start = result_start + panel
                _finish(result, start + result_rows[row], count, sum0, accumulate)
                if row + 1 <= last:
                    _finish(result, start + result_rows[row + 1], count, sum1, accumulate)
                if row + 2 <= last:
                    _finish(result, start + result_rows[row + 2], count, sum2, accumulate)
                if row + 3 <= last:
                    _finish(result, start + result_rows[row + 3], count, sum3, accumulate)
                if row + 4 <= last:
                    _finish(result, start + result_rows[row + 4], count, sum4, accumulate)
                if row + 5 <= last:
                    _finish(result, start + result_rows[row + 5], count, sum5, accumulate)


@compiled
def multiply_lanewise(
    source: Array,
    source_start: int,
    rows: Array,
    columns: Array,
    right: Array,
    right_start: int,
    width: int,
    bias: Array,
    result: Array,
    result_start: int,
    result_rows: Array,
    accumulate: bool,
) -> None:
    """As `multiply`, but column j of the result reads `source[rows[i] + columns[k] + j]`: a depthwise convolution."""
    depth = len(columns)
    for row in range(len(rows)):
        for panel in range(0, width, WIDTH):
            count, start = width - panel, source_start + rows[row] + panel
            total = load(bias, panel, count) if len(bias) else splat(0)
            for k in range(depth):
                factors = load(right, right_start + panel * depth + k * WIDTH, WIDTH)
                total = multiply_add(load(source, start + columns[k], count), factors, total)
            _finish(result, result_start + result_rows[row] + panel, count, total, accumulate)


@compiled
def pack_panels(
    source: Array, start: int, offsets: Array, width: int, step: int, packed: Array, packed_start: int
) -> None:
    """Lay out `right[k, j] = source[start + offsets[k] + j * step]` in panels."""
    depth = len(offsets)
    for panel in range(0, width, WIDTH):
        count = min(WIDTH, width - panel)
        for k in range(depth):
            origin, target = start + offsets[k] + panel * step, packed_start + panel * depth + k * WIDTH
            if step == 1:
                store(packed, target, WIDTH, load(source, origin, count))
            else:
                store(packed, target, WIDTH, splat(0))
                for lane in range(count):
                    packed[np.uint64(target + lane)] = source[np.uint64(origin + lane * step)]
