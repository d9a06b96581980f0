"""Moving matrices and weights into, and out of, the panels that products read: (columns / WIDTH, depth, WIDTH)."""

from oarlock_engine.backends.cpu.compiling import internal
from oarlock_engine.backends.cpu.lanes import WIDTH, Pointer, at, load, patch, prefetch, splat, store, whole_lanes
from oarlock_engine.backends.cpu.tiles import transpose
from oarlock_engine.ir.arrays import Array

FLOATS_AHEAD = 1024
"""How far to fetch ahead of a copy, to cover the latency of memory."""


def panel_floats(depth: int) -> int:
    """From one panel to the next. An odd number of vectors, so that panels do not share their cache sets."""
    return (whole_lanes(depth) + 1) * WIDTH


def pitch_of(channels: int) -> int:
    """From one pixel of a copy to the next. At a power of two apart, they would all share a few cache sets."""
    return channels + WIDTH * (channels % (4 * WIDTH) == 0)


@internal
def pack_rows(source: Pointer, step: int, depth: int, width: int, packed: Pointer, panel: int) -> None:
    """`right[k, j] = source[k * step + j]`, with zeros past its edge."""
    ahead = step * (1 + FLOATS_AHEAD // width)
    for k in range(depth):
        target = k * WIDTH
        for column in range(0, width, WIDTH):
            prefetch(source, k * step + column + ahead)
            store(packed, target, WIDTH, load(source, k * step + column, width - column))
            target += panel


@internal
def turn(source: Pointer, step: int, rows: int, columns: int, target: Pointer) -> None:
    """Transpose up to a square of `WIDTH` into a whole one, filled with zeros."""
    if rows < WIDTH or columns < WIDTH:
        for row in range(WIDTH):
            store(target, row * WIDTH, WIDTH, load(source, row * step, columns) if row < rows else splat(0))
        source, step = target, WIDTH
    else:
        for row in range(WIDTH):
            prefetch(source, row * step + FLOATS_AHEAD // WIDTH)
    transpose(source, step, target)


@internal
def pack_columns(source: Pointer, step: int, depth: int, width: int, packed: Pointer, panel: int) -> None:
    """`right[k, j] = source[j * step + k]`, with zeros past its edge."""
    for column in range(0, width, WIDTH):
        for k in range(0, depth, WIDTH):
            target = at(packed, column // WIDTH * panel + k * WIDTH)
            turn(at(source, column * step + k), step, width - column, depth - k, target)


@internal
def pack_weights(weight: Pointer, step: int, width: int, places: Array, run_step: int, packed: Pointer) -> None:
    """One panel: `packed[places[run, k] + j] = weight[run * run_step + k + j * step]`."""
    square, (runs, length) = patch(), places.shape
    for run in range(runs):
        if step == 1 and length == 1:
            store(packed, places[run, 0], WIDTH, load(weight, run * run_step, width))
            continue
        for first in range(0, length, WIDTH):
            turn(at(weight, run * run_step + first), step, width, length - first, square)
            for k in range(min(WIDTH, length - first)):
                store(packed, places[run, first + k], WIDTH, load(square, k * WIDTH, WIDTH))


@internal
def unpack_weights(packed: Pointer, places: Array, width: int, weight: Pointer, accumulate: bool) -> None:
    """One panel: `weight[j, k] = packed[places[k] + j]`."""
    square, length = patch(), len(places)
    for first in range(0, length, WIDTH):
        count = min(WIDTH, length - first)
        for k in range(count):
            store(square, k * WIDTH, WIDTH, load(packed, places[first + k], WIDTH))
        transpose(square, WIDTH, square)
        for row in range(min(WIDTH, width)):
            values, target = load(square, row * WIDTH, WIDTH), row * length + first
            store(weight, target, count, values + load(weight, target, count) if accumulate else values)


@internal
def add_to_first(parts: Array, start: int, floats: int) -> None:
    """Add some of each thread's row of sums to the first thread's."""
    for part in range(1, len(parts)):
        other = at(parts, part * parts.shape[1])
        for place in range(start, start + floats, WIDTH):
            store(parts, place, WIDTH, load(parts, place, WIDTH) + load(other, place, WIDTH))
