"""The windows of a convolution as the columns of a matrix, and back."""

import math
from typing import Any

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.nn.windows import Windows
from oarlock_engine.support.errors import EngineError


class Patching(Operator):
    kernel: Shape
    stride: Shape
    dilate: Shape
    pad: Shape

    reads = ("grad",)

    def _windows(self, lengths: Shape) -> Windows:
        return Windows.over(lengths, self.kernel, self.stride, self.dilate, self.pad)

    def _swapped(self, patches: Array) -> Array:
        rank = len(self.kernel)
        return patches.transpose(0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))

    def _unfold(self, xp: Any, image: Array) -> Array:
        return self._swapped(self._windows(image.shape[2:]).gather(xp, image)).copy()

    def _fold(self, xp: Any, columns: Array, lengths: Shape) -> Array:
        windows = self._windows(lengths)
        return windows.scatter(xp, self._swapped(columns.reshape(len(columns), -1, *self.kernel, *windows.counts)))


@register("im2col")
class ImageToColumns(Patching):
    """Each window of the images as a column: (N, channels * taps, windows)."""

    kernel: Shape
    stride: Shape = ()
    dilate: Shape = ()
    pad: Shape = ()

    def output_shapes(self, shapes: Shapes) -> Shapes:
        (shape,) = shapes
        count = math.prod(self._windows(shape[2:]).counts)
        return [(shape[0], shape[1] * math.prod(self.kernel), count)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._unfold(call.xp, inputs[0])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._fold(call.xp, grads[0], call.inputs[0].shape[2:])]


@register("col2im")
class ColumnsToImage(Patching):
    """The transpose of im2col: each column is added to its window of an image of `output_size`."""

    output_size: Shape
    kernel: Shape
    stride: Shape = ()
    dilate: Shape = ()
    pad: Shape = ()

    def output_shapes(self, shapes: Shapes) -> Shapes:
        (shape,), taps, count = shapes, math.prod(self.kernel), math.prod(self._windows(self.output_size).counts)
        if len(shape) != 3 or shape[1] % taps or shape[2] != count:
            raise EngineError(f"data must have shape (N, channels * {taps}, {count}), not {shape}.")
        return [(shape[0], shape[1] // taps, *self.output_size)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._fold(call.xp, inputs[0], self.output_size)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._unfold(call.xp, grads[0])]
