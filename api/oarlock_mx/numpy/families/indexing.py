"""`a[key]` in a graph. Arrays index themselves, since they can give views and read masks."""

import itertools
import math
import operator
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import INT64
from oarlock_mx.numpy._dtypes import BOOL
from oarlock_mx.numpy._function import function
from oarlock_mx.numpy._primitives import Outline, cast, constant, primitive, reshaped
from oarlock_mx.numpy.families.shapes import broadcast_arrays

_WHOLE = slice(None)


@function("_getitem")
def getitem(a: Any, key: Any) -> Any:
    given = [_item(each) for each in (key if isinstance(key, tuple) else (key,))]
    # NumPy checks the key and works out the shape, on an array that has no bytes.
    stand_ins = tuple(np.broadcast_to(0, each.shape) if isinstance(each, Outline) else each for each in given)
    shape = np.empty(a.shape, np.dtype([]))[stand_ins].shape
    if not math.prod(shape):
        return reshaped(_sliced(reshaped(a, (a.size,)), [slice(0, 0)]), shape)
    items = _one_for_each_axis(given, a.ndim)
    window = _sliced(a, [_as_slice(item) for item in items])
    axes = [axis for axis, item in enumerate(items) if not isinstance(item, slice | int)]
    if not axes:
        return reshaped(window, shape)
    indices = broadcast_arrays(*(_positions(items[axis]) for axis in axes))
    rest = [axis for axis in range(a.ndim) if axis not in axes]
    rows = primitive("stack", *(reshaped(each, (each.size,)) for each in indices), axis=0)
    gathered = primitive("gather_nd", _transposed(window, [*axes, *rest]), rows)
    # The indices' axes take the place of those that they index, unless something lies between these.
    runs = [is_index for is_index, _ in itertools.groupby(map(_is_index, given))]
    first = next(axis for axis, item in enumerate(items) if not isinstance(item, slice)) if sum(runs) == 1 else 0
    return reshaped(_transposed(gathered, [*range(1, first + 1), 0, *range(first + 1, gathered.ndim)]), shape)


@function("_rows_for_mask")
def rows_for_mask(a: Any, mask: Any) -> Any:
    """`a`, with the axes that `mask` covers merged."""
    if a.shape[: mask.ndim] != mask.shape:
        raise IndexError(f"A mask of shape {mask.shape} does not fit an array of shape {a.shape}.")
    return reshaped(a, (mask.size, *a.shape[mask.ndim :]))


def _item(item: Any) -> Any:
    if isinstance(item, Outline) and item.dtype == BOOL:
        raise IndexError("In a graph, a mask must be the whole index, and be made there, as in x[mask != 0].")
    if item is None or item is ... or isinstance(item, slice | Outline):
        return item
    values = np.asarray(item)
    if values.dtype == BOOL:
        return values
    return values.astype(INT64) if values.ndim else operator.index(item)


def _is_index(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice))


def _one_for_each_axis(given: list[Any], rank: int) -> list[Any]:
    items: list[Any] = []
    for item in given:
        if isinstance(item, np.ndarray) and item.dtype == BOOL:
            items += item.nonzero() if item.ndim else ()
        elif item is not None:
            items.append(item)
    at = next((at for at, item in enumerate(items) if item is ...), len(items))
    before, after = items[:at], items[at + 1 :]
    return [*before, *[_WHOLE] * (rank - len(before) - len(after)), *after]


def _as_slice(item: Any) -> slice:
    if isinstance(item, int):
        return slice(item, item + 1 or None)
    return item if isinstance(item, slice) else _WHOLE


def _sliced(a: Any, window: list[slice]) -> Any:
    if all(part == _WHOLE for part in window):
        return a
    begin, end, step = zip(*((part.start, part.stop, part.step) for part in window))
    return primitive("slice", a, begin=begin, end=end, step=step)


def _transposed(a: Any, order: list[int]) -> Any:
    return a if order == sorted(order) else primitive("transpose", a, axes=tuple(order))


def _positions(item: Any) -> Any:
    return cast(item, INT64) if isinstance(item, Outline) else constant(item, INT64)
