"""The functions of `mx.np.random`. Each draws once, and then computes, so its parameters get gradients."""

import math
import operator
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, INT64, DType, Shape, widened
from oarlock_engine.operators.shape.broadcasting import broadcast_shapes
from oarlock_mx._operand import is_number
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._dtypes import INDICES, INEXACT, SAME, Typing
from oarlock_mx.numpy._function import Function, arrays_in, as_array, function, plain_function
from oarlock_mx.numpy._primitives import cast, counting, is_outlining, primitive, reshaped
from oarlock_mx.numpy.families.creation import dtype_or
from oarlock_mx.numpy.families.joining import joined
from oarlock_mx.numpy.families.linalg import cholesky
from oarlock_mx.numpy.families.shapes import as_shape, cut, shape_, stretched


def _drawing(body: Any, typing: Typing = SAME) -> Function:
    return function(f"random.{body.__name__}", operands=0, typing=typing, is_random=True)(body)


def _drawing_integers(body: Any) -> Function:
    return _drawing(body, INDICES)


def _prepared(size: Any, dtype: Any, *parameters: Any) -> tuple[Any, ...]:
    """The result's shape, the dtype to compute it in, and the parameters as numbers or arrays."""
    wide = widened(dtype_or(dtype))
    given = [each if is_number(each) else as_array(each, wide) for each in parameters]
    own = broadcast_shapes(*map(shape_, given))
    shape = own if size is None else as_shape(size)
    if own and broadcast_shapes(own, shape) != shape:
        raise ValueError(f"parameters of shape {own} cannot be broadcast to size={shape}.")
    return shape, wide, *given


def _host_values(value: Any) -> np.ndarray:
    """For a check. An outline has none, so a graph's inputs are not checked."""
    return np.empty(0) if is_outlining() and arrays_in(value) else np.asarray(value)


def _require_positive(or_zero: bool = False, **parameters: Any) -> None:
    for name, value in parameters.items():
        if ((values := _host_values(value)) < 0).any() or (not or_zero and (values == 0).any()):
            raise ValueError(f"{name} must be positive{' or zero' * or_zero}, but it holds {values.min()}.")


def _levels(shape: Shape, dtype: DType) -> Any:
    """Uniform between 0 and 1, and never either."""
    return primitive("_random_uniform", shape=shape, dtype=dtype)


def _exponentials(shape: Shape, dtype: DType) -> Any:
    return -primitive("log", _levels(shape, dtype))


