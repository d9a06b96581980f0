"""ROIPooling over channels-last images."""

import functools

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, over_rows, shares, together
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, channels_last
from oarlock_engine.operators.detection.roi_pooling import LOWEST, ROIPooling


@compiled
def _pool(output: Array, winners: Array, images: Array, rows: Array, columns: Array, data: Array) -> None:
    """`rows` and `columns` hold each bin's bounds."""
    width, channels = data.shape[2:]
    for roi in range(len(output)):
        for y in range(output.shape[1]):
            for x in range(output.shape[2]):
                (top, bottom), (left, right) = rows[roi, y], columns[roi, x]
                maxima, pixels = output[roi, y, x], winners[roi, y, x]
                start = np.float32(LOWEST if top < bottom and left < right else 0)
                for channel in range(channels):
                    maxima[channel], pixels[channel] = start, -1
                for row in range(top, bottom):
                    for column in range(left, right):
                        values, pixel = data[images[roi], row, column], np.int32(row * width + column)
                        for channel in range(channels):
                            value, best, winner = values[channel], maxima[channel], pixels[channel]
                            maxima[channel] = value if value > best else best
                            pixels[channel] = pixel if value > best else winner


@compiled
def _unpool(target: Array, grad: Array, winners: Array, images: Array, first: int, stop: int) -> None:
    """For the channels from `first` to `stop`. The arrays' pixels are along one axis."""
    for roi in range(len(grad)):
        image = target[images[roi]]
        for place in range(grad.shape[1]):
            values, pixels = grad[roi, place], winners[roi, place]
            for channel in range(np.uint64(first), np.uint64(stop)):
                if pixels[channel] >= 0:
                    image[pixels[channel], channel] += values[channel]


class CompiledROIPooling(Kernel[ROIPooling]):
    name = "compiled"
    accumulates = True

    @classmethod
    def serves(cls, site: Site[ROIPooling]) -> bool:
        return site.is_all(FLOAT32) and site.outputs[0].size > 0

    def __init__(self, site: Site[ROIPooling]) -> None:
        super().__init__(site)
        self.input_layouts, self.output_layouts = [Layout.CHANNELS_LAST, Layout.PLAIN], [Layout.CHANNELS_LAST] * 2

    def bind_forward(self, operands: Operands) -> Work:
        data, outputs = channels_last(operands.inputs[0]), [*map(channels_last, operands.outputs)]

        def forward() -> None:
            boxes = self.op.boxes(operands.call, operands.inputs[1])
            over_rows(_pool, [*outputs, boxes.images, *self.op.bins(np, boxes, data.shape[1:3])], data)()

        return forward

    def bind_backward(self, operands: Operands) -> Work:
        target, grad, winners = (
            channels_last(array).reshape(len(array), -1, array.shape[1])
            for array in (operands.input_grads[0], operands.output_grads[0], operands.outputs[1])
        )
        # Rois overlap, so threads keep to their own channels.
        parts = shares(target.shape[2], grad.size)

        def backward() -> None:
            if not operands.accumulate[0]:
                target.fill(0)
            images = self.op.boxes(operands.call, operands.inputs[1]).images
            together([functools.partial(_unpool, target, grad, winners, images, at.start, at.stop) for at in parts])()

        return backward
