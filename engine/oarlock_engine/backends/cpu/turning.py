"""Copies that change which axis is the innermost, a square at a time. NumPy's fetch a cache line for each element."""

import functools

import numpy as np
from numpy.lib.stride_tricks import as_strided

from oarlock_engine.backends.cpu.compiling import compiled, spans, together
from oarlock_engine.backends.cpu.lanes import WIDTH, at, load, patch, store
from oarlock_engine.backends.cpu.panels import turn
from oarlock_engine.backends.kernel import Work
from oarlock_engine.ir.arrays import Array

_BLOCK = 32


@compiled
def _turn_planes(
    target: Array, source: Array, starts: Array, rows: int, columns: int, target_step: int, source_step: int,
    share: tuple[int, int],
) -> None:  # fmt: skip
    """From each pair of `starts` on, `target[row * target_step + column] = source[column * source_step + row]`."""
    square, across = patch(), -(-columns // _BLOCK)
    blocks = -(-rows // _BLOCK) * across
    for block in range(share[0], share[1]):
        plane, top, left = block // blocks, block % blocks // across * _BLOCK, block % across * _BLOCK
        for row in range(top, min(top + _BLOCK, rows), WIDTH):
            for column in range(left, min(left + _BLOCK, columns), WIDTH):
                corner = at(source, starts[plane, 1] + column * source_step + row)
                turn(corner, source_step, columns - column, rows - row, square)
                for line in range(min(WIDTH, rows - row)):
                    place = starts[plane, 0] + (row + line) * target_step + column
                    store(target, place, columns - column, load(square, line * WIDTH, WIDTH))


def turned_copy(target: Array, source: Array) -> Work | None:
    """For float32. None if the copy is of another kind, or has no whole square."""
    if target.shape != source.shape or not source.flags.aligned or np.may_share_memory(target, source):
        return None
    *outer, (columns, inner_step, source_step) = _joined_axes(target, source)
    turned = next((axis for axis in outer if axis[2] == 1), None)
    if inner_step != 1 or source_step <= 1 or turned is None or min(turned[0], columns) < WIDTH:
        return None
    outer.remove(turned)
    (rows, target_step, _), starts = turned, np.zeros((1, 2), np.int64)
    for length, *steps in outer:
        starts = (starts[:, None] + np.outer(np.arange(length), steps)).reshape(-1, 2)
    # The loop needs only where each begins.
    firsts = [as_strided(array, (1,), (array.itemsize,)) for array in (target, source)]
    shares = spans(len(starts) * -(-rows // _BLOCK) * -(-columns // _BLOCK), target.size)
    settings = starts, rows, columns, target_step, source_step
    return together([functools.partial(_turn_planes, *firsts, *settings, share) for share in shares])


def _joined_axes(target: Array, source: Array) -> list[tuple[int, int, int]]:
    """Each one's length and its steps in both, in the target's order. Those that follow on in both are one."""
    steps = ([stride // array.itemsize for stride in array.strides] for array in (target, source))
    joined = [(1, 0, 0)]
    for length, step, other in sorted(zip(target.shape, *steps), key=lambda axis: -axis[1]):
        if joined[-1][1:] == (length * step, length * other):
            joined[-1] = (joined[-1][0] * length, step, other)
        elif length > 1:
            joined.append((length, step, other))
    return joined
