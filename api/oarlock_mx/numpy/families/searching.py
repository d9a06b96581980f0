"""Functions that sort, find, take and count elements."""

import math
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import INT32, INT64
from oarlock_engine.operators.nn.labels import as_indices
from oarlock_engine.support.errors import refusal
from oarlock_mx._operand import is_number
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._dtypes import COUNTED, INDICES, INEXACT, SAME, WHOLE, Typing
from oarlock_mx.numpy._function import Arguments, as_array, function, plain_function
from oarlock_mx.numpy._primitives import cast, constant, counting, primitive, reshaped
from oarlock_mx.numpy.families.shapes import as_shape, flat, flat_unless, require_c_order

_EXTRAS = ("return_index", "return_inverse", "return_counts")


def _require_no_fields(order: Any) -> None:
    if order is not None:
        raise NotImplementedError(refusal("Sorting by fields, with order,"))


@function()
def sort(a: Any, axis: int | None = -1, kind: Any = None, order: Any = None) -> Any:
    """It is stable, whatever the `kind`."""
    _require_no_fields(order)
    a, axis = flat_unless(a, axis)
    return primitive("sort", a, axis=axis)


@function(typing=INDICES)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, order: Any = None) -> Any:
    _require_no_fields(order)
    a, axis = flat_unless(a, axis)
    return primitive("argsort", a, axis=axis, dtype=INT64)


@function()
def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise", out: Any = None) -> Any:
    a, axis = flat_unless(a, axis)
    indices = indices if hasattr(indices, "_combine") else as_array(indices, INT64)
    if mode == "raise":
        indices = cast(indices, INT64)
        indices = indices + (indices < 0) * (indices >= -a.shape[axis]) * a.shape[axis]
    return primitive("take", a, indices, axis=axis, mode=mode)


@function(typing=INDICES, ranks=lambda arguments: [2])
def argwhere(a: Any) -> Any:
    return constant(np.argwhere(a.asnumpy()), INT64)


@function(typing=INDICES, ranks=lambda arguments: [2])
def _nonzero(a: Any) -> Any:
    return constant(np.nonzero(np.atleast_1d(a.asnumpy())), INT64)


@plain_function()
def nonzero(a: Any) -> Any:
    """A symbol's rank is not known, so it gets the rows of one array in place of a tuple."""
    rows = _nonzero(a)
    return tuple(rows) if isinstance(rows, NDArray) else rows


def _unique_count(arguments: Arguments) -> int | None:
    extras = sum(bool(arguments[name]) for name in _EXTRAS)
    return 1 + extras if extras else None


@function(
    typing=Typing(SAME.computes, lambda dtype: [dtype, INT64, INT64, INT64]),
    outputs=_unique_count,
    ranks=lambda arguments: [1 if arguments["axis"] is None else arguments["ar"].ndim, 1, 1, 1],
)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    asked = (return_index, return_inverse, return_counts)
    found = np.unique(ar.asnumpy(), *asked, axis)  # type: ignore[call-overload]
    if not any(asked):
        return constant(found, ar.dtype)
    return constant(found[0], ar.dtype), *(constant(each.ravel(), INT64) for each in found[1:])


@plain_function()
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    return _counts(x, minlength) if weights is None else _weighed_counts(weights, x, minlength)


@function(
    typing=WHOLE._replace(computes=lambda dtype: np.promote_types(WHOLE.computes(dtype), INT32)),
    ranks=lambda arguments: [1],
)
def _counts(x: Any, minlength: int) -> Any:
    return _weighed_counts(primitive("ones_like", x), x, minlength)


@function(typing=COUNTED, ranks=lambda arguments: [1])
def _weighed_counts(weights: Any, x: Any, minlength: int) -> Any:
    bins = np.asarray(x)
    if bins.ndim != 1 or bins.shape != weights.shape or bins.min(initial=0) < 0 or minlength < 0:
        raise ValueError("bincount takes a vector with nothing negative in it, and as many weights if any.")
    shape = (max(int(as_indices(bins).max(initial=-1)) + 1, minlength),)
    return primitive("_backward_gather_nd", weights, constant(bins[None], INT64), shape=shape)


@function(typing=Typing(INEXACT.computes, lambda dtype: [INT64, dtype]), outputs=lambda arguments: 2)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, normed: Any = None, weights: Any = None, density: Any = None
) -> Any:
    if normed or density or weights is not None or isinstance(bins, str):
        raise NotImplementedError(refusal("histogram with normed, weights, density or a rule for its bins"))
    if not is_number(bins):
        return primitive("_histogram", a, as_array(bins, a.dtype))
    if range is not None or not a.size:
        return primitive("_histogram", a, bin_cnt=bins, range=(0, 1) if range is None else range)
    low, high = a.min(), a.max()
    margin, shares = cast(low == high, a.dtype) / 2, cast(counting(bins + 1), a.dtype) / bins
    return primitive("_histogram", a, (low - margin) * (1 - shares) + (high + margin) * shares)


@function(typing=WHOLE, outputs=lambda arguments: len(as_shape(arguments["shape"])))
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    require_c_order(order)
    shape = as_shape(shape)
    places = flat(cast(indices, INT64))
    # Taking refuses an index that is out of range, and the first axis's positions are few.
    first = primitive("take", counting(shape[0]), places // math.prod(shape[1:]), mode="raise")
    others = (places // math.prod(shape[axis + 1 :]) % shape[axis] for axis in range(1, len(shape)))
    return tuple(reshaped(each, indices.shape) for each in (first, *others))
