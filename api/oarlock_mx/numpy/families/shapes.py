"""Functions that change an array's shape, or move its elements about."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import INT64, Array, Shape, Spec
from oarlock_engine.ir.devices import Device
from oarlock_engine.operators.shape.broadcasting import broadcast_shapes
from oarlock_engine.operators.shape.exact import ExactBroadcast
from oarlock_engine.support.errors import refusal
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._function import function, plain_function
from oarlock_mx.numpy._primitives import constant, primitive, reshaped


def as_shape(lengths: Any) -> Shape:
    """From one number or several."""
    is_several = isinstance(lengths, Sequence) or getattr(lengths, "ndim", 0) > 0
    return tuple(map(operator.index, lengths if is_several else [lengths]))


def as_axis(axis: Any, rank: int) -> int:
    """Counted from the start."""
    return np.lib.array_utils.normalize_axis_index(operator.index(axis), rank)


def as_axes(axes: Any, rank: int) -> Shape:
    """Counted from the start. None means all."""
    return tuple(range(rank)) if axes is None else np.lib.array_utils.normalize_axis_tuple(as_shape(axes), rank)


def require_c_order(order: str, meaning_it: Sequence[str] = ("C", "K", "A")) -> None:
    if order not in meaning_it:
        raise NotImplementedError(refusal(f"order={order!r}"))


def flat(a: Any) -> Any:
    return reshaped(a, (a.size,))


def flat_unless(a: Any, axis: Any) -> tuple[Any, int]:
    """The array and its axis; or for no axis, and for a scalar, a vector and 0."""
    a = flat(a) if axis is None or not a.ndim else a
    return a, as_axis(axis or 0, a.ndim)


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def with_rank(a: Any, rank: int) -> Any:
    """With axes added in front, if it has too few."""
    return reshaped(a, (1,) * (rank - a.ndim) + a.shape)


def cut(a: Any, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Any:
    """A slice of one axis."""
    whole = (None,) * axis
    return primitive("slice", a, begin=(*whole, start), end=(*whole, stop), step=(*whole, step))


def permuted(a: Any, order: Sequence[int]) -> Any:
    return a if list(order) == list(range(a.ndim)) else primitive("transpose", a, axes=tuple(order))


def stretched(a: Any, shape: Shape) -> Any:
    """Broadcast to the shape."""
    if len(shape) < a.ndim:
        raise ValueError(f"an array of shape {a.shape} cannot be broadcast to {shape}.")
    return a if a.shape == shape else primitive(ExactBroadcast, with_rank(a, len(shape)), shape=shape)


def places_passed(places: Any, length: int) -> Any:
    """For each position below `length`, how many of `places` are at it or before. None of those exceeds `length`."""
    rows, ones = reshaped(places, (1, places.size)), primitive("ones_like", places)
    return primitive("cumsum", cut(primitive("_backward_gather_nd", ones, rows, shape=(length + 1,)), 0, None, length))


@function()
def reshape(a: Any, newshape: Any, order: str = "C", out: Any = None) -> Any:
    require_c_order(order)
    shape = as_shape(newshape)
    rest = math.prod(length for length in shape if length != -1)
    if shape.count(-1) == 1 and rest > 0 and not a.size % rest:
        shape = tuple(a.size // rest if length == -1 else length for length in shape)
    return reshaped(a, shape)


function("_reshape_view", gives_view=True)(reshape.body)


@function()
def ravel(x: Any, order: str = "C") -> Any:
    require_c_order(order)
    return flat(x)


@function()
def expand_dims(a: Any, axis: Any) -> Any:
    rank = a.ndim + len(as_shape(axis))
    added, lengths = as_axes(axis, rank), iter(a.shape)
    return reshaped(a, tuple(1 if each in added else next(lengths) for each in range(rank)))


@function()
def squeeze(a: Any, axis: Any = None, out: Any = None) -> Any:
    if axis is None:
        return reshaped(a, tuple(length for length in a.shape if length != 1))
    shape = a.shape or (1,)
    axes = as_axes(axis, len(shape))
    if any(shape[each] != 1 for each in axes):
        raise ValueError(f"only axes of length 1 can be squeezed out, but axis={axis} for shape {a.shape}.")
    return reshaped(a, tuple(length for each, length in enumerate(shape) if each not in axes))


def at_least(a: Any, rank: int) -> Any:
    """A third axis goes last, and the others first."""
    a = with_rank(a, min(rank, 2))
    return reshaped(a, a.shape + (1,) * (rank - a.ndim))


def _at_least(rank: int) -> Callable[..., Any]:
    one = function(f"_atleast_{rank}d")(lambda a: at_least(a, rank))
    return lambda *arys: one(arys[0]) if len(arys) == 1 else [*map(one, arys)]


for _rank in (1, 2, 3):
    plain_function(f"atleast_{_rank}d")(_at_least(_rank))


@function()
def transpose(a: Any, axes: Any = None) -> Any:
    order = as_axes(axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise ValueError(f"axes={axes} must name each of the {a.ndim} axes once.")
    return permuted(a, order)


@function()
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    return primitive("SwapAxis", a, dim1=axis1, dim2=axis2)


@function()
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    moved = dict(zip(as_axes(destination, a.ndim), as_axes(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return permuted(a, [moved[axis] if axis in moved else next(others) for axis in range(a.ndim)])


@function()
def flip(m: Any, axis: Any = None, out: Any = None) -> Any:
    axes = as_axes(axis, m.ndim)
    return primitive("reverse", m, axis=axes) if axes else m


@function()
def flipud(m: Any) -> Any:
    return flip(m, 0)


@function()
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@function()
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = as_axes(axes, m.ndim)
    flipped = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@function()
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    rolled = flat(a) if axis is None else a
    for steps, each in np.broadcast(as_shape(shift), as_shape(0 if axis is None else axis)):
        along = as_axis(each, rolled.ndim)
        if rolled.size and (moved := int(steps) % rolled.shape[along]):
            rolled = primitive("Concat", cut(rolled, along, -moved, None), cut(rolled, along, None, -moved), dim=along)
    return reshaped(rolled, a.shape)


@function()
def broadcast_to(array: Any, shape: Any) -> Any:
    """A length of -2 is the array's own."""
    wanted = as_shape(shape)
    own = (-2,) * (len(wanted) - array.ndim) + array.shape
    return stretched(array, tuple(kept if length == -2 else length for length, kept in zip(wanted, own)))


