"""Turning an NDArray's index into one that NumPy and CuPy read alike, and the gradients of indexing."""

from typing import Any

import numpy as np

from oarlock_engine.arrays import Shape, Spec, widened
from oarlock_engine.devices import Device
from oarlock_engine.eager import Backward
from oarlock_engine.operators.base import Arrays
from oarlock_mx.base import MXNetError


def device_index(key: Any, shape: Shape, device: Device) -> tuple[Any, ...]:
    """`key` as a tuple. Its arrays, of any dtype, are bounds-checked on the host, since CuPy would wrap them."""
    items = [_host_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    spans = [0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1 for item in items]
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


def is_basic(index: tuple[Any, ...]) -> bool:
    return not any(hasattr(item, "ndim") for item in index)


def selection_backward(index: tuple[Any, ...], source: Spec, selected: Shape, device: Device) -> Backward:
    index = _snapshot(index)

    def backward(grads: Arrays) -> Arrays:
        if grads[0] is None:
            return []
        with device.active():
            total = device.zeros(source.shape, widened(source.dtype))
            grad = grads[0].reshape(selected).astype(total.dtype, copy=False)
            if is_basic(index):
                total[index] = grad
            else:
                device.xp.add.at(total, index, grad)
        return [total]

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
            return [part.sum(axis=repeated).reshape(value), rest]

    return backward


def is_whole(index: tuple[Any, ...]) -> bool:
    return all(item is Ellipsis or (isinstance(item, slice) and item == slice(None)) for item in index)


def _snapshot(index: tuple[Any, ...]) -> tuple[Any, ...]:
    """A mask may be the user's own array, which they are free to change before the backward."""
    return tuple(item.copy() if _is_mask(item) else item for item in index)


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
