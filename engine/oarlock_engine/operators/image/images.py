"""What the image operators share, and the two that make a network's input of an image."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, Array, DType, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.support.errors import EngineError


def require_images(shape: Shape, axes: str = "height, width, channels") -> None:
    if len(shape) not in (3, 4):
        raise EngineError(f"data must be an image of ({axes}) or a batch of them, but its shape is {shape}.")


def as_floats(image: Array) -> Array:
    return image.astype(FLOAT64 if image.dtype == FLOAT64 else FLOAT32, copy=False)


def within(xp: Any, values: Array, dtype: DType) -> Array:
    """Held to the range of an integer dtype, where a cast would wrap round."""
    return xp.clip(values, float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)) if dtype.kind in "iu" else values


class ImageOperator(Operator):
    reads: ClassVar[tuple[str, ...]] = ("grad",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_images(shapes[0])
        return [shapes[0]]


class RandomImageOperator(ImageOperator):
    """Each image of a batch gets its own draws. Backward finds them in a hidden output."""

    outputs = ("output", "draws")
    is_random = True
    draw_count: ClassVar[int] = 1

    def visible_outputs(self) -> int:
        return 1

    def output_shapes(self, shapes: Shapes) -> Shapes:
        """The draws are shaped so that each of them broadcasts over the images."""
        return [*super().output_shapes(shapes), (self.draw_count, *shapes[0][:-3], 1, 1, 1)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [dtypes[0], FLOAT32]


@register("_image_to_tensor")
class ToTensorOp(ImageOperator):
    """An image as float32, with its channels before its rows, divided by 255."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_images(shape := shapes[0])
        return [(*shape[:-3], shape[-1], *shape[-3:-1])]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [FLOAT32]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        result = inputs[0].swapaxes(-1, -2).swapaxes(-2, -3).astype(FLOAT32, order="C")
        result /= 255
        return [result]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [call.xp.moveaxis(grads[0], -3, -1) / 255]


@register("_image_normalize")
class NormalizeOp(ImageOperator):
    """(data - mean) / std for (channels, height, width). Each is one number, or one for each channel."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_images(shape := shapes[0], "channels, height, width")
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, shape[-3]):
                raise EngineError(
                    f"{name} has {len(values)} values, but data {shape} has {shape[-3]} channels."
                    " They come before the rows, as to_tensor leaves them."
                )
        return [shape]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._standardized(call.xp, as_floats(inputs[0]), self.mean)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._standardized(call.xp, grads[0], (0.0,))]

    def _standardized(self, xp: Any, data: Array, means: Sequence[float]) -> Array:
        result = xp.empty_like(data)
        for channel in range(data.shape[-3]):
            mean, std = means[channel % len(means)], self.std[channel % len(self.std)]
            plane = xp.subtract(data[..., channel, :, :], mean, out=result[..., channel, :, :])
            plane /= std
        return result
