"""Functions that add slices along an axis, or take some away."""

import operator
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import INT64
from oarlock_engine.support.errors import refusal
from oarlock_mx.numpy._function import Arguments, arrays_in, as_array, function, plain_function
from oarlock_mx.numpy._methods import FUNCTIONS
from oarlock_mx.numpy._primitives import constant, counting, primitive
from oarlock_mx.numpy.families.joining import joined
from oarlock_mx.numpy.families.shapes import (
    cut,
    flat,
    flat_unless,
    moveaxis,
    places_passed,
    stretched,
    with_length,
    with_rank,
)

_STATISTICS = {"minimum": "min", "maximum": "max", "mean": "mean"}


def _on_device(places: range) -> Any:
    return counting(len(places)) * places.step + places.start


@function()
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    arr, axis = flat_unless(arr, axis)
    length, values = arr.shape[axis], with_rank(as_array(values, arr.dtype), arr.ndim)
    if isinstance(obj, slice):
        obj = _on_device(range(length)[obj])
    elif not arrays_in(obj):
        obj = np.asarray(obj)
        if ((obj < -length) | (obj > length)).any():
            raise ValueError(f"index {obj} is out of range for an axis of length {length}.")
    is_one = obj.size == 1 if hasattr(obj, "size") else len(obj) == 1
    if is_one and not obj.ndim:
        values = moveaxis(values, 0, axis)
    while values.ndim > arr.ndim and len(values) == 1:
        values = values.reshape(values.shape[1:])
    values = stretched(values, with_length(arr.shape, axis, values.shape[axis] if is_one else len(obj)))
    if is_one and isinstance(obj, np.ndarray):
        at = operator.index(obj.item())
        return joined([cut(arr, axis, None, at), values, cut(arr, axis, at, None)], axis)
    places = stretched(flat(as_array(obj, INT64)), (values.shape[axis],))
    # The sort is stable, so a new slice stays before the old one whose place it names.
    keys = joined([places + (places < 0) * length, counting(length)], 0)
    return primitive("take", joined([values, arr], axis), primitive("argsort", keys, dtype=INT64), axis=axis)


@plain_function()
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    return (_delete_listed if arrays_in(obj) else _delete)(arr, obj, axis)


@function()
def _delete(arr: Any, obj: Any, axis: int | None) -> Any:
    arr, axis = flat_unless(arr, axis)
    length = arr.shape[axis]
    if isinstance(obj, slice):
        places = range(length)[obj]
        gone = _on_device(places if places.step > 0 else places[::-1])
    else:
        listed = np.asarray(obj)
        listed = np.flatnonzero(listed) if listed.dtype == np.bool_ and listed.shape == (length,) else listed
        if listed.size and (listed.dtype.kind not in "iu" or listed.min() < -length or listed.max() >= length):
            raise ValueError(f"{obj} does not name slices of an axis of length {length}.")
        gone = constant(np.unique(listed.astype(INT64) % max(length, 1)), INT64)
    left = length - len(gone)
    return primitive("take", arr, counting(left) + places_passed(gone - counting(len(gone)), left), axis=axis)


def _rank_left(arguments: Arguments) -> list[int]:
    return [1 if arguments["axis"] is None else arguments["arr"].ndim]


@function(ranks=_rank_left)
def _delete_listed(arr: Any, obj: Any, axis: int | None) -> Any:
    """MXNet takes no notice of an index in an array that is negative or too large."""
    arr, axis = flat_unless(arr, axis)
    if (listed := np.asarray(obj)).dtype != np.bool_:
        listed = listed[(listed >= 0) & (listed < arr.shape[axis])].astype(INT64)
    return _delete(arr, listed, axis)


@function()
def pad(
    x: Any,
    pad_width: Any = None,
    mode: str = "constant",
    constant_values: Any = 0,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric", *_STATISTICS):
        raise NotImplementedError(refusal(f"pad with mode={mode!r}"))
    if stat_length is not None or reflect_type != "even":
        raise NotImplementedError(refusal("pad with stat_length or reflect_type"))
    widths, fills = (np.broadcast_to(each, (x.ndim, 2)) for each in (pad_width, constant_values))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must hold integers of 0 or more, not {pad_width}.")
    if mode == "constant" and len(np.unique(fills)) == 1:
        flattened = tuple(widths.ravel().tolist())
        return primitive("Pad", x, mode=mode, pad_width=flattened, constant_value=fills.item(0))
    for axis, (before, after) in enumerate(widths.tolist()):
        if before or after:
            x = _padded(x, axis, before, after, mode, fills[axis])
    return x


def _padded(x: Any, axis: int, before: int, after: int, mode: str, fills: Any) -> Any:
    if mode == "constant":
        sides = [constant(each, x.dtype) for each in fills]
    elif not (length := x.shape[axis]):
        raise ValueError(f"axis {axis} is empty, so only a constant can pad it.")
    elif mode in _STATISTICS:
        found = FUNCTIONS[_STATISTICS[mode]](x, axis, keepdims=True)
        sides = [as_array(found if found.dtype == x.dtype else found.round(), x.dtype)] * 2
    else:
        places = counting(length + after, -before)
        if mode in ("reflect", "symmetric"):
            repeated = int(mode == "symmetric")
            period = max(2 * (length - 1 + repeated), 1)
            places = FUNCTIONS["minimum"](places % period, period - repeated - places % period)
        return primitive("take", x, places, axis=axis, mode="wrap" if mode == "wrap" else "clip")
    first, last = (stretched(side, with_length(x.shape, axis, n)) for side, n in zip(sides, (before, after)))
    return joined([first, x, last], axis)
