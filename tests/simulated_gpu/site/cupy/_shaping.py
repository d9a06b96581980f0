"""Functions that view, join or spread arrays."""

import operator

import numpy as np

from cupy._array import computed, ndarray, require_array
from cupy._creation import asarray

__all__ = [
    *("broadcast_to", "concatenate", "diag", "diagonal", "expand_dims", "flip", "may_share_memory", "moveaxis", "pad"),
    *("ravel", "repeat", "reshape", "roll", "split", "squeeze", "stack", "swapaxes", "tile", "transpose"),
]


def _viewed(function, array, *arguments):
    return require_array(array)._viewing(function(array._values, *arguments))


def reshape(a, shape, /):
    return require_array(a).reshape(shape)


def ravel(a):
    return require_array(a).ravel()


def transpose(a, axes=None):
    return _viewed(np.transpose, a, axes)


def swapaxes(a, axis1, axis2):
    return _viewed(np.swapaxes, a, axis1, axis2)


def moveaxis(a, source, destination):
    return _viewed(np.moveaxis, a, source, destination)


def squeeze(a, axis=None):
    return _viewed(np.squeeze, a, axis)


def expand_dims(a, axis):
    return _viewed(np.expand_dims, a, axis)


def flip(a, axis=None):
    return _viewed(np.flip, a, axis) if require_array(a).ndim else a.view()


def diagonal(a, offset=0, axis1=0, axis2=1):
    return _viewed(np.diagonal, a, offset, axis1, axis2)


def broadcast_to(array, shape):
    return _viewed(np.broadcast_to, array, shape)


def as_strided(x, shape=None, strides=None):
    """Unlike CuPy's, it refuses a view that reaches outside the allocation."""
    shape, strides = x.shape if shape is None else shape, x.strides if strides is None else strides
    return ndarray(shape, require_array(x).dtype, x.data, tuple(strides))


def split(ary, indices_or_sections, axis=0):
    return [ary._viewing(part) for part in np.split(require_array(ary)._values, indices_or_sections, axis)]


def may_share_memory(a, b):
    return np.may_share_memory(require_array(a)._values, require_array(b)._values)


def concatenate(tup, axis=0, out=None, *, dtype=None):
    return computed(lambda *parts: np.concatenate(parts, axis, dtype=dtype), *map(require_array, tup), out=out)


def stack(tup, axis=0, out=None, *, dtype=None):
    return concatenate([expand_dims(part, axis) for part in tup], axis, out, dtype=dtype)


def tile(A, reps):
    return computed(lambda values: np.tile(values, reps), asarray(A))


def repeat(a, repeats, axis=None):
    if isinstance(repeats, np.ndarray):
        raise TypeError("`repeats` cannot be a numpy.ndarray.")
    # The host needs the result's size, so counts that are on the device cost a wait.
    counts = asarray(repeats).get() if np.iterable(repeats) else operator.index(repeats)
    return computed(lambda values: np.repeat(values, counts, axis), require_array(a))


def roll(a, shift, axis=None):
    return computed(lambda values: np.roll(values, shift, axis), require_array(a))


def diag(v, k=0):
    return computed(lambda values: np.diag(values, k), asarray(v))


def pad(array, pad_width, mode="constant", **kwargs):
    return computed(lambda values: np.pad(values, pad_width, mode, **kwargs), require_array(array))
