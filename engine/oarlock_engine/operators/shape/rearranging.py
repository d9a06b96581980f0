"""Operators that reorder, repeat or pad elements."""

import dataclasses
import math
from typing import Literal

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis, require_rank
from oarlock_engine.operators.math.sums import total
from oarlock_engine.operators.shape.slicing import window_along
from oarlock_engine.operators.shape.views import View
from oarlock_engine.support.errors import EngineError


class AxisPermutation(Operator):
    reads = ("grad",)

    def order(self, rank: int) -> list[int]:
        """For each axis of the output, which of the input's it is."""
        raise NotImplementedError

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [tuple(shapes[0][axis] for axis in self.order(len(shapes[0])))]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0].transpose(self.order(inputs[0].ndim))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        order = self.order(grads[0].ndim)
        return [grads[0].transpose([order.index(axis) for axis in range(len(order))])]


@register("transpose")
class Transpose(AxisPermutation):
    """The data with its axes in the order `axes`, or reversed."""

    axes: Shape = ()

    precision = "follows"

    def order(self, rank: int) -> list[int]:
        order = [normalize_axis(axis, rank) for axis in self.axes or reversed(range(rank))]
        if sorted(order) != list(range(rank)):
            raise EngineError(f"axes={self.axes} must name each of the input's {rank} axes once.")
        return order


@register("SwapAxis", "swapaxes")
class SwapAxis(AxisPermutation):
    """The data with two axes exchanged."""

    dim1: int = 0
    dim2: int = 0

    precision = "follows"

    def order(self, rank: int) -> list[int]:
        first, second = normalize_axis(self.dim1, rank), normalize_axis(self.dim2, rank)
        return [{first: second, second: first}.get(axis, axis) for axis in range(rank)]


