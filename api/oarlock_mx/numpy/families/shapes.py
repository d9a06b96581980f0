"""Functions that move elements about."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Shape
from oarlock_engine.operators.shape.exact import ExactBroadcast
from oarlock_engine.support.errors import refusal
from oarlock_mx.base import MXNetError
from oarlock_mx.numpy._function import function
from oarlock_mx.numpy._primitives import primitive, reshaped


def as_shape(lengths: Any) -> Shape:
    """From one number or several."""
    is_several = isinstance(lengths, Sequence) or getattr(lengths, "ndim", 0) > 0
    return tuple(map(operator.index, lengths if is_several else [lengths]))


def as_axes(axes: Any, rank: int) -> Shape:
    """Counted from the start. None means all."""
    return tuple(range(rank)) if axes is None else np.lib.array_utils.normalize_axis_tuple(as_shape(axes), rank)


def require_c_order(order: str) -> None:
    if order not in ("C", "K", "A"):
        raise NotImplementedError(refusal(f"order={order!r}"))


@function(gives_view=True)
def reshape(a: Any, newshape: Any, order: str = "C") -> Any:
    require_c_order(order)
    shape = as_shape(newshape)
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0 and not a.size % rest:
        shape = tuple(a.size // rest if length == -1 else length for length in shape)
    return reshaped(a, shape)


@function()
def transpose(a: Any, axes: Any = None) -> Any:
    order = as_axes(axes, a.ndim)[:: -1 if axes is None else 1]
    return primitive("transpose", a, axes=order) if a.ndim else a


@function()
def broadcast_to(array: Any, shape: Any) -> Any:
    if len(shape := as_shape(shape)) < array.ndim:
        raise MXNetError(f"An array of shape {array.shape} cannot be broadcast to {shape}.")
    if array.shape == shape:
        return array
    return primitive(ExactBroadcast, reshaped(array, (1,) * (len(shape) - array.ndim) + array.shape), shape=shape)


def broadcast_arrays(*arrays: Any) -> list[Any]:
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    return [each if each.shape == shape else broadcast_to(each, shape) for each in arrays]


@function(takes_lists=True)
def concatenate(seq: Any, axis: int | None = 0, out: Any = None) -> Any:
    if axis is None:
        seq, axis = [reshape(each, -1) for each in seq], 0
    return primitive("Concat", *seq, dim=axis)


@function(takes_lists=True)
def stack(arrays: Any, axis: int = 0, out: Any = None) -> Any:
    return primitive("stack", *arrays, axis=axis)