def broadcast_arrays(*arrays: Any) -> list[Any]:
    shape = broadcast_shapes(*(each.shape for each in arrays))
    return [stretched(each, shape) for each in arrays]


@function()
def _broadcast_with(a: Any, others: Any) -> Any:
    return stretched(a, broadcast_shapes(*map(shape_, others)))


@plain_function("broadcast_arrays")
def _broadcast_each(*args: Any) -> list[Any]:
    return [_broadcast_with(each, args) for each in args]


@function()
def tile(A: Any, reps: Any) -> Any:
    counts = as_shape(reps)
    return primitive("tile", with_rank(A, len(counts)), reps=counts) if counts else A


@function()
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = flat_unless(a, axis)
    if len(counts := as_shape(repeats)) == 1:
        return primitive("repeat", a, repeats=counts[0], axis=axis)
    if len(counts) != a.shape[axis] or min(counts, default=0) < 0:
        raise ValueError(f"it takes one count of 0 or more, or one for each of the {a.shape[axis]} slices.")
    return primitive("take", a, places_passed(constant(np.cumsum(counts), INT64), sum(counts)), axis=axis)


@function()
def resize(a: Any, new_shape: Any) -> Any:
    size = math.prod(shape := as_shape(new_shape))
    if not a.size:
        return primitive("_zeros", shape=shape, dtype=a.dtype)
    return reshaped(cut(tile(flat(a), -(-size // a.size)), 0, None, size), shape)


@plain_function()
def shape_(a: Any) -> Shape:
    return a.shape if hasattr(a, "shape") else np.shape(a)


@plain_function()
def ndim(a: Any) -> int:
    return len(shape_(a))


@plain_function()
def size_(a: Any, axis: int | None = None) -> int:
    return math.prod(shape_(a)) if axis is None else shape_(a)[axis]


@plain_function("shares_memory", "may_share_memory")
def shares_memory(a: NDArray, b: NDArray, max_work: int | None = None) -> bool:
    if not (a.size and b.size and (a is b or (a._memory is not None and a._memory is b._memory))):
        return False
    if (device := a._device) is not b._device:
        return True
    return bool(device.to_host(device.run(_overlap, a._stored, b._stored, gives=Spec((), np.dtype(bool)))))


def _overlap(device: Device, a: Array, b: Array) -> Array:
    """Views are contiguous, so their bounds decide."""
    return device.array(np.array(device.xp.may_share_memory(a, b)))
