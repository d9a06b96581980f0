"""Reading images at positions that the network computes. A grid is (N, 2, H, W): x and then y, each from -1 to 1."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import Array, DType, MaybeArray, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.math.sums import accumulator, product, total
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


class Corner(NamedTuple):
    """One of the four pixels around each point. Outside the image, its weight and their slopes are zero."""

    pixels: tuple[Array, ...]
    weight: Array
    slope_x: Array
    slope_y: Array


def _corners(xp: Any, image: Shape, grid: Array) -> Iterator[Corner]:
    count, channels, height, width = image
    grid = grid.reshape(count, 2, 1, -1)
    examples, planes = xp.arange(count)[:, None, None], xp.arange(channels)[:, None]

    def neighbours(coordinate: Array, length: int) -> Iterator[tuple[Array, Array, Array]]:
        position = (coordinate + 1) * (length - 1) / 2
        below = xp.floor(position)
        for pixel, share, sign in ((below, 1 - (position - below), -1), (below + 1, position - below, 1)):
            inside = (pixel >= 0) & (pixel < length)
            slope = inside.astype(share.dtype) * (sign * (length - 1) / 2)
            yield xp.where(inside, pixel, 0).astype(np.int64), share * inside, slope

    for (x, across, slope_x), (y, down, slope_y) in itertools.product(
        neighbours(grid[:, 0], width), neighbours(grid[:, 1], height)
    ):
        yield Corner((examples, planes, y, x), across * down, slope_x * down, across * slope_y)


def _sample(xp: Any, image: Array, grid: Array) -> Array:
    return xp.asarray(sum(image[corner.pixels] * corner.weight for corner in _corners(xp, image.shape, grid)))


def _sample_gradients(call: Call, grad: Array, image: Array, grid: Array) -> tuple[MaybeArray, Array]:
    xp, grad = call.xp, grad.reshape(*image.shape[:2], -1)
    of_image = xp.zeros(image.shape, accumulator(grad.dtype, grad.shape[2])) if call.needs_grad[0] else None
    of_grid = xp.zeros((len(image), 2, grad.shape[2]), grad.dtype)
    for corner in _corners(xp, image.shape, grid):
        if of_image is not None:
            xp.add.at(of_image, corner.pixels, (grad * corner.weight).astype(of_image.dtype, copy=False))
        pull = total(grad * image[corner.pixels], 1, keepdims=True)
        of_grid += pull * xp.concatenate([corner.slope_x, corner.slope_y], axis=1)
    return of_image, of_grid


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
class BilinearSampler(Operator):
    """The images, interpolated at the grid's points. Beyond their edges they are zero."""

    inputs = ("data", "grid")
    hints = ("cudnn_off",)
    reads = ("grad", "inputs")
    scatters = True

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data, grid = shapes
        require_rank(data, 4)
        if len(grid) != 4 or grid[:2] != (data[0], 2):
            raise EngineError(f"grid must have shape ({data[0]}, 2, H, W), not {grid}.")
        return [data[:2] + grid[2:]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_sample(call.xp, *inputs)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return _sample_gradients(call, grads[0], *inputs)


@register("SpatialTransformer")
class SpatialTransformer(Operator):
    """Each image resampled through its own affine matrix, a row of `loc`: GridGenerator and BilinearSampler in one."""

    target_shape: Shape = (0, 0)
    transform_type: Literal["affine"]
    sampler_type: Literal["bilinear"]

    inputs = ("data", "loc")
    hints = ("cudnn_off",)
    reads = ("grad", "inputs")
    scatters = True

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [shapes[0], shapes[0] and (shapes[0][0], 6)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_rank(shapes[0], 4)
        _require_target(self.target_shape)
        return [shapes[0][:2] + self.target_shape]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_sample(call.xp, inputs[0], _affine_grid(call.xp, inputs[1], self.target_shape))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        grid = _affine_grid(call.xp, inputs[1], self.target_shape)
        of_image, of_grid = _sample_gradients(call, grads[0], inputs[0], grid)
        return [of_image, _affine_gradient(call.xp, of_grid, self.target_shape)]
