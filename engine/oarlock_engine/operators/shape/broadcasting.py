"""Operators that repeat their input along axes of length 1."""

import itertools

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis
from oarlock_engine.operators.math.sums import total
from oarlock_engine.support.errors import EngineError


def broadcast_shapes(*shapes: Shape) -> Shape:
    """As NumPy's, for lengths that are free too."""
    found = []
    for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(longer := {length for length in lengths if length != 1}) > 1:
            raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast.")
        found.append(longer.pop() if longer else 1)
    return tuple(found[::-1])


def sum_to_shape(grad: Array, shape: Shape) -> Array:
    """The gradient of an array of `shape`, from that of its broadcast form."""
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if length != grad.shape[axis])
    return total(grad, axes).reshape(shape) if axes else grad


class Broadcast(Operator):
    reads = ("grad",)
    keeps_layout = True

    def _lengths(self, shapes: Shapes) -> dict[int, int]:
        """The length that is asked for, by axis."""
        raise NotImplementedError

    def output_shapes(self, shapes: Shapes) -> Shapes:
        source, lengths = shapes[0], self._lengths(shapes)
        target = tuple(lengths.get(axis, length) for axis, length in enumerate(source))
        if any(new < 0 or old not in (1, new) for old, new in zip(source, target)):
            raise EngineError(f"only axes of length 1 can be broadcast, so {source} cannot become {target}.")
        return [target]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.broadcast_to(inputs[0], call.outputs[0].shape)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [sum_to_shape(grads[0], call.inputs[0].shape)]


def _require_same_rank(source: Shape, target: Shape) -> None:
    if len(source) != len(target):
        raise EngineError(f"broadcasting keeps the number of dimensions, so {source} cannot become {target}.")


@register("broadcast_to")
class BroadcastTo(Broadcast):
    """The input, repeated to fill `shape`, in which a 0 keeps the input's length."""

    shape: Shape

    def _lengths(self, shapes: Shapes) -> dict[int, int]:
        _require_same_rank(shapes[0], self.shape)
        return {axis: length for axis, length in enumerate(self.shape) if length}


@register("broadcast_axis", "broadcast_axes")
class BroadcastAxis(Broadcast):
    """The input, with each `axis` repeated to its `size`."""

    axis: Shape = ()
    size: Shape = ()

    def _lengths(self, shapes: Shapes) -> dict[int, int]:
        if len(self.axis) != len(self.size):
            raise EngineError(f"each axis needs one size, but axis={self.axis} and size={self.size}.")
        return {normalize_axis(axis, len(shapes[0])): size for axis, size in zip(self.axis, self.size)}


@register("broadcast_like")
class BroadcastLike(Broadcast):
    """`lhs`, repeated to the shape of `rhs`; or only along `lhs_axes`, to the lengths of `rhs_axes`."""

    inputs = ("lhs", "rhs")
    no_gradient = any_dtype = ("rhs",)
    keeps_layout = False

    lhs_axes: Shape | None = None
    rhs_axes: Shape | None = None

    def _lengths(self, shapes: Shapes) -> dict[int, int]:
        lhs, rhs = shapes
        if self.lhs_axes is None and self.rhs_axes is None:
            _require_same_rank(lhs, rhs)
            return dict(enumerate(rhs))
        if not self.lhs_axes or not self.rhs_axes or len(self.lhs_axes) != len(self.rhs_axes):
            raise EngineError(f"lhs_axes={self.lhs_axes} and rhs_axes={self.rhs_axes} must pair up one or more axes.")
        return {
            normalize_axis(own, len(lhs)): rhs[normalize_axis(other, len(rhs))]
            for own, other in zip(self.lhs_axes, self.rhs_axes)
        }
