"""Indexing an NDArray on any device, and the gradients of that."""

import itertools
import math
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array, Shape, Spec, widened
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.operators.math.sums import accumulator, total
from oarlock_engine.runtime.eager import Backward
from oarlock_mx.base import MXNetError

_ADVICE = "Use astype('bool') for a mask, or asnumpy() for rows."
_NO_BYTES = np.dtype([])
"""For arrays that only work out shapes."""

Index = tuple[Any, ...]


def host_index(key: Any, shape: Shape, writes: bool = False) -> Index:
    """`key` as a tuple. Its arrays, of any dtype, are bounds-checked on the host, since CuPy would wrap them."""
    given = key if isinstance(key, tuple) else (key,)
    if not shape and is_whole(given):
        return (Ellipsis,)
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
    # A mask may be the user's own array, which they are free to change before it is used.
    return tuple(item.copy() if _is_mask(item) else item for item in items)


def select(device: Device, array: Array, index: Index, numpy_shapes: bool) -> tuple[Array, Shape, bool]:
    """The selection, which has an axis unless shapes are NumPy's; its true shape; and whether it is a view."""
    scalar = () if numpy_shapes else (1,)
    if not is_basic(index):
        shape = np.empty(array.shape, _NO_BYTES)[index].shape
        return device.run(_selected, array, index, scalar, gives=Spec(shape or scalar, array.dtype)), shape, False
    # The trailing Ellipsis keeps a single element an array, and so a view.
    index = index if any(item is Ellipsis for item in index) else (*index, Ellipsis)
    like = (_outline(array.shape) if hasattr(array, "is_handle") else array)[index]
    if like.flags.c_contiguous:
        return device.view(_view, array, index, scalar, shape=like.shape or scalar), like.shape, True
    return device.run(_selected, array, index, scalar, gives=Spec(like.shape, array.dtype)), like.shape, False


def assign(device: Device, array: Array, index: Index, source: Array) -> None:
    if source.size != 1:
        target = np.empty(array.shape, _NO_BYTES)[index].shape
        lengths = zip(reversed(source.shape), itertools.chain(reversed(target), itertools.repeat(1)))
        if any(given not in (1, room) for given, room in lengths):
            raise MXNetError(f"An array of shape {source.shape} cannot be assigned to {target}.")
    elif hasattr(array, "is_handle"):
        np.empty(array.shape, _NO_BYTES)[index]
    device.run(_assign, array, index, device.take(source))


def _outline(shape: Shape) -> np.ndarray:
    """It has the strides of a contiguous array, and no memory to be read."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides)


def _on(device: Device, index: Index) -> Index:
    return tuple(device.take(item) if isinstance(item, np.ndarray) else item for item in index)


def _view(device: Device, array: Array, index: Index, scalar: Shape) -> Array:
    selected = array[index]
    return selected.reshape(selected.shape or scalar)


def _selected(device: Device, array: Array, index: Index, scalar: Shape) -> Array:
    selected = array[_on(device, index)]
    return device.xp.ascontiguousarray(selected).reshape(selected.shape or scalar)


def _assign(device: Device, array: Array, index: Index, source: Array) -> None:
    array[_on(device, index)] = (source.reshape(()) if source.size == 1 else source).astype(array.dtype, copy=False)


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


def is_basic(index: Index) -> bool:
    return not any(hasattr(item, "ndim") for item in index)


def selection_backward(index: Index, source: Spec, selected: Shape, device: Device) -> Backward:
    def backward(grads: Arrays) -> Arrays:
        if grads[0] is None:
            return []
        terms = math.prod(np.broadcast_shapes(*(item.shape for item in index if _is_positions(item))))
        spec = Spec(source.shape, accumulator(widened(source.dtype), terms))
        return [device.run(_scattered, grads[0], index, selected, spec, gives=spec)]

    return backward


def _scattered(device: Device, grad: Array, index: Index, selected: Shape, spec: Spec) -> Array:
    sums, grad = device.zeros(*spec), grad.reshape(selected).astype(spec.dtype, copy=False)
    if is_basic(index):
        sums[index] = grad
    else:
        device.xp.add.at(sums, _on(device, index), grad)
    return sums


def assignment_backward(index: Index, value: Shape | None, device: Device) -> Backward:
    """To the value, if it is an NDArray of that shape, and then to what the target held before."""

    def backward(grads: Arrays) -> Arrays:
        if (grad := grads[0]) is None:
            return []
        specs = [Spec.of(grad)] if value is None else [Spec(value, grad.dtype), Spec.of(grad)]
        return device.run(_split_gradient, grad, index, value, gives=specs)

    return backward


def _split_gradient(device: Device, grad: Array, index: Index, value: Shape | None) -> Arrays:
    rest, index = device.array(grad), _on(device, index)
    rest[index] = 0
    if value is None:
        return [rest]
    part = device.xp.asarray(grad[index])
    if not is_basic(index):
        written = device.zeros(rest.shape, np.dtype("float32"))
        written[index] = 1
        if int(device.xp.count_nonzero(written)) != part.size:
            raise MXNetError("An assignment that writes to one element twice has no gradient.")
    lengths = ((1,) * part.ndim + value)[len(value) :]
    repeated = tuple(axis for axis, length in enumerate(lengths) if length == 1)
    sums = total(part.astype(widened(part.dtype), copy=False), repeated)
    return [sums.reshape(value).astype(grad.dtype, copy=False), rest]


def is_whole(index: Index) -> bool:
    return all(item is Ellipsis or (isinstance(item, slice) and item == slice(None)) for item in index)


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