@register("reshape_like")
class ReshapeLike(View):
    """`lhs` with its axes `lhs_begin:lhs_end` reshaped to the axes `rhs_begin:rhs_end` of `rhs`."""

    lhs_begin: int | None = None
    lhs_end: int | None = None
    rhs_begin: int | None = None
    rhs_end: int | None = None

    inputs = ("lhs", "rhs")
    no_gradient = any_dtype = ("rhs",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        lhs, rhs = shapes
        begin, end, _ = slice(self.lhs_begin, self.lhs_end).indices(len(lhs))
        old, new = lhs[begin:end], rhs[self.rhs_begin : self.rhs_end]
        if (lhs and not old) or (rhs and not new) or math.prod(old) != math.prod(new):
            raise EngineError(f"the axes {old} of lhs {lhs} cannot be reshaped to the axes {new} of rhs {rhs}.")
        return [(*lhs[:begin], *new, *lhs[end:])]


@register("tile")
class Tile(Operator):
    """The whole array repeated `reps` times along each axis. The shorter of `reps` and the shape gains leading 1s."""

    reps: Shape

    reads = ("grad",)
    keeps_layout = True

    def _counts_and_lengths(self, shape: Shape) -> list[tuple[int, int]]:
        rank = max(len(shape), len(self.reps))
        return list(zip((1,) * (rank - len(self.reps)) + self.reps, (1,) * (rank - len(shape)) + shape))

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if any(count < 0 or not (count or self.has_numpy_shapes) for count in self.reps):
            raise EngineError(f"reps={self.reps} must all be positive.")
        return [tuple(count * length for count, length in self._counts_and_lengths(shapes[0]))]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.tile(inputs[0], self.reps or (1,))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        copies = grads[0].reshape([size for pair in self._counts_and_lengths(call.inputs[0].shape) for size in pair])
        return [total(copies, range(0, copies.ndim, 2))]


@register("repeat")
class Repeat(Operator):
    """Each element repeated along an axis. With no axis, the data is flattened first."""

    repeats: int
    axis: int | None = None

    reads = ("grad",)
    keeps_layout = True

    def _shape_and_axis(self, shape: Shape) -> tuple[Shape, int]:
        return ((math.prod(shape),), 0) if self.axis is None else (shape, normalize_axis(self.axis, len(shape)))

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if self.repeats < 0 or not (self.repeats or self.has_numpy_shapes):
            raise EngineError(f"repeats={self.repeats} must be positive.")
        shape, axis = self._shape_and_axis(shapes[0])
        return [(*shape[:axis], shape[axis] * self.repeats, *shape[axis + 1 :])]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        shape, axis = self._shape_and_axis(inputs[0].shape)
        return [call.xp.repeat(inputs[0].reshape(shape), self.repeats, axis)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        shape, axis = self._shape_and_axis(call.inputs[0].shape)
        return [total(grads[0].reshape(*shape[: axis + 1], self.repeats, *shape[axis + 1 :]), axis + 1)]


@register("reverse", "flip")
class Reverse(Operator):
    """The data in the opposite order along the given axes."""

    axis: Shape

    reads = ("grad",)
    same_shape = True
    precision = "follows"

    def _axes(self, rank: int) -> tuple[int, ...]:
        return tuple({normalize_axis(axis, rank) for axis in self.axis})

    def output_shapes(self, shapes: Shapes) -> Shapes:
        self._axes(len(shapes[0]))
        return shapes

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.flip(inputs[0], self._axes(inputs[0].ndim))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return self.forward(call, grads)


@register("Pad", "pad")
class Pad(Operator):
    """The data with a border: a constant, the edge repeated, or a reflection about the edge.

    `pad_width` holds the widths before and after each axis in turn.
    """

    mode: Literal["constant", "edge", "reflect"]
    pad_width: Shape
    constant_value: float = 0.0

    reads = ("grad",)
    keeps_layout = True
    precision = "follows"

    @property
    def _widths(self) -> list[tuple[int, int]]:
        return list(zip(self.pad_width[::2], self.pad_width[1::2]))

    def output_shapes(self, shapes: Shapes) -> Shapes:
        shape = shapes[0]
        if len(self.pad_width) != 2 * len(shape) or min(self.pad_width) < 0:
            raise EngineError(f"pad_width={self.pad_width} must hold two widths of 0 or more per axis of {shape}.")
        if self.mode == "reflect" and any(max(widths) >= length for widths, length in zip(self._widths, shape)):
            raise EngineError(f"a reflection must be shorter than its axis, but {shape} gets {self.pad_width}.")
        return [tuple(length + sum(widths) for widths, length in zip(self._widths, shape))]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        options = {"constant_values": self.constant_value} if self.mode == "constant" else {}
        return [call.xp.pad(inputs[0], self._widths, self.mode, **options)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        gradient = grads[0]
        for axis, (before, after) in enumerate(self._widths):
            if before or after:
                gradient = self._folded(call, gradient, axis, before, after)
        return [gradient]

    def _folded(self, call: Call, padded: Array, axis: int, before: int, after: int) -> Array:
        """The gradient without one axis's border, which is added to the elements that it copied."""
        end = padded.shape[axis] - after
        head, inner, tail = (padded[window_along(axis, *part)] for part in ((0, before), (before, end), (end, None)))
        if self.mode == "constant":
            return inner
        inner = inner.copy()
        if self.mode == "edge":
            inner[window_along(axis, 0, 1)] += total(head, axis, keepdims=True)
            inner[window_along(axis, -1, None)] += total(tail, axis, keepdims=True)
        else:
            inner[window_along(axis, 1, 1 + before)] += call.xp.flip(head, axis)
            inner[window_along(axis, -1 - after, -1)] += call.xp.flip(tail, axis)
        return inner


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlockShuffle(Operator):
    """Moves square blocks of pixels to and from the channels, where a pixel's place in its block varies slowest."""

    block_size: int

    reads = ("grad",)
    keeps_layout = True

    def __post_init__(self) -> None:
        if self.block_size < 1:
            raise EngineError(f"block_size={self.block_size} must be positive.")

    def _to_space(self, array: Array) -> Array:
        batch, _, height, width = array.shape
        return array.reshape(batch, self.block_size, self.block_size, -1, height, width).transpose(0, 3, 4, 1, 5, 2)

    def _to_depth(self, array: Array) -> Array:
        (batch, channels, height, width), block = array.shape, self.block_size
        return array.reshape(batch, channels, height // block, block, width // block, block).transpose(0, 3, 5, 1, 2, 4)


@register("depth_to_space")
class DepthToSpace(BlockShuffle):
    """Channels spread into blocks of pixels: (N, C, H, W) becomes (N, C / b², H * b, W * b)."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_rank(shapes[0], 4)
        (batch, channels, height, width), block = shapes[0], self.block_size
        if channels % block**2:
            raise EngineError(f"the channels of {shapes[0]} must be a multiple of block_size squared, {block**2}.")
        return [(batch, channels // block**2, height * block, width * block)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._to_space(inputs[0])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._to_depth(grads[0])]


@register("space_to_depth")
class SpaceToDepth(BlockShuffle):
    """Blocks of pixels gathered into channels: (N, C, H, W) becomes (N, C * b², H / b, W / b)."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_rank(shapes[0], 4)
        (batch, channels, height, width), block = shapes[0], self.block_size
        if height % block or width % block:
            raise EngineError(f"the height and width of {shapes[0]} must be multiples of block_size={block}.")
        return [(batch, channels * block**2, height // block, width // block)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._to_depth(inputs[0])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._to_space(grads[0])]


@register("diag")
class Diag(Operator):
    """The k-th diagonal of two axes, as a new last axis; or for a vector, the matrix with that diagonal."""

    k: int = 0
    axis1: int = 0
    axis2: int = 1

    reads = ("grad",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        shape = shapes[0]
        if len(shape) == 1:
            return [(shape[0] + abs(self.k),) * 2]
        rows, columns = normalize_axis(self.axis1, len(shape)), normalize_axis(self.axis2, len(shape))
        length = min(shape[rows] + min(self.k, 0), shape[columns] - max(self.k, 0))
        if rows == columns or length < 1:
            raise EngineError(f"axes {rows} and {columns} of {shape} have no diagonal k={self.k}.")
        return [(*(size for axis, size in enumerate(shape) if axis not in (rows, columns)), length)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        (data,) = inputs
        if data.ndim == 1:
            return [call.xp.diag(data, self.k)]
        return [data.diagonal(self.k, self.axis1 % data.ndim, self.axis2 % data.ndim)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (grad,), shape = call.xp, grads, call.inputs[0].shape
        if len(shape) == 1:
            return [grad.diagonal(self.k)]
        gradient, steps = xp.zeros(shape, grad.dtype), xp.arange(grad.shape[-1])
        matrices = xp.moveaxis(gradient, (self.axis1, self.axis2), (-2, -1))
        matrices[..., steps + max(-self.k, 0), steps + max(self.k, 0)] = grad
        return [gradient]
