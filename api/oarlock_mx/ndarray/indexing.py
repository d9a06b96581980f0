"""Turning an NDArray's index into one that NumPy and CuPy read alike."""

from typing import Any

import numpy as np

from oarlock_engine.arrays import Shape
from oarlock_engine.devices import Device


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
