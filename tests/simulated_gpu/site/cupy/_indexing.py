"""Reading and writing by index. As in CuPy, an array index that is out of range wraps around."""

import numpy as np

from cupy._array import cast_into, computed, ndarray, require_array, values_of, write
from cupy._creation import array, asarray
from cupy._streams import get_current_stream

__all__ = ["nonzero", "put_along_axis", "take", "take_along_axis"]


class _Key:
    """An index with its arrays set apart, so that recorded work reads their values when it runs."""

    def __init__(self, key):
        items = [_device_item(item) for item in (key if isinstance(key, tuple) else (key,))]
        self.arrays = [item for item in items if isinstance(item, ndarray)]
        if any(index.dtype.kind not in "biu" for index in self.arrays):
            raise IndexError("Arrays used as indices must be of integer or boolean type.")
        if any(index.dtype.kind == "b" for index in self.arrays):
            # The host needs the number of elements that a mask selects.
            get_current_stream().synchronize()
        self.template = [_ARRAY if isinstance(item, ndarray) else item for item in items]

    def view_of(self, base):
        has_ellipsis = any(item is Ellipsis for item in self.template)
        return base._viewing(base._values[(*self.template,) if has_ellipsis else (*self.template, ...)])


_ARRAY = object()


def _device_item(item):
    if isinstance(item, list | tuple) and not len(item):
        return array(item, np.int32)
    return array(item) if isinstance(item, list | tuple | np.ndarray | bool | np.bool_) else item


def _wrapped(template, indices, shape):
    remaining = iter(indices)
    items = [next(remaining) if item is _ARRAY else item for item in template]
    is_mask = [isinstance(item, np.ndarray) and item.dtype.kind == "b" for item in items]
    spans = [0 if item is None or item is ... else item.ndim if mask else 1 for item, mask in zip(items, is_mask)]
    axis = 0
    for position, item in enumerate(items):
        if item is ...:
            axis += len(shape) - sum(spans)
        elif isinstance(item, np.ndarray) and not is_mask[position] and axis < len(shape) and shape[axis]:
            items[position] = item.astype(np.int64) % shape[axis]
        axis += spans[position]
    return tuple(items)


def select(source, key):
    key = _Key(key)
    if not key.arrays:
        return key.view_of(source)
    template = key.template
    return computed(lambda values, *indices: values[_wrapped(template, indices, values.shape)], source, *key.arrays)


def assign(target, key, value):
    key = _Key(key)
    if not key.arrays:
        view = key.view_of(target)
        return write(view, cast_into, value) if isinstance(value, ndarray) else view.fill(value)
    template = key.template

    def scatter(values, source, *indices):
        positions = np.arange(values.size).reshape(values.shape)[_wrapped(template, indices, values.shape)]
        spread = np.empty(np.shape(positions), values.dtype)
        spread[...] = source
        # A GPU promises no winner among repeated indices. NumPy's is the last, so here it is the first.
        values.flat[np.ravel(positions)[::-1]] = spread.ravel()[::-1]

    return write(target, scatter, _device_value(value, target), *key.arrays)


def combine_at(function, target, key, value):
    key = _Key(key)
    template = key.template

    def scatter(values, source, *indices):
        function.at(values, _wrapped(template, indices, values.shape), source.astype(values.dtype))

    write(target, scatter, _device_value(value, target), *key.arrays)


def _device_value(value, target):
    return value if isinstance(value, ndarray) else array(value, target.dtype)


def take(a, indices, axis=None, out=None):
    def gather(values, positions):
        return np.take(values, positions % max(values.size if axis is None else values.shape[axis], 1), axis)

    return computed(gather, require_array(a), asarray(indices), out=out)


def _along_axis(shape, indices, axis):
    values_of(require_array(indices))
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != len(shape):
        raise ValueError("`indices` and the array must have the same number of dimensions")
    key = [computed(lambda grid=grid: grid) for grid in np.indices(shape, sparse=True)]
    key[axis] = indices
    return tuple(key)


def take_along_axis(a, indices, axis):
    source = require_array(a).ravel() if axis is None else require_array(a)
    return source[_along_axis(source.shape, indices, axis or 0)]


def put_along_axis(arr, indices, values, axis):
    arr[_along_axis(require_array(arr).shape, indices, axis)] = values


def nonzero(a):
    values = values_of(require_array(a))
    get_current_stream().synchronize()
    return tuple(array(positions) for positions in np.nonzero(values))
