"""Reading images at positions that the network computes. A grid is (N, 2, H, W): x and then y, each from -1 to 1."""

from typing import Any, Literal

import numpy as np

from oarlock_engine.ir.arrays import Array, DType, MaybeArray, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.math.sums import accumulator, product
from oarlock_engine.operators.nn.taps import Line, TapOperator, Taps, as_image, as_table
from oarlock_engine.support.errors import EngineError


def _require_target(target_shape: Shape) -> None:
    if len(target_shape) != 2 or min(target_shape) < 1:
        raise EngineError(f"target_shape={target_shape} must be a positive height and width.")


def _lattice(xp: Any, lengths: Shape, dtype: DType) -> Array:
    """(3, H * W): x, y and 1 for each pixel."""
    height, width = lengths
    points = xp.ones((3, height, width), dtype)
    points[0] = xp.linspace(-1, 1, width)
    points[1] = xp.linspace(-1, 1, height)[:, None]
    return points.reshape(3, -1)


def _affine_grid(xp: Any, matrices: Array, lengths: Shape) -> Array:
    return xp.matmul(matrices.reshape(-1, 2, 3), _lattice(xp, lengths, matrices.dtype))


def _affine_gradient(xp: Any, grad: Array, lengths: Shape) -> Array:
    return product(grad.reshape(len(grad), 2, -1), _lattice(xp, lengths, grad.dtype).T)


def _line(xp: Any, coordinates: Array, length: int) -> tuple[Line, Line]:
    """The two pixels around each coordinate, and their weights' slopes. Outside the image, both are zero."""
    position = (coordinates[..., None] + 1) * (length - 1) / 2
    below = xp.floor(position)
    pixels, shares = (
        xp.concatenate(pair, axis=-1) for pair in ([below, below + 1], [below + 1 - position, position - below])
    )
    inside = (pixels >= 0) & (pixels < length)
    line = Line(xp.where(inside, pixels, 0).astype(np.int64), shares * inside)
    slopes = inside.astype(shares.dtype) * ((length - 1) / 2)
    slopes[..., 0] *= -1
    return line, Line(line.pixels, slopes)


def _lines(xp: Any, image: Array, grid: Array) -> tuple[Array, tuple[Line, Line], tuple[Line, Line]]:
    """Each point's image, and its `_line` down and across."""
    grid, (height, width) = grid.reshape(len(image), 2, -1), image.shape[2:]
    return xp.arange(len(image))[:, None], _line(xp, grid[:, 1], height), _line(xp, grid[:, 0], width)


def _sample(call: Call, image: Array, grid: Array, sums: type[Taps]) -> Array:
    xp, (planes, (down, _), (across, _)) = call.xp, _lines(call.xp, image, grid)
    values = sums(xp, planes, down, across, image.shape[2:]).read(as_table(xp, image))
    return as_image(xp, values, call.outputs[0].shape)


def _sample_gradients(call: Call, grad: Array, image: Array, grid: Array, sums: type[Taps]) -> list[MaybeArray]:
    xp, lengths = call.xp, image.shape[2:]
    planes, (down, down_slope), (across, across_slope) = _lines(xp, image, grid)
    table, values, gradients = as_table(xp, image), as_table(xp, grad), list[MaybeArray]([None, None])
    if call.needs_grad[0]:
        # Every point may fall on one pixel, and only the portable sums can add in float64.
        of_table = xp.zeros(table.shape, accumulator(grad.dtype, len(values) // len(image)))
        Taps(xp, planes, down, across, lengths).spread(values, of_table)
        gradients[0] = as_image(xp, of_table.astype(grad.dtype, copy=False), image.shape)
    if call.needs_grad[1]:
        slopes = (down, across_slope), (down_slope, across)
        pulls = [sums(xp, planes, *lines, lengths).project(values, table) for lines in slopes]
        gradients[1] = xp.stack([pull.reshape(len(image), *grad.shape[2:]) for pull in pulls], axis=1)
    return gradients


@register("GridGenerator")
class GridGenerator(Operator):
    """A grid for BilinearSampler, from affine matrices (N, 6) or from a flow in pixels (N, 2, H, W)."""

    transform_type: Literal["affine", "warp"]
    target_shape: Shape = (0, 0)

    reads = ("grad",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        (shape,) = shapes
        if self.transform_type == "warp":
            if len(shape) != 4 or shape[1] != 2:
                raise EngineError(f"a flow must have shape (N, 2, H, W), not {shape}.")
            return [shape]
        _require_target(self.target_shape)
        if shape[1:] != (6,):
            raise EngineError(f"affine matrices must have shape (N, 6), not {shape}.")
        return [(shape[0], 2, *self.target_shape)]

    def _from_pixels(self, xp: Any, flow: Array) -> Array:
        height, width = flow.shape[2:]
        return xp.stack([flow[:, 0] / ((width - 1) / 2), flow[:, 1] / ((height - 1) / 2)], axis=1)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, (data,) = call.xp, inputs
        if self.transform_type == "affine":
            return [_affine_grid(xp, data, self.target_shape)]
        return [self._from_pixels(xp, data) + _lattice(xp, data.shape[2:], data.dtype)[:2].reshape(data.shape[1:])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        if self.transform_type == "affine":
            return [_affine_gradient(call.xp, grads[0], self.target_shape)]
        return [self._from_pixels(call.xp, grads[0])]


@register("BilinearSampler")
class BilinearSampler(TapOperator):
    """The images, interpolated at the grid's points. Beyond their edges they are zero."""

    inputs = ("data", "grid")
    hints = ("cudnn_off",)
    reads = ("grad", "inputs")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data, grid = shapes
        require_rank(data, 4)
        if len(grid) != 4 or grid[:2] != (data[0], 2):
            raise EngineError(f"grid must have shape ({data[0]}, 2, H, W), not {grid}.")
        return [data[:2] + grid[2:]]

    def forward(self, call: Call, inputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        return [_sample(call, inputs[0], inputs[1], sums)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        return _sample_gradients(call, grads[0], inputs[0], inputs[1], sums)


@register("SpatialTransformer")
class SpatialTransformer(TapOperator):
    """Each image resampled through its own affine matrix, a row of `loc`: GridGenerator and BilinearSampler in one."""

    target_shape: Shape = (0, 0)
    transform_type: Literal["affine"]
    sampler_type: Literal["bilinear"]

    inputs = ("data", "loc")
    hints = ("cudnn_off",)
    reads = ("grad", "inputs")

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [shapes[0], shapes[0] and (shapes[0][0], 6)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_rank(shapes[0], 4)
        _require_target(self.target_shape)
        return [shapes[0][:2] + self.target_shape]

    def forward(self, call: Call, inputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        return [_sample(call, inputs[0], _affine_grid(call.xp, inputs[1], self.target_shape), sums)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        grid = _affine_grid(call.xp, inputs[1], self.target_shape)
        of_image, of_grid = _sample_gradients(call, grads[0], inputs[0], grid, sums)
        if of_grid is None:
            return [of_image, None]
        return [of_image, _affine_gradient(call.xp, of_grid, self.target_shape).reshape(inputs[1].shape)]
