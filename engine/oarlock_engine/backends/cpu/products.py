"""The matrix product under every layer with weights. Its left side is never built: tables say where each element is.

    result[result_rows[i] + j] = sum over k of source[rows[i] + columns[k]] * right[k, j]

With pixels as rows and (tap, channel) as columns, that is a convolution. With the two swapped, it is the weight's
gradient. The right side and the result lie in panels of `WIDTH` columns: `right_panel` and `result_panel` are the steps
from one to the next, and are `WIDTH` for a plain matrix. The right side is read in whole panels.
"""

from oarlock_engine.backends.cpu.compiling import internal
from oarlock_engine.backends.cpu.lanes import WIDTH, Pointer, at
from oarlock_engine.backends.cpu.tiles import (
    LANEWISE_ROWS,
    MOST_PANELS,
    STRIP_ROWS,
    multiply_strip,
    multiply_strip_lanewise,
)
from oarlock_engine.ir.arrays import Array

RIGHT_FLOATS = (64 if MOST_PANELS > 1 else 32) * 1024
"""How much of the right side is used at a time: it should stay in the second-level cache."""
MOST_DEPTH = 512
MOST_PARTS = 256
"""How many parts of a long sum may be added to its float32 result before that moves to float64."""
_TILE_WIDTH = MOST_PANELS * WIDTH


@internal
def even_part(count: int, most: int) -> int:
    """The size of the fewest equal parts of `count` that are no larger than `most`."""
    return max(1, -(-count // max(1, -(-count // most))))


@internal
def block_width(depth: int) -> int:
    return max(1, RIGHT_FLOATS // (depth * _TILE_WIDTH)) * _TILE_WIDTH


@internal
def multiply(
    source: Pointer, rows: Array, columns: Array,
    right: Pointer, right_step: int, right_panel: int, width: int, bias: Array,
    result: Pointer, result_rows: Array, result_panel: int, accumulate: bool,
) -> None:  # fmt: skip
    """An empty `bias` is none."""
    depth = even_part(len(columns), MOST_DEPTH)
    block = block_width(depth)
    for start in range(0, width, block):
        for k in range(0, max(len(columns), 1), depth):
            for row in range(0, len(rows), STRIP_ROWS):
                for column in range(start, min(start + block, width), _TILE_WIDTH):
                    panel = column // WIDTH
                    multiply_strip(
                        source, at(rows, row), min(STRIP_ROWS, len(rows) - row),
                        at(columns, k), min(depth, len(columns) - k),
                        at(right, panel * right_panel + k * right_step), right_step, right_panel,
                        min(_TILE_WIDTH, width - column), at(bias, column), len(bias) > 0 and k == 0,
                        at(result, panel * result_panel), at(result_rows, row), result_panel, accumulate or k > 0,
                    )  # fmt: skip


@internal
def multiply_lanewise(
    source: Pointer, rows: Array, columns: Array,
    right: Pointer, right_step: int, right_panel: int, width: int, bias: Array,
    result: Pointer, result_rows: Array, result_panel: int, accumulate: bool,
) -> None:  # fmt: skip
    """As `multiply`, but column j reads `source[rows[i] + columns[k] + j]`, in whole panels: a depthwise layer."""
    for row in range(0, len(rows), LANEWISE_ROWS):
        for column in range(0, width, WIDTH):
            panel = column // WIDTH
            multiply_strip_lanewise(
                at(source, column), at(rows, row), min(LANEWISE_ROWS, len(rows) - row), at(columns, 0), len(columns),
                at(right, panel * right_panel), right_step, right_panel,
                min(WIDTH, width - column), at(bias, column), len(bias) > 0,
                at(result, panel * result_panel), at(result_rows, row), result_panel, accumulate,
            )  # fmt: skip
