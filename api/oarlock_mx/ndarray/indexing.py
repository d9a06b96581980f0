"""Turning an NDArray's index into one that NumPy and CuPy read alike, and the gradients of indexing."""

import math
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Shape, Spec, widened
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.operators.math.sums import accumulator, total
from oarlock_engine.runtime.eager import Backward
from oarlock_mx.base import MXNetError

_ADVICE = "Use astype('bool') for a mask, or asnumpy() for rows."


def device_index(key: Any, shape: Shape, device: Device, writes: bool = False) -> tuple[Any, ...]:
    """`key` as a tuple. Its arrays, of any dtype, are bounds-checked on the host, since CuPy would wrap them."""
    given = key if isinstance(key, tuple) else (key,)
    items = [_host_item(item) for item in given]
    for at, item in enumerate(given):
        if (
            hasattr(item, "_is_truth")
            and not _is_mask(items[at])
            and _means_mask(items, at, item._is_truth, shape, writes)
        ):
            items[at] = items[at] != 0
    spans = [_span(item) for item in items]
    axis = 0
    for item, span in zip(items, spans):
        if item is Ellipsis:
            axis += len(shape) - sum(spans)
        elif isinstance(item, np.ndarray) and not _is_mask(item) and item.size and 0 <= axis < len(shape):
            worst = item.min() if item.min() < -shape[axis] else item.max()
            if not -shape[axis] <= worst < shape[axis]:
                raise IndexError(f"Index {worst} is out of range for axis {axis}, of length {shape[axis]}.")
        axis += span
    return tuple(device.take(item) if isinstance(item, np.ndarray) else item for item in items)


def _means_mask(items: list[Any], at: int, is_truth: bool, shape: Shape, writes: bool) -> bool:
    """Whether `items[at]`, which was an NDArray of numbers, is a mask. Truth values may also choose row 0 or row 1."""
    item = items[at]
    if not is_truth:
        if writes and item.ndim > 1 and item.shape == shape and np.isin(item, (0, 1)).all():
            raise IndexError(f"An index of 0s and 1s, of the array's shape {shape}, may be a mask or rows. {_ADVICE}")
        return False
    if any(other is Ellipsis for other in items[:at]):
        axis = max(len(shape) - item.ndim - sum(map(_span, items[at + 1 :])), 0)
    else:
        axis = sum(map(_span, items[:at]))
    fits = item.shape == shape[axis : axis + item.ndim]
    is_alone = sum(isinstance(other, np.ndarray) for other in items) == 1
    # A sum of comparisons may count, and two values beside two rows may choose between those.
    if fits and is_alone and (writes or (item.shape != (2,) and item.max(initial=0) <= 1)):
        return True
    if (fits and item.max(initial=0) <= 1) or (writes and is_alone and shape[axis : axis + 1] != (2,)):
        raise IndexError(f"A comparison of shape {item.shape} may be a mask on {shape}, or rows 0 and 1. {_ADVICE}")
    return False


def _span(item: Any) -> int:
    """How many axes it indexes."""
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def is_basic(index: tuple[Any, ...]) -> bool:
    return not any(hasattr(item, "ndim") for item in index)


def selection_backward(index: tuple[Any, ...], source: Spec, selected: Shape, device: Device) -> Backward:
    index = _snapshot(index)

    def backward(grads: Arrays) -> Arrays:
        if grads[0] is None:
            return []
        with device.active():
            terms = math.prod(np.broadcast_shapes(*(item.shape for item in index if _is_positions(item))))
            sums = device.zeros(source.shape, accumulator(widened(source.dtype), terms))
            grad = grads[0].reshape(selected).astype(sums.dtype, copy=False)
            if is_basic(index):
                sums[index] = grad
            else:
                device.xp.add.at(sums, index, grad)
        return [sums]

    return backward


def assignment_backward(index: tuple[Any, ...], value: Shape | None, device: Device) -> Backward:
    """To the value, if it is an NDArray of that shape, and then to what the target held before."""
    index = _snapshot(index)

    def backward(grads: Arrays) -> Arrays:
        if grads[0] is None:
            return []
        with device.active():
            rest = device.array(grads[0])
            rest[index] = 0
            if value is None:
                return [rest]
            part = device.xp.asarray(grads[0][index])
            if not is_basic(index):
                written = device.zeros(rest.shape, np.dtype("float32"))
                written[index] = 1
                if int(device.xp.count_nonzero(written)) != part.size:
                    raise MXNetError("An assignment that writes to one element twice has no gradient.")
            lengths = ((1,) * part.ndim + value)[len(value) :]
            repeated = tuple(axis for axis, length in enumerate(lengths) if length == 1)
            return [total(part.astype(widened(part.dtype), copy=False), repeated).reshape(value), rest]

    return backward


def is_whole(index: tuple[Any, ...]) -> bool:
    return all(item is Ellipsis or (isinstance(item, slice) and item == slice(None)) for item in index)


def _snapshot(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """A mask may be the user's own array, which they are free to change before the backward."""
    return tuple(item.copy() if _is_mask(item) else item for item in index)


def _is_positions(item: Any) -> bool:
    return hasattr(item, "ndim") and item.dtype != np.bool_


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == np.bool_


def _host_item(item: Any) -> Any:
    # True is row 1, as in a list. NumPy would add an axis for it.
    if isinstance(item, int | np.integer | np.bool_):
        return int(item)
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, float | np.floating | str):
        raise IndexError(f"An NDArray cannot be indexed with {item!r}.")
    array = np.asarray(item)
    return array if _is_mask(array) else array.astype(np.int64)
