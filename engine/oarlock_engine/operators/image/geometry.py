"""Flipping, cropping and resizing."""

from typing import Any, ClassVar, Literal

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, Array, Shape
from oarlock_engine.ir.keys import uniform
from oarlock_engine.ir.operator import Arrays, Call, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.detection.boxes import constant
from oarlock_engine.operators.image.images import ImageOperator, RandomImageOperator, as_floats, require_images, within
from oarlock_engine.operators.math.sums import product
from oarlock_engine.operators.math.tables import define
from oarlock_engine.support.errors import EngineError
from oarlock_engine.support.imaging import opencv

_LINEAR, _CUBIC, _AREA, _BY_SIZE = 1, 2, 3, 9
_MOST_CHANNELS = 4
"""What every one of OpenCV's filters takes at a time."""


def _flipped(call: Call, images: Array, axis: int) -> Array:
    if call.device.kind != "cpu" or axis != -2 or images.dtype not in (np.uint8, FLOAT32):
        return call.xp.flip(images, axis)
    *_, width, channels = images.shape
    if not images.size or channels > _MOST_CHANNELS:
        return np.flip(images, axis)
    # NumPy would copy a pixel at a time, and takes ten times as long so.
    return opencv().flip(images.reshape(-1, width, channels), 1).reshape(images.shape)


class Flip(ImageOperator):
    axis: ClassVar[int]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_flipped(call, inputs[0], self.axis)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return self.forward(call, grads)


class RandomFlip(RandomImageOperator):
    axis: ClassVar[int]
    reads = ("grad", "draws")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        draws = uniform(call.xp, call.key, call.outputs[1].shape)
        return [self._some_flipped(call, inputs[0], draws), draws]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._some_flipped(call, grads[0], outputs[1])]

    def _some_flipped(self, call: Call, images: Array, draws: Array) -> Array:
        chosen = draws[0] < 0.5
        if call.device.kind != "cpu":
            return call.xp.where(chosen, call.xp.flip(images, self.axis), images)
        if chosen.size == 1:
            return _flipped(call, images, self.axis) if chosen.item() else images
        result, chosen = images.copy(), chosen.ravel()
        result[chosen] = _flipped(call, images[chosen], self.axis)
        return result


for _sides, _axis, _what in (("left_right", -2, "columns"), ("top_bottom", -3, "rows")):
    define(Flip, f"_image_flip_{_sides}", f"An image with its {_what} in reverse.", axis=_axis)
    define(RandomFlip, f"_image_random_flip_{_sides}", f"An image with its {_what} in reverse, or not.", axis=_axis)


@register("_image_crop")
class ImageCrop(ImageOperator):
    """The `width` by `height` pixels whose top left corner is at (`x`, `y`)."""

    x: int
    y: int
    width: int
    height: int

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_images(shapes[0])
        *batch, height, width, channels = shapes[0]
        if not (0 <= self.x < self.x + self.width <= width and 0 <= self.y < self.y + self.height <= height):
            raise EngineError(
                f"{self.width}x{self.height} pixels at ({self.x}, {self.y}) do not lie inside an image of"
                f" {width}x{height}."
            )
        return [(*batch, self.height, self.width, channels)]

    @property
    def _window(self) -> Any:
        return np.s_[..., self.y : self.y + self.height, self.x : self.x + self.width, :]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0][self._window]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        whole = call.xp.zeros(call.inputs[0].shape, grads[0].dtype)
        whole[self._window] = grads[0]
        return [whole]


@register("_image_resize")
class ResizeOp(ImageOperator):
    """An image of `size`: a width and a height, or one number for both or, with `keep_ratio`, for the shorter side.

    `interp` is OpenCV's: 0 nearest, 1 linear, 2 cubic, 3 area, 4 Lanczos. 9 is cubic to enlarge and area to shrink.
    """

    size: Shape = ()
    keep_ratio: bool = False
    interp: Literal[0, 1, 2, 3, 4, 9] = 1

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_images(shapes[0])
        *batch, height, width, channels = shapes[0]
        if len(self.size) not in (1, 2) or min(self.size) < 1:
            raise EngineError(f"size={self.size} must be a positive width and height, or one number.")
        if not height * width:
            raise EngineError(f"an image of {width}x{height} cannot be resized.")
        if self.keep_ratio and len(self.size) == 1:
            short = min(height, width)
            return [(*batch, height * self.size[0] // short, width * self.size[0] // short, channels)]
        return [(*batch, self.size[-1], self.size[0], channels)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, dtype = call.xp, inputs[0].dtype
        if call.device.kind == "cpu":
            result = self._by_opencv(call, inputs[0] if dtype in (np.uint8, FLOAT32) else inputs[0].astype(FLOAT64))
        else:
            images = as_floats(inputs[0])
            result = _filtered(xp, images, *self._weights(call, images.dtype))
        return [within(xp, xp.rint(result), dtype) if dtype.kind in "iu" and result.dtype != dtype else result]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [_filtered(call.xp, grads[0], *(weights.T for weights in self._weights(call, grads[0].dtype)))]

    def _sides(self, call: Call) -> list[tuple[int, int]]:
        """The old and the new height, and then the widths."""
        return list(zip(call.inputs[0].shape[-3:-1], call.outputs[0].shape[-3:-1]))

    def _method(self, call: Call) -> int:
        if self.interp != _BY_SIZE:
            return self.interp
        grows, shrinks = zip(*((new > old, new < old) for old, new in self._sides(call)))
        return _CUBIC if all(grows) else _AREA if all(shrinks) else _LINEAR

    def _by_opencv(self, call: Call, images: Array) -> Array:
        """Its fixed-point arithmetic on bytes decides their last bit."""
        *_, height, width, channels = call.outputs[0].shape
        images, method = images.reshape(-1, *images.shape[-3:]), self._method(call)
        results = np.empty((len(images), height, width, channels), images.dtype)
        for image, result in zip(images, results):
            for first in range(0, channels, _MOST_CHANNELS):
                group = np.s_[..., first : first + _MOST_CHANNELS]
                result[group] = np.atleast_3d(opencv().resize(image[group], (width, height), interpolation=method))
        return results

    def _weights(self, call: Call, dtype: Any) -> list[Array]:
        """The matrices of (new, old) for the rows and the columns, which are what OpenCV makes of an identity."""
        sides, method = self._sides(call), self._method(call)
        # It has another filter for areas if either side grows. Doubling the identity's columns selects that one.
        repeat = 2 if method == _AREA and any(new > old for old, new in sides) else 1
        matrices = []
        for old, new in sides:
            weights = opencv().resize(np.eye(old), (old * repeat, new), interpolation=method)[:, ::repeat]
            matrices.append(constant(call, f"{old} to {new} by {method}, {repeat}", weights.astype(dtype)))
        return matrices


def _filtered(xp: Any, images: Array, down: Array, across: Array) -> Array:
    planes = xp.moveaxis(images, -1, -3)
    return xp.moveaxis(product(product(down, planes), across.T), -3, -1)
