"""Functions that combine the elements along some axes."""

import math
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, as_dtype, is_float, widened
from oarlock_engine.operators.math.ufuncs import Ufunc
from oarlock_engine.support.errors import refusal
from oarlock_mx.numpy._dtypes import BOOL, COUNTED, INDICES, INEXACT, TRUTH, Typing
from oarlock_mx.numpy._function import arrays_in, as_array, function
from oarlock_mx.numpy._primitives import cast, is_outlining, primitive, reshaped
from oarlock_mx.numpy.families.elementwise import choose
from oarlock_mx.numpy.families.joining import joined
from oarlock_mx.numpy.families.shapes import (
    as_axes,
    as_axis,
    cut,
    flat,
    flat_unless,
    permuted,
    stretched,
    with_length,
)

_ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "rint"}


def reduced(operator: str, a: Any, axis: Any, keepdims: bool) -> Any:
    axes = as_axes(axis, a.ndim) if a.ndim or axis not in (0, -1) else ()
    if operator in ("max", "min") and not _count(a, axes):
        raise ValueError(f"there is nothing to choose from on axes {axes} of {a.shape}.")
    return primitive(operator, a, axis=axes, keepdims=bool(keepdims)) if axes else a


def _count(a: Any, axis: Any) -> int:
    return math.prod(a.shape[each] for each in as_axes(axis, a.ndim))


@function(typing=COUNTED)
def sum_(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None
) -> Any:
    total = reduced("sum", a, axis, keepdims)
    return total if initial is None else total + initial


@function("prod", "product", typing=COUNTED)
def prod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return reduced("prod", a, axis, keepdims)


@function("max", "amax")
def max_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return reduced("max", a, axis, keepdims)


@function("min", "amin")
def min_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return reduced("min", a, axis, keepdims)


@function("all", "alltrue", typing=TRUTH)
def all_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return reduced("prod", cast(a, BOOL), axis, keepdims)


@function("any", "sometrue", typing=TRUTH)
def any_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return sum_(cast(a, BOOL), axis, keepdims=keepdims)


@function(typing=Typing(COUNTED.computes, INEXACT.computes))
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    if is_float(a.dtype):
        return reduced("mean", a, axis, keepdims)
    if dtype is None:
        return reduced("mean", cast(a, FLOAT64), axis, keepdims)
    return cast(cast(reduced("sum", a, axis, keepdims), as_dtype(dtype)), FLOAT64) / _count(a, axis)


def _variance(a: Any, axis: Any, ddof: float, keepdims: bool) -> Any:
    a = cast(a, widened(a.dtype))
    squares = primitive("square", a - reduced("mean", a, axis, keepdims=True))
    if not ddof:
        return reduced("mean", squares, axis, keepdims)
    return reduced("sum", squares, axis, keepdims) / max(_count(a, axis) - ddof, 0)


@function(typing=INEXACT)
def var(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False) -> Any:
    return _variance(a, axis, ddof, keepdims)


@function(typing=INEXACT)
def std(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False) -> Any:
    return primitive("sqrt", _variance(a, axis, ddof, keepdims))


@function(operands=("a", "weights"), typing=INEXACT, outputs=lambda arguments: 2 if arguments["returned"] else None)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, out: Any = None) -> Any:
    if weights is None:
        result = reduced("mean", a, axis, False)
        return (result, stretched(as_array(_count(a, axis), a.dtype), result.shape)) if returned else result
    if weights.shape != a.shape:
        axes = as_axes(axis, a.ndim)
        if len(axes) != 1 or weights.shape != (a.shape[axes[0]],):
            raise ValueError(f"weights {weights.shape} must have the shape of a, {a.shape}, or lie along one axis.")
        weights = reshaped(weights, with_length((1,) * a.ndim, axes[0], len(weights)))
    total = reduced("sum", weights, axis, False)
    result = reduced("sum", a * weights, axis, False) / total
    return (result, stretched(total, result.shape)) if returned else result


def _position_of(name: str) -> None:
    @function(name, typing=INDICES)
    def body(a: Any, axis: int | None = None, out: Any = None) -> Any:
        a, axis = flat_unless(a, axis)
        if not a.shape[axis]:
            raise ValueError(f"there is nothing to choose from on axis {axis} of {a.shape}.")
        return primitive(name, a, axis=axis)


_position_of("argmax")
_position_of("argmin")


@function(typing=COUNTED)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    a, axis = flat_unless(a, axis)
    return primitive("cumsum", a, axis=axis)


@function(operands=("a", "prepend", "append"))
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    axis = as_axis(axis, a.ndim)
    if n < 0:
        raise ValueError(f"n cannot be negative, but it is {n}.")
    if n and len(parts := [each for each in (prepend, a, append) if each is not None]) > 1:
        a = joined([each if each.ndim else stretched(each, with_length(a.shape, axis, 1)) for each in parts], axis)
    for _ in range(n):
        if not a.shape[axis]:
            break
        later, earlier = cut(a, axis, 1, None), cut(a, axis, None, -1)
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a


@function()
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    parts = (to_begin, diff(flat(ary)), to_end)
    return joined([flat(as_array(each, ary.dtype)) for each in parts if each is not None], 0)


def _quantile(a: Any, levels: Any, axis: Any, interpolation: str, keepdims: bool) -> Any:
    if interpolation not in ("linear", "midpoint", *_ROUNDINGS):
        raise NotImplementedError(refusal(f"A quantile with interpolation={interpolation!r}"))
    axes = as_axes(axis, a.ndim)
    others = [each for each in range(a.ndim) if each not in axes]
    if not (count := _count(a, axes)):
        raise ValueError(f"there is nothing to choose from on axes {axes} of {a.shape}.")
    rows = reshaped(permuted(a, [*axes, *others]), (count, a.size // count))
    ordered, places = primitive("sort", rows, axis=0), flat(levels) * (count - 1)

    def rounded(how: str) -> Any:
        return primitive(Ufunc, places, function=how, dtype=FLOAT64)

    if interpolation in _ROUNDINGS:
        found = primitive("take", ordered, rounded(_ROUNDINGS[interpolation]))
    else:
        low, high = (primitive("take", ordered, rounded(how)) for how in ("floor", "ceil"))
        share = cast(reshaped(places - rounded("floor"), (levels.size, 1)), a.dtype)
        # Between equal infinities the step would be NaN.
        found = low + choose(0, high - low, high == low) * (share if interpolation == "linear" else 0.5)
    kept = (1 if each in axes else length for each, length in enumerate(a.shape) if keepdims or each in others)
    return reshaped(found, (*levels.shape, *kept))


def _on_scale(name: str, top: int) -> None:
    @function(name, typing=Typing(lambda dtype: dtype if dtype == FLOAT64 else FLOAT32))
    def body(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = None,
        interpolation: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        if not (is_outlining() and arrays_in(q)) and not (abs(np.asarray(q) - top / 2) <= top / 2).all():
            raise ValueError(f"q must lie between 0 and {top}.")
        return _quantile(a, as_array(q, FLOAT64) / top, axis, interpolation, keepdims)


_on_scale("quantile", 1)
_on_scale("percentile", 100)
