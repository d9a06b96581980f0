"""NumPy's ways of choosing and placing elements, as nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import INT64
from oarlock_engine.ir.recording.arithmetic import BOOL, broadcast_shape, computable
from oarlock_engine.ir.recording.lengths import Length, comparing, example, same, smaller
from oarlock_engine.ir.recording.values import UnrecordableError, Value, node, nodes, recorded, xp

_FURTHEST = 2**62


def _expanded(key: Any, rank: int) -> list[Any]:
    """With an item for every axis, and None for each new one."""
    items = list(key) if isinstance(key, tuple) else [key]
    rest = [slice(None)] * (rank - sum(item is not None and item is not ... for item in items))
    at = next((at for at, item in enumerate(items) if item is ...), len(items))
    return items[:at] + rest + items[at + 1 :]


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is None and item.stop is None and item.step in (None, 1)


def _bounds(part: slice, length: Any) -> tuple[Any, Any]:
    """Where a slice starts and stops, as `slice.indices` says."""
    is_reversed, given = (part.step or 1) < 0, (part.start, part.stop)
    expected = slice(example(part.start), example(part.stop), part.step).indices(example(length))[:2]
    if not any(isinstance(each, Length) for each in (*given, length)):
        return expected
    found = [length - 1, -1] if is_reversed else [0, length]
    with comparing(strictly=False):
        for side, bound in enumerate(given):
            if bound is not None:
                found[side] = bound + length if bound < 0 else bound
    if not is_reversed and not isinstance(part.stop, Length | None) and part.stop > 1:
        found[1] = smaller(part.stop, length)
    if tuple(map(example, found)) != expected:
        next(each for each in (length, *given) if isinstance(each, Length)).require()
    return found[0], found[1]


def _sliced(value: Value, parts: Sequence[slice]) -> Value:
    shape, columns = list(value.shape), []
    for axis, part in enumerate(parts):
        (start, stop), step = _bounds(part, shape[axis]), part.step or 1
        if step == 1 and same(start, 0) and same(stop, shape[axis]):
            continue
        count = (stop - start + step - (1 if step > 0 else -1)) // step
        shape[axis] = count if example(count) > 0 else 0
        # ONNX counts from the end, and stays within the axis, as Python does.
        first = (0 if step > 0 else -1) if part.start is None else part.start
        columns.append((first, _FURTHEST * (1 if step > 0 else -1) if part.stop is None else part.stop, axis, step))
    return node("Slice", [value, *zip(*columns)], shape) if columns else value.copy()


@recorded()
def _getitem(value: Value, key: Any) -> Value:
    items = _expanded(key, value.ndim)
    if arrays := [item for item in items if isinstance(item, Value | np.ndarray | list)]:
        return _gathered(value, items, [Value.of(array) for array in arrays])
    items, given = [item for item in items if item is not None], items
    value = _sliced(value, [item if isinstance(item, slice) else slice(None) for item in items])
    for axis in reversed(range(len(items))):
        value = value if isinstance(items[axis], slice) else xp.take(value, items[axis], axis)
    for axis, item in enumerate(item for item in given if item is None or isinstance(item, slice)):
        value = value if item is not None else xp.expand_dims(value, axis)
    return value


def _gathered(value: Value, items: list[Any], arrays: list[Value]) -> Value:
    whole = [_is_whole(item) for item in items]
    if any(array.dtype == BOOL for array in arrays) or whole.count(False) != len(arrays):
        raise UnrecordableError("it indexes with a mask, or with arrays and slices at once")
    if len(arrays) == 1:
        return xp.take(value, arrays[0], whole.index(False))
    if any(whole[: len(arrays)]):
        raise UnrecordableError("it indexes inner axes with several arrays")
    shape = broadcast_shape(*(array.shape for array in arrays))
    places = xp.stack([xp.broadcast_to(Value.of(array, INT64), shape) for array in arrays], -1)
    return node("GatherND", [value, places], shape + value.shape[len(arrays) :])


@recorded()
def _assigned(value: Value, key: Any, given: Any) -> Value:
    """The value after `value[key] = given`."""
    items, new = _expanded(key, value.ndim), Value.of(given, value.dtype)
    axis, *others = [axis for axis, item in enumerate(items) if not _is_whole(item)] or [0]
    part = slice(items[axis], items[axis] + 1 or None) if isinstance(items[axis], int) else items[axis]
    if others or not isinstance(part, slice) or part.step not in (None, 1):
        places = xp.arange(value.size).reshape(value.shape)[key]
        flat = [value.ravel(), places.ravel(), xp.broadcast_to(new, places.shape).ravel()]
        return node("ScatterElements", flat, [value.size]).reshape(value.shape)
    (start, stop), before = _bounds(part, value.shape[axis]), items[:axis]
    middle = xp.broadcast_to(new, value[key].shape).reshape(value[(*before, part)].shape)
    head = [] if same(start, 0) else [value[(*before, slice(start))]]
    tail = [] if same(stop, value.shape[axis]) else [value[(*before, slice(stop, None))]]
    return xp.concatenate([*head, middle, *tail], axis)


@recorded()
def _take(value: Value, indices: Any, axis: int) -> Value:
    indices, axis = Value.of(indices, INT64), axis % value.ndim
    return node("Gather", [value, indices], value.shape[:axis] + indices.shape + value.shape[axis + 1 :], axis=axis)


@recorded()
def _take_along_axis(value: Value, indices: Value, axis: int) -> Value:
    axis %= value.ndim
    shape = [*value.shape[:axis], indices.shape[axis], *value.shape[axis + 1 :]]
    return node("GatherElements", [value, xp.broadcast_to(Value.of(indices, INT64), shape)], shape, axis=axis)


@recorded()
def _put_along_axis(value: Value, indices: Value, given: Any, axis: int) -> None:
    new = xp.broadcast_to(Value.of(given, value.dtype), indices.shape)
    value[...] = node("ScatterElements", [value, Value.of(indices, INT64), new], value.shape, axis=axis)


def ranked(value: Value, count: Any, axis: int, is_ascending: bool) -> tuple[Value, Value]:
    """The first `count` values along an axis, and where they were. Equal ones stay in their order."""
    shape, wide = list(value.shape), Value.of(value, computable(value.dtype))
    shape[axis] = count
    values, places = nodes("TopK", [wide, [count]], 2, axis=axis, largest=int(not is_ascending))
    return Value.of(Value(values, shape, wide.dtype), value.dtype), Value(places, shape, INT64)


@recorded()
def _argsort(value: Value, axis: int = -1, kind: str = "stable") -> Value:
    return ranked(value, value.shape[axis], axis, is_ascending=True)[1]
