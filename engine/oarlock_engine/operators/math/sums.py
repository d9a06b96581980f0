"""Sums that keep their accuracy however long they are.

A float32 running sum drifts, by 1.5% after two million terms. So short runs are added in float32, at its speed, and
their sums in float64.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, Array, DType, Shape
from oarlock_engine.ir.recording.lengths import example

RUN = 128
"""How many float32 terms may be added one after another."""

_TREE_RUN = 2**16
"""The same for neighbours in memory, which NumPy and CuPy add as a tree."""
_SHORTEST_TREE = 16

_VECTOR_DEPTH, _MATRIX_DEPTH = 2**10, 2**14
"""The same for BLAS, which works in blocks only if both factors are matrices."""

Axes = int | Sequence[int]


def accumulator(dtype: DType, terms: int) -> DType:
    """The dtype in which to add so many terms one after another."""
    return FLOAT64 if dtype == FLOAT32 and terms > RUN else dtype


def total(array: Array, axes: Axes, keepdims: bool = False) -> Array:
    """`array.sum(axes)`."""
    axes = _listed(axes, array.ndim)
    # A stand-in for an array has no memory, and records the sum as one.
    if not hasattr(array, "strides") or accumulator(array.dtype, _terms(array, axes)) == array.dtype:
        return array.sum(axis=axes, keepdims=keepdims)
    first, *rest = (
        runs.sum(axis=axes, keepdims=keepdims, dtype=FLOAT64 if _terms(runs, axes) > 1 else FLOAT32)
        for runs in _sums_of_runs(array, axes)
    )
    return sum(rest, first).astype(FLOAT32, copy=False)


def average(array: Array, axes: Axes, keepdims: bool = False) -> Array:
    """`array.mean(axes)`."""
    if not hasattr(array, "strides"):
        return array.mean(axis=axes, keepdims=keepdims)
    return total(array, axes, keepdims) / _terms(array, _listed(axes, array.ndim))


def running_total(xp: Any, array: Array, axis: int | None, dtype: DType) -> Array:
    """`xp.cumsum`."""
    terms = array.size if axis is None else array.shape[axis]
    return xp.cumsum(array, axis, accumulator(dtype, example(terms))).astype(dtype, copy=False)


def scattered(xp: Any, length: int, rows: Array, values: Array) -> Array:
    """A matrix of `length` rows, each the sum of the rows of `values` that `rows` sends to it."""
    count, width = values.shape
    dtype, slots = accumulator(values.dtype, count), rows
    # A table that is mostly untouched, such as a vocabulary's, is not worth holding in float64.
    is_compact = dtype != values.dtype and count < length
    if is_compact:
        # Whichever of a row's uses is written last lends it a slot. Unlike `unique`, this does not wait for a GPU.
        slot_of_row = xp.empty(length, np.int64)
        slot_of_row[rows] = xp.arange(count)
        slots = slot_of_row[rows]
    sums = xp.zeros((count if is_compact else length, width), dtype)
    # NumPy's `add.at` is fast only on flat arrays of one dtype.
    places = slots[:, None] * width + xp.arange(width)
    xp.add.at(sums.reshape(-1), places.reshape(-1), values.astype(dtype, copy=False).reshape(-1))
    if not is_compact:
        return sums.astype(values.dtype, copy=False)
    table = xp.zeros((length, width), values.dtype)
    table[rows] = sums.astype(values.dtype)[slots]
    return table


def product(left: Array, right: Array) -> Array:
    """`left @ right`, for matrices or stacks of them. cuBLAS splits a long sum by itself."""
    depth, run = left.shape[-1], _VECTOR_DEPTH if 1 in (left.shape[-2], right.shape[-1]) else _MATRIX_DEPTH
    if not isinstance(left, np.ndarray) or depth <= run or left.dtype != FLOAT32:
        return left @ right
    result = (left[..., :run] @ right[..., :run, :]).astype(FLOAT64)
    for start in range(run, depth, run):
        result += left[..., start : start + run] @ right[..., start : start + run, :]
    return result.astype(FLOAT32)


def _listed(axes: Axes, rank: int) -> Shape:
    return tuple(axis % rank for axis in ((axes,) if isinstance(axes, int) else axes))


def _terms(array: Array, axes: Sequence[int]) -> int:
    return math.prod(array.shape[axis] for axis in axes)


def _sums_of_runs(array: Array, axes: Shape) -> list[Array]:
    """Arrays of the same rank whose sums over `axes` add up to that of `array`."""
    innermost: list[int] = []
    for axis in sorted(axes, key=lambda axis: array.strides[axis]):
        length = _terms(array, innermost)
        if array.strides[axis] == length * FLOAT32.itemsize and length * array.shape[axis] <= _TREE_RUN:
            innermost.append(axis)
    if _terms(array, innermost) >= _SHORTEST_TREE:
        return [array.sum(axis=tuple(innermost), keepdims=True)]
    axis = max(axes, key=lambda axis: array.shape[axis])
    run = _TREE_RUN if array.strides[axis] == FLOAT32.itemsize else RUN
    (count, rest), before = divmod(array.shape[axis], run), (slice(None),) * axis
    sums = [array[(*before, slice(count * run, None))].sum(axis=axis, keepdims=True)] if rest else []
    if count:
        runs = array[(*before, slice(count * run))].reshape(*array.shape[:axis], count, run, *array.shape[axis + 1 :])
        sums.append(runs.sum(axis=axis + 1))
    return sums
