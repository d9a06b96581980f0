"""NumPy's functions that make and rearrange arrays, as nodes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from oarlock_engine.ir.arrays import FLOAT64, INT64
from oarlock_engine.ir.recording.arithmetic import common_dtype
from oarlock_engine.ir.recording.lengths import Length, same
from oarlock_engine.ir.recording.values import Value, node, nodes, recorded, xp


def _as_shape(shape: Any) -> tuple[Any, ...]:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


def _is_same(one: Sequence[Any], other: Sequence[Any]) -> bool:
    return len(one) == len(other) and all(map(same, one, other))


@recorded()
def _reshape(value: Value, shape: Any) -> Value:
    shape = _as_shape(shape)
    known = math.prod(length for length in shape if length != -1)
    shape = tuple(value.size // known if length == -1 else length for length in shape)
    if _is_same(shape, value.shape):
        return value.copy()
    if 0 in shape:
        return node("Reshape", [value, shape], shape, allowzero=1)
    # Most reshapes then need no arithmetic on lengths.
    is_kept = [
        isinstance(new, Length) and same(new, old)
        for new, old in zip(shape, itertools.chain(value.shape, itertools.repeat(0)))
    ]
    written = [0 if kept else length for length, kept in zip(shape, is_kept)]
    if free := [axis for axis, length in enumerate(written) if isinstance(length, Length)]:
        written[free[-1]] = -1
    return node("Reshape", [value, written], shape)


@recorded()
def _ravel(value: Value) -> Value:
    return value.reshape(-1)


@recorded("asarray", "ascontiguousarray")
def _asarray(value: Any, dtype: Any = None) -> Value:
    return Value.of(value, dtype)


@recorded()
def _transpose(value: Value, axes: Sequence[int] | None = None) -> Value:
    order = [axis % value.ndim for axis in axes or reversed(range(value.ndim))]
    if order == sorted(order):
        return value.copy()
    return node("Transpose", [value], [value.shape[axis] for axis in order], perm=order)


@recorded()
def _swapaxes(value: Value, first: int, second: int) -> Value:
    order = list(range(value.ndim))
    order[first], order[second] = order[second], order[first]
    return value.transpose(order)


@recorded()
def _moveaxis(value: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(value.ndim) if axis != source % value.ndim]
    order.insert(destination % value.ndim, source % value.ndim)
    return value.transpose(order)


@recorded()
def _expand_dims(value: Value, axis: int) -> Value:
    axis %= value.ndim + 1
    return node("Unsqueeze", [value, [axis]], (*value.shape[:axis], 1, *value.shape[axis:]))


@recorded()
def _broadcast_to(given: Any, shape: Any) -> Value:
    value, shape = Value.of(given), _as_shape(shape)
    return value.copy() if _is_same(value.shape, shape) else node("Expand", [value, shape], shape)


@recorded()
def _full(shape: Any, fill: Any, dtype: Any = None) -> Value:
    return _broadcast_to(Value.of(fill, dtype), shape)


@recorded("zeros", "empty")
def _zeros(shape: Any, dtype: Any = FLOAT64) -> Value:
    return _full(shape, 0, dtype)


@recorded()
def _ones(shape: Any, dtype: Any = FLOAT64) -> Value:
    return _full(shape, 1, dtype)


@recorded()
def _full_like(value: Value, fill: Any, dtype: Any = None) -> Value:
    return xp.full(value.shape, fill, dtype or value.dtype)


@recorded("zeros_like", "empty_like")
def _zeros_like(value: Value, dtype: Any = None) -> Value:
    return _full_like(value, 0, dtype)


@recorded()
def _ones_like(value: Value, dtype: Any = None) -> Value:
    return _full_like(value, 1, dtype)


@recorded()
def _arange(count: Length, dtype: Any = INT64) -> Value:
    return Value.of(node("Range", [Value.of(each, INT64) for each in (0, count, 1)], [count]), dtype)


@recorded()
def _concatenate(parts: Sequence[Any], axis: int = 0) -> Value:
    first, *others = values = [Value.of(part, common_dtype(parts)) for part in parts]
    shape = list(first.shape)
    shape[axis] = sum(value.shape[axis] for value in values)
    return node("Concat", values, shape, axis=axis % first.ndim) if others else first.copy()


@recorded()
def _stack(parts: Sequence[Any], axis: int = 0) -> Value:
    return xp.concatenate([xp.expand_dims(Value.of(part), axis) for part in parts], axis)


@recorded()
def _split(value: Value, count: int, axis: int = 0) -> list[Value]:
    shape = list(value.shape)
    shape[axis] //= count
    return [Value(name, shape, value.dtype) for name in nodes("Split", [value], count, axis=axis, num_outputs=count)]


@recorded()
def _flip(value: Value, axis: Any) -> Value:
    axes = [each % value.ndim for each in _as_shape(axis)]
    return value[tuple(slice(None, None, -1 if at in axes else None) for at in range(value.ndim))]


@recorded()
def _tile(value: Value, counts: Sequence[Any]) -> Value:
    value = value.reshape((1,) * (len(counts) - value.ndim) + value.shape)
    counts = [1] * (value.ndim - len(counts)) + list(counts)
    return node("Tile", [value, counts], [length * count for length, count in zip(value.shape, counts)])


@recorded()
def _repeat(value: Value, count: Any, axis: int) -> Value:
    before, after = value.shape[: axis % value.ndim + 1], value.shape[axis % value.ndim + 1 :]
    spread = xp.broadcast_to(xp.expand_dims(value, len(before)), (*before, count, *after))
    return spread.reshape(*before[:-1], before[-1] * count, *after)


@recorded()
def _pad(value: Value, widths: Sequence[tuple[Any, Any]], mode: str = "constant", constant_values: float = 0) -> Value:
    before, after = zip(*widths)
    shape = [length + first + last for length, first, last in zip(value.shape, before, after)]
    return node("Pad", [value, before + after, Value.of(constant_values, value.dtype)], shape, mode=mode)
