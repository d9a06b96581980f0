"""Functions that make arrays."""

import math
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLAG_OF_DTYPE, FLOAT32, FLOAT64, INT32, INT64, DType, as_dtype, is_float
from oarlock_engine.support.errors import refusal
from oarlock_mx._operand import is_number
from oarlock_mx.context import current_context
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._dtypes import SAME, Typing
from oarlock_mx.numpy._function import as_array, function, plain_function
from oarlock_mx.numpy._primitives import constant, counting, is_outlining, primitive, reshaped
from oarlock_mx.numpy.families.diagonals import offsets
from oarlock_mx.numpy.families.shapes import as_shape, require_c_order, stretched, with_length


def dtype_or(dtype: Any, default: DType = FLOAT32) -> DType:
    return default if dtype is None else as_dtype(dtype)


@plain_function()
def array(object: Any, dtype: Any = None, ctx: Any = None) -> Any:
    """A copy. It is float32 unless it is made from an array, whose dtype it keeps."""
    if isinstance(object, NDArray):
        copy = object.as_np_ndarray().copyto(ctx or current_context())
        return copy if dtype is None else copy.astype(dtype, copy=False)
    own = object.dtype if isinstance(object, np.ndarray | np.generic) else FLOAT32
    if dtype is None and own not in FLAG_OF_DTYPE and own.kind == "u":
        own = INT64
    with ctx or current_context():
        return constant(object, as_dtype(own if dtype is None else dtype))


def _filled(shape: Any, value: Any, dtype: DType) -> Any:
    # In a graph, -1 leaves a length to inference.
    if min(shape := as_shape(shape), default=0) < (-1 if is_outlining() else 0):
        raise ValueError(f"no length may be negative, but shape={shape}.")
    if is_number(value):
        return primitive("_full", shape=shape, value=int(value) if isinstance(value, np.bool_) else value, dtype=dtype)
    return stretched(as_array(value, dtype), shape)


@function("zeros", "empty", operands=0)
def zeros(shape: Any, dtype: Any = None, order: str = "C", ctx: Any = None) -> Any:
    require_c_order(order, ("C",))
    return _filled(shape, 0, dtype_or(dtype))


@function(operands=0)
def ones(shape: Any, dtype: Any = None, order: str = "C", ctx: Any = None) -> Any:
    require_c_order(order, ("C",))
    return _filled(shape, 1, dtype_or(dtype))


@function(operands=("fill_value",), keeps_numbers=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Any = None, out: Any = None) -> Any:
    require_c_order(order)
    return _filled(shape, fill_value, dtype_or(dtype, FLOAT32 if is_number(fill_value) else fill_value.dtype))


@function()
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "C", ctx: Any = None, out: Any = None) -> Any:
    require_c_order(order)
    if is_number(fill_value) and fill_value in (0, 1):
        return primitive("ones_like" if fill_value else "zeros_like", a)
    return _filled(a.shape, fill_value, dtype_or(dtype, a.dtype))


@function()
def zeros_like(a: Any, dtype: Any = None, order: str = "C", ctx: Any = None, out: Any = None) -> Any:
    return full_like.body(a, 0, dtype, order)


@function()
def ones_like(a: Any, dtype: Any = None, order: str = "C", ctx: Any = None, out: Any = None) -> Any:
    return full_like.body(a, 1, dtype, order)


@function()
def empty_like(prototype: Any, dtype: Any = None, order: str = "C", subok: bool = False, shape: Any = None) -> Any:
    return zeros(prototype.shape if shape is None else shape, dtype_or(dtype, prototype.dtype), order)


@function(operands=0)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, ctx: Any = None) -> Any:
    start, stop, step = (each.item() if hasattr(each, "item") else each for each in (start, stop, step))
    start, stop = (0, start) if stop is None else (start, stop)
    if (step := 1 if step is None else step) == 0:
        raise ZeroDivisionError("arange: step cannot be 0.")
    if (stop - start) / step <= 0:
        return zeros(0, dtype)
    return primitive("_arange", start=start, stop=stop, step=step, dtype=dtype_or(dtype))


def _spaced(start: Any, stop: Any, num: int, endpoint: bool, axis: int) -> Any:
    if axis:
        raise NotImplementedError(refusal(f"Spacing values along axis={axis}"))
    return primitive("_linspace", start=start, stop=stop, num=num, endpoint=bool(endpoint), dtype=FLOAT64)


@function(operands=0, outputs=lambda arguments: 2 if arguments["retstep"] else None)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    ctx: Any = None,
) -> Any:
    values = _spaced(start, stop, num, endpoint, axis)
    values = values if is_float(dtype_or(dtype)) else primitive("floor", values)
    if not retstep:
        return values
    step = float(stop - start) / (num - bool(endpoint)) if num > bool(endpoint) else math.nan
    return values, constant(step, FLOAT64) if is_outlining() else step


@function(operands=0)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Any = None,
    axis: int = 0,
    ctx: Any = None,
) -> Any:
    return base ** _spaced(start, stop, num, endpoint, axis)


@function(operands=0)
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, order: str = "C", ctx: Any = None) -> Any:
    require_c_order(order)
    if M == 0:
        return zeros((N, 0), dtype)
    return primitive("_eye", N=N, M=M, k=k, dtype=dtype_or(dtype))


@function(operands=0)
def identity(n: int, dtype: Any = None, ctx: Any = None) -> Any:
    return eye(n, dtype=dtype)


@function(operands=0)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None, ctx: Any = None) -> Any:
    return offsets(N, N if M is None else M) <= k


def _along(values: Any, axis: int, shape: tuple[int, ...]) -> Any:
    """Values along one axis, repeated along the others."""
    return stretched(reshaped(values, with_length((1,) * len(shape), axis, values.size)), shape)


@function(operands=0, typing=Typing(SAME.computes, lambda dtype: INT32))
def indices(dimensions: Any, dtype: Any = None, ctx: Any = None) -> Any:
    if not (shape := as_shape(dimensions)):
        return zeros(0, dtype_or(dtype, INT32))
    return primitive("stack", *(_along(counting(length), axis, shape) for axis, length in enumerate(shape)))


@function()
def _grid(values: Any, axis: int, others: Any, sparse: bool) -> Any:
    lengths = tuple(each.size if hasattr(each, "size") else np.size(each) for each in others)
    return _along(values, axis, with_length((1,) * len(others), axis, values.size) if sparse else lengths)


@plain_function()
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list[Any]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    return [_grid(each, axis, [xi[at] for at in axes], sparse) for each, axis in zip(xi, axes)]


def _window(name: str, *weights: float) -> None:
    """A sum of cosines, of 0, 1, 2... turns."""

    @function(name, operands=0)
    def body(M: int, dtype: Any = None, ctx: Any = None) -> Any:
        if M <= 1:
            return ones(max(M, 0), dtype)
        angles = _spaced(0, 2 * math.pi, M, True, 0)
        return sum(weight * primitive("cos", angles * turns) for turns, weight in enumerate(weights))


_window("hanning", 0.5, -0.5)
_window("hamming", 0.54, -0.46)
_window("blackman", 0.42, -0.5, 0.08)
