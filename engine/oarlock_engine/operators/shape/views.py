"""Operators that give their input's memory another shape, or just another name."""

import math

from oarlock_engine.ir.arrays import UNKNOWN, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis
from oarlock_engine.support.errors import EngineError


class View(Operator):
    is_view = True
    reads = ("grad",)

    def input_shapes(self, shapes: PartialShapes, outputs: PartialShapes) -> PartialShapes:
        data, output = shapes[0], outputs[0]
        if data is None or output is None or UNKNOWN in output or data.count(UNKNOWN) != 1 or 0 in data:
            return shapes
        length, rest = divmod(math.prod(output), math.prod(n for n in data if n != UNKNOWN))
        return shapes if rest else [tuple(length if n == UNKNOWN else n for n in data), *shapes[1:]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0]]


@register("_copy", "identity")
class IdentityOp(View):
    """The input, unchanged."""

    same_shape = True


@register("BlockGrad", "stop_gradient")
class BlockGrad(View):
    """The input, with no gradient flowing back to it."""

    same_shape = True
    no_gradient = ("data",)


@register("Flatten", "flatten")
class FlattenOp(View):
    """Every axis but the first, merged into one."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(shapes[0][0], math.prod(shapes[0][1:]))]


@register("expand_dims")
class ExpandDims(View):
    """The input with a new axis of length 1."""

    axis: int

    def output_shapes(self, shapes: Shapes) -> Shapes:
        axis = normalize_axis(self.axis, len(shapes[0]) + 1)
        return [(*shapes[0][:axis], 1, *shapes[0][axis:])]


@register("squeeze")
class Squeeze(View):
    """The input without the given axes, or without all that have length 1."""

    axis: Shape | None = None

    def output_shapes(self, shapes: Shapes) -> Shapes:
        shape = shapes[0]
        if self.axis is None:
            dropped = {axis for axis, length in enumerate(shape) if length == 1}
        else:
            dropped = {normalize_axis(axis, len(shape)) for axis in self.axis}
        for axis in dropped:
            if shape[axis] != 1:
                raise EngineError(f"axis {axis} of {shape} cannot be squeezed, since its length is not 1.")
        return [tuple(length for axis, length in enumerate(shape) if axis not in dropped)]


@register("Reshape", "reshape")
class Reshape(View):
    """The same values in another shape.

    In `shape`, 0 keeps an axis, -1 is inferred, -2 keeps all remaining axes, -3 merges two, and -4 splits one into the
    two lengths that follow. With `reverse`, axes are matched from the right.
    """

    shape: Shape = ()
    reverse: bool = False
    target_shape: Shape = ()
    keep_highest: bool = False

    def output_shapes(self, shapes: Shapes) -> Shapes:
        source = shapes[0]
        if self.shape:
            order = -1 if self.reverse else 1
            try:
                lengths = _decode_shape(source[::order], self.shape[::order])[::order]
            except IndexError:
                raise EngineError(f"shape={self.shape} needs more axes than the input {source} has.") from None
        elif self.target_shape:
            lengths = [length or -1 for length in self.target_shape]
            if self.keep_highest:
                lengths[0] = source[0]
        elif self.has_numpy_shapes and not self.has_legacy_shapes:
            lengths = []
        else:
            raise EngineError("the attribute 'shape' is required.")
        size, known = math.prod(source), math.prod(length for length in lengths if length != -1)
        if lengths.count(-1) == 1 and known > 0:
            lengths[lengths.index(-1)] = size // known
        if math.prod(lengths) != size or any(length < 0 for length in lengths):
            raise EngineError(f"the input {source} cannot be reshaped to {self.shape or self.target_shape}.")
        return [tuple(lengths)]


def _decode_shape(source: Shape, codes: Shape) -> list[int]:
    """The lengths that Reshape's codes stand for, with -1 left in place."""
    lengths: list[int] = []
    axis = 0
    pending = list(codes)
    while pending:
        code = pending.pop(0)
        if code == -2:
            lengths += source[axis:]
            axis = len(source) - 1
        elif code == -3:
            lengths.append(source[axis] * source[axis + 1])
            axis += 1
        elif code == -4:
            first, second = pending.pop(0), pending.pop(0)
            first = source[axis] // max(second, 1) if first == -1 else first
            second = source[axis] // max(first, 1) if second == -1 else second
            if first * second != source[axis]:
                raise EngineError(f"an axis of length {source[axis]} cannot be split into {first} and {second}.")
            lengths += [first, second]
        else:
            lengths.append(code or source[axis])
        axis += 1
    return lengths


@register("_identity_with_attr_like_rhs")
class IdentityLike(Operator):
    """`lhs`. It has the shape of `rhs`, so inference finds either from the other."""

    inputs = ("lhs", "rhs")
    no_gradient = any_dtype = ("rhs",)
    reads = ("grad",)
    same_shape = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return inputs[:1]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return grads
