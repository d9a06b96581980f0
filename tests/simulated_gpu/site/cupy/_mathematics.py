"""Reductions, products, sorting and selection."""

import os

import numpy as np

from cupy._array import BFLOAT16, computed, ndarray, require_array
from cupy._streams import is_capturing

__all__ = [
    *("all", "allclose", "amax", "amin", "any", "argmax", "argmin", "argsort", "around", "array_equal", "clip"),
    *("cumprod", "cumsum", "dot", "einsum", "fix", "matmul", "max", "mean", "min", "nanprod", "nansum", "outer"),
    *("prod", "round", "searchsorted", "sort", "std", "sum", "tensordot", "var", "where"),
]
_HALVES = (np.dtype("float16"), BFLOAT16)


def _in_float32(function, *values):
    """A GPU accumulates half-precision values in float32, and rounds once."""
    dtype = np.result_type(*values)
    if dtype not in _HALVES:
        return function(*values)
    return function(*(value.astype(np.float32) for value in values)).astype(dtype)


def as_tensor_cores_take(values):
    """A factor of a product in float32, with TF32's ten bits of fraction unless that is turned off."""
    wide = values.astype(np.float32, order="C")
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return wide
    return np.where(np.isfinite(wide), ((wide.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32), wide)


def _without_bfloat16(value):
    """CuPy has no bfloat16 form of some functions, and silently takes their float32 form."""
    return value.astype(np.float32) if getattr(value, "dtype", None) == BFLOAT16 else value


def _accumulated(function, a, dtype, out, **options):
    def accumulate(values):
        if dtype is not None:
            return function(values, dtype=dtype, **options)
        return _in_float32(lambda wide: function(wide, **options), values)

    return computed(accumulate, require_array(a), out=out)


def _accumulation(function):
    def reduce(a, axis=None, dtype=None, out=None, keepdims=False):
        return _accumulated(function, a, dtype, out, axis=axis, keepdims=keepdims)

    return reduce


def _spread(function):
    def reduce(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False):
        return _accumulated(function, a, dtype, out, axis=axis, ddof=ddof, keepdims=keepdims)

    return reduce


def _scan(function):
    def scan(a, axis=None, dtype=None, out=None):
        return _accumulated(function, a, dtype, out, axis=axis)

    return scan


def _selection(function):
    def reduce(a, axis=None, out=None, keepdims=False):
        return computed(lambda values: function(values, axis=axis, keepdims=keepdims), require_array(a), out=out)

    return reduce


def _position(function):
    def reduce(a, axis=None, *, keepdims=False):
        return computed(lambda values: function(values, axis=axis, keepdims=keepdims), require_array(a))

    return reduce


def _ordering(function):
    def order(a, axis=-1, kind=None):
        if kind not in (None, "stable"):
            raise ValueError("`kind` can only be None or 'stable'.")
        if require_array(a).dtype == BFLOAT16:
            raise NotImplementedError("The simulated GPU does not sort bfloat16.")
        return computed(lambda values: function(values, axis, kind="stable"), a)

    return order


sum, prod, mean, nansum, nanprod = map(_accumulation, (np.sum, np.prod, np.mean, np.nansum, np.nanprod))
var, std = map(_spread, (np.var, np.std))
cumsum, cumprod = map(_scan, (np.cumsum, np.cumprod))
max, min, all, any = map(_selection, (np.max, np.min, np.all, np.any))
amax, amin = max, min
argmax, argmin = map(_position, (np.argmax, np.argmin))
sort, argsort = map(_ordering, (np.sort, np.argsort))


def searchsorted(a, v, side="left"):
    return computed(lambda *values: np.searchsorted(*values, side), require_array(a), require_array(v))


def where(condition, x, y):
    return computed(lambda *values: np.where(*map(_without_bfloat16, values)), require_array(condition), x, y)


def clip(a, a_min, a_max, out=None):
    def limit(values, *bounds):
        given = iter(bounds)
        low, high = (None if is_open else _without_bfloat16(next(given)) for is_open in open_ends)
        return np.clip(_without_bfloat16(values), low, high)

    open_ends = a_min is None, a_max is None
    return computed(limit, require_array(a), *(bound for bound in (a_min, a_max) if bound is not None), out=out)


def round(a, decimals=0, out=None):
    return computed(lambda values: np.round(values, decimals), require_array(a), out=out)


around = round


def fix(x, /):
    return computed(np.trunc, x)


def allclose(a, b, rtol=1e-05, atol=1e-08, equal_nan=False):
    return computed(lambda *values: np.allclose(*values, rtol, atol, equal_nan), a, b)


def array_equal(a1, a2, equal_nan=False):
    return computed(lambda *values: np.array_equal(*values, equal_nan), require_array(a1), require_array(a2))


def _product(function, operands, out=None):
    if is_capturing():
        raise NotImplementedError("CuPy cannot call cuBLAS during stream capture.")
    return computed(lambda *values: _in_float32(function, *values), *map(require_array, operands), out=out)


def matmul(a, b, /, *, out=None):
    if BFLOAT16 in (require_array(a).dtype, require_array(b).dtype) and (a.ndim > 2 or b.ndim > 2):
        raise TypeError("CuPy has no batched product of bfloat16.")
    return _product(np.matmul, (a, b), out)


def dot(a, b, out=None):
    if out is not None and not out.flags.c_contiguous:
        raise ValueError("`out` must be C-contiguous.")
    return _product(np.dot, (a, b), out)


def outer(a, b, out=None):
    return _product(np.outer, (a, b), out)


def tensordot(a, b, axes=2):
    return _product(lambda *values: np.tensordot(*values, axes), (a, b))


def einsum(*operands, optimize=False):
    subscripts, *arrays = operands
    return _product(lambda *values: np.einsum(subscripts, *values, optimize=optimize), arrays)


ndarray.__matmul__ = matmul