@_drawing
def uniform(
    low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    shape, wide, low, high = _prepared(size, dtype, low, high)
    if is_number(low) and is_number(high):
        return primitive("_random_uniform", low=low, high=high, shape=shape, dtype=wide)
    return low + (high - low) * _levels(shape, wide)


@_drawing
def normal(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    shape, wide, loc, scale = _prepared(size, dtype, loc, scale)
    _require_positive(scale=scale, or_zero=True)
    if is_number(loc) and is_number(scale):
        return primitive("_random_normal", loc=loc, scale=scale, shape=shape, dtype=wide)
    return loc + scale * primitive("_random_normal", shape=shape, dtype=wide)


@_drawing
def rand(*size: int, dtype: Any = None, ctx: Any = None, out: Any = None) -> Any:
    return uniform.body(size=size, dtype=dtype)


@_drawing
def randn(*size: int, dtype: Any = None, ctx: Any = None, out: Any = None) -> Any:
    return normal.body(size=size, dtype=dtype)


@_drawing
def lognormal(
    mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    return primitive("exp", normal.body(mean, sigma, size, dtype))


@_drawing
def logistic(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, ctx: Any = None, out: Any = None) -> Any:
    shape, wide, loc, scale = _prepared(size, None, loc, scale)
    _require_positive(scale=scale, or_zero=True)
    levels = _levels(shape, wide)
    return loc + scale * primitive("log", levels / (1 - levels))


@_drawing
def gumbel(loc: Any = 0.0, scale: Any = 1.0, size: Any = None, ctx: Any = None, out: Any = None) -> Any:
    shape, wide, loc, scale = _prepared(size, None, loc, scale)
    _require_positive(scale=scale, or_zero=True)
    return loc - scale * primitive("log", _exponentials(shape, wide))


@_drawing
def exponential(scale: Any = 1.0, size: Any = None, ctx: Any = None, out: Any = None) -> Any:
    shape, wide, scale = _prepared(size, None, scale)
    _require_positive(scale=scale, or_zero=True)
    return scale * _exponentials(shape, wide)


@_drawing
def rayleigh(scale: Any = 1.0, size: Any = None, ctx: Any = None, out: Any = None) -> Any:
    shape, wide, scale = _prepared(size, None, scale)
    _require_positive(scale=scale, or_zero=True)
    return scale * primitive("sqrt", 2 * _exponentials(shape, wide))


@_drawing
def weibull(a: Any, size: Any = None, ctx: Any = None, out: Any = None) -> Any:
    shape, wide, a = _prepared(size, None, a)
    _require_positive(a=a)
    return _exponentials(shape, wide) ** (1 / a)


@_drawing
def pareto(a: Any, size: Any = None, ctx: Any = None, out: Any = None) -> Any:
    shape, wide, a = _prepared(size, None, a)
    _require_positive(a=a)
    return primitive("expm1", _exponentials(shape, wide) / a)


@_drawing
def power(a: Any, size: Any = None, ctx: Any = None, out: Any = None) -> Any:
    shape, wide, a = _prepared(size, None, a)
    _require_positive(a=a)
    return _levels(shape, wide) ** (1 / a)


def _gammas(alpha: Any, dtype: DType) -> Any:
    return primitive("_sample_gamma", alpha, primitive("ones_like", alpha), dtype=dtype)


@_drawing
def gamma(shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None) -> Any:
    lengths, wide, shape, scale = _prepared(size, dtype, shape, scale)
    _require_positive(shape=shape, scale=scale)
    return scale * _gammas(stretched(as_array(shape, wide), lengths), wide)


@_drawing
def chisquare(df: Any, size: Any = None, dtype: Any = None, ctx: Any = None) -> Any:
    shape, _, df = _prepared(size, dtype, df)
    _require_positive(df=df)
    return gamma.body(df / 2, 2.0, shape, dtype)


@_drawing
def beta(a: Any, b: Any, size: Any = None, dtype: Any = None, ctx: Any = None) -> Any:
    shape, _, a, b = _prepared(size, dtype, a, b)
    _require_positive(a=a, b=b)
    # Small shapes give values that float32 would take for zero.
    both = _gammas(primitive("stack", *(stretched(as_array(each, FLOAT64), shape) for each in (a, b))), FLOAT64)
    return reshaped(cut(both, 0, 0, 1), shape) / both.sum(0)


@_drawing_integers
def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None) -> Any:
    low, high = (0, low) if high is None else (low, high)
    shape = as_shape(() if size is None else size)
    return primitive("_random_randint", low=int(low), high=int(high), shape=shape, dtype=dtype_or(dtype, INT64))


def _chosen(count: int, shape: Shape, replace: bool, p: Any) -> Any:
    wanted = math.prod(shape)
    if (wanted and count < 1) or (wanted > count and not replace):
        raise ValueError(f"{wanted} value(s) cannot be chosen from {count}.")
    if p is None and replace:
        return randint.body(max(count, 1), size=shape)
    if p is None:
        return reshaped(cut(primitive("_shuffle", counting(count)), 0, 0, wanted), shape)
    _require_positive(p=p, or_zero=True)
    if (chances := as_array(p, FLOAT64)).shape != (count,):
        raise ValueError(f"p must have shape {(count,)}, not {chances.shape}.")
    if (known := _host_values(p)).size > 0 and np.count_nonzero(known) < (1 if replace else wanted):
        raise ValueError(f"p has too few values above zero to choose {wanted}.")
    if replace:
        return primitive("_sample_multinomial", chances, shape=shape, dtype=INT64)
    # In a race of exponential clocks with these rates, the order of finishing is that of drawing one by one.
    finished = primitive("argsort", _exponentials((count,), FLOAT64) / chances, dtype=INT64)
    return reshaped(cut(finished, 0, 0, wanted), shape)


@function("random.choice", keeps_numbers=True, typing=Typing(SAME.computes, default=INT64), is_random=True)
def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None, ctx: Any = None, out: Any = None) -> Any:
    shape = as_shape(() if size is None else size)
    if is_number(a):
        return _chosen(operator.index(a), shape, replace, p)
    if a.ndim != 1:
        raise ValueError(f"it chooses from a vector, or below a number, not from shape {a.shape}.")
    return primitive("take", a, _chosen(len(a), shape, replace, p))


@_drawing_integers
def multinomial(n: int, pvals: Any, size: Any = None, ctx: Any = None) -> Any:
    """The last outcome has whatever chance the others leave."""
    _require_positive(n=n, pvals=pvals, or_zero=True)
    if (chances := as_array(pvals, FLOAT64)).ndim != 1:
        raise ValueError(f"pvals must be a vector, but its shape is {chances.shape}.")
    if not chances.size:
        return primitive("_zeros", shape=(*as_shape(() if size is None else size), 0), dtype=INT64)
    if _host_values(pvals)[:-1].sum(dtype=FLOAT64) > 1 + np.finfo(FLOAT32).eps * chances.size:
        raise ValueError("pvals add up to more than 1.")
    others, shape = cut(chances, 0, None, -1), as_shape(() if size is None else size)
    chances = joined([others, (1 - others.sum(keepdims=True)).clip(0, None)], 0)
    rows, outcomes = math.prod(shape), len(chances)
    drawn = primitive("_sample_multinomial", chances, shape=(1, rows, int(n)), dtype=INT64)
    places = drawn + reshaped(counting(rows), (rows, 1)) * outcomes
    ones = primitive("_ones", shape=(rows, int(n)), dtype=INT64)
    return reshaped(primitive("_backward_gather_nd", ones, places, shape=(rows * outcomes,)), (*shape, outcomes))


@function("random.multivariate_normal", operands=2, typing=INEXACT, is_random=True)
def multivariate_normal(mean: Any, cov: Any, size: Any = None, check_valid: Any = None, tol: Any = None) -> Any:
    """Axes before the last of `mean`, and before the last two of `cov`, are a batch, which comes after `size`."""
    factor = cholesky(cast(cov, widened(cov.dtype)))
    shape = as_shape(() if size is None else size) + broadcast_shapes(mean.shape, cov.shape[:-1])
    return mean + reshaped(factor @ primitive("_random_normal", shape=(*shape, 1), dtype=factor.dtype), shape)


@function("random._shuffled", is_random=True)
def _shuffled(x: Any) -> Any:
    if not x.ndim:
        raise ValueError("a scalar cannot be shuffled.")
    return primitive("_shuffle", x)


@plain_function("random.shuffle")
def shuffle(x: Any) -> Any:
    """In place, along the first axis. A symbol cannot be changed, so it gets a new one."""
    if not arrays_in(x) or isinstance(x, list | tuple):
        raise TypeError(f"shuffle takes an array, not {type(x).__name__}.")
    if not isinstance(x, NDArray):
        return _shuffled(x)
    _shuffled(x).copyto(x)
    return None
