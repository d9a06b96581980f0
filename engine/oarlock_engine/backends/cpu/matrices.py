"""Products of plain matrices, for FullyConnected and pointwise convolution."""

import functools
from typing import Any

import numpy as np

from oarlock_engine.backends.cpu import tiles
from oarlock_engine.backends.cpu.bfloat16 import pair_columns, pair_rows
from oarlock_engine.backends.cpu.compiling import PRODUCTS_PER_ELEMENT, compiled, shares, spans, together
from oarlock_engine.backends.cpu.lanes import WIDTH, at, whole_lanes
from oarlock_engine.backends.cpu.panels import pack_columns, pack_rows, panel_floats
from oarlock_engine.backends.cpu.products import MOST_DEPTH, MOST_PARTS, RIGHT_FLOATS, multiply
from oarlock_engine.backends.cpu.tiles import MOST_PANELS
from oarlock_engine.backends.kernel import Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Shape, Spec

NO_BIAS = np.empty(0, FLOAT32)
_ROWS_AT_A_TIME = 96
_TURNED_DEPTH = 256
"""A left side that is stored turned gives a cache line for each k, and those should stay in the first-level cache."""


@compiled
def _multiply_part(
    left: Array, right: Array, bias: Array, result: Array, packed_left: Array, packed: Array,
    rows: Array, columns: Array, result_rows: Array, bounds: tuple[int, int, int, int],
    block: int, panel: int, left_turned: bool, right_turned: bool, accumulate: bool,
) -> None:  # fmt: skip
    """The rows and columns of the result that lie within `bounds`."""
    top, bottom, first, last = bounds
    left_step, right_step, lanes = left.shape[1], right.shape[1], np.int64(WIDTH)
    whole_depth = len(left) if left_turned else left_step
    for start in range(first, last, block):
        width, span = min(block, last - start), MOST_PARTS * len(columns)
        carried = np.zeros((bottom - top if whole_depth > span else 0, width))
        for k in range(0, whole_depth, len(columns)):
            depth = min(len(columns), whole_depth - k)
            if k > 0 and k % span == 0:
                for row in range(len(carried)):
                    for column in range(width):
                        carried[row, column] += result[top + row, start + column]
                        result[top + row, start + column] = 0
            if right_turned:
                pack_columns(at(right, start * right_step + k), right_step, depth, width, at(packed, 0), panel)
            else:
                pack_rows(at(right, k * right_step + start), right_step, depth, width, at(packed, 0), panel)
            for row in range(top, bottom, len(rows)):
                height, source = min(len(rows), bottom - row), at(left, row * left_step + k)
                if left_turned:
                    source = at(packed_left, 0)
                    pack_rows(at(left, k * left_step + row), left_step, depth, height, source, panel)
                multiply(
                    source, rows[:height], columns[:depth], at(packed, 0), lanes, panel, width,
                    bias[start:] if k == 0 else bias[:0],
                    at(result, row * result.shape[1] + start), result_rows, lanes, accumulate or k > 0,
                )  # fmt: skip
        for row in range(len(carried)):
            for column in range(width):
                result[top + row, start + column] += carried[row, column]


class MatrixProduct:
    """(height, depth) times (depth, width). A side that is `turned` is stored as its transpose.

    If it `rounds`, and the CPU gains by it, both sides are first copied as pairs of bfloat16.
    """

    def __init__(
        self, height: int, depth: int, width: int, left_turned: bool, right_turned: bool, rounds: bool = False
    ) -> None:
        self._pairing: list[tuple[Any, Shape]] = []
        if rounds and tiles.PAIRS_PAY:
            depth = -(-depth // 2)
            sides = (left_turned, height), (not right_turned, width)
            self._pairing = [(pair_rows, (depth, n)) if down else (pair_columns, (n, depth)) for down, n in sides]
        steps = -(-depth // (_TURNED_DEPTH if left_turned else MOST_DEPTH))
        part, tile = min(depth, whole_lanes(-(-depth // steps))), MOST_PANELS * WIDTH
        block, panel = max(1, RIGHT_FLOATS // (part * tile)) * tile, panel_floats(part)
        rows, columns = np.arange(min(height, _ROWS_AT_A_TIME)), np.arange(part)
        left = (rows // WIDTH * panel + rows % WIDTH, columns * WIDTH) if left_turned else (rows * depth, columns)
        self._tables = (*left, rows * width)
        self._settings = (block, panel, left_turned, right_turned)

        # Threads split the longer side, since each reads all of the other operand.
        elements = height * depth * width // PRODUCTS_PER_ELEMENT + depth * (height + width)
        if height > width:
            parts = shares(-(-height // WIDTH), elements)
            self._bounds = [(p.start * WIDTH, min(p.stop * WIDTH, height), 0, width) for p in parts]
        else:
            parts = shares(-(-width // tile), elements)
            self._bounds = [(0, height, p.start * tile, min(p.stop * tile, width)) for p in parts]
        widths = (len(rows) * left_turned, min(block, width))
        self.scratch = [Spec((len(parts), -(-each // WIDTH) * panel), FLOAT32) for each in widths]
        self.scratch += [Spec(shape, FLOAT32) for _, shape in self._pairing]

    def bind(self, left: Array, right: Array, bias: Array, result: Array, scratch: list[Array], adds: bool) -> Work:
        works = []
        if self._pairing:
            *scratch, left_pairs, right_pairs = (array.view(np.uint32) for array in scratch)
            for (loop, _), side, pairs in zip(self._pairing, (left, right), (left_pairs, right_pairs)):
                works.append(together([functools.partial(loop, side, pairs, s) for s in spans(len(pairs), side.size)]))
            left, right = left_pairs, right_pairs
        product = together([
            functools.partial(
                _multiply_part, left, right, bias, result, *own, *self._tables, bounds, *self._settings, adds
            )
            for bounds, *own in zip(self._bounds, *scratch)
        ])  # fmt: skip
        return in_turn(*works, product) if works else product
