"""Pooling over channels-last images. The loops know three axes, and images with fewer lack the first."""

import math

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, inlined, over_rows
from oarlock_engine.backends.cpu.lanes import WIDTH, load, multiply_add, splat, store, where_equal, where_greater
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, channels_last
from oarlock_engine.ir.operator import BackwardReads
from oarlock_engine.operators.nn.pooling import Pooling

_LOWEST = float(np.finfo(np.float32).min)
_EXACT_IN_FLOAT32 = 2**24


@inlined
def _pixel(array: Array, plane: int, row: int, column: int) -> int:
    """Its number in its image."""
    return (plane * array.shape[2] + row) * array.shape[3] + column


@compiled
def _pool(
    data: Array, output: Array, winners: Array, planes: Array, rows: Array, columns: Array, shares: Array, is_max: bool
) -> None:
    """`planes`, `rows` and `columns` hold each window's bounds. `winners` gets the pixel that gave each maximum."""
    images, channels = len(data), data.shape[4]
    for image, z, y in np.ndindex(images, len(planes), len(rows)):
        start = image * (data.size // images)
        for x in range(len(columns)):
            for channel in range(0, channels, WIDTH):
                count, result = channels - channel, splat(_LOWEST if is_max else 0.0)
                winner = splat(_pixel(data, planes[z, 0], rows[y, 0], columns[x, 0]))
                for plane in range(planes[z, 0], planes[z, 1]):
                    for row in range(rows[y, 0], rows[y, 1]):
                        first, row_sum = _pixel(data, plane, row, 0), splat(0.0)
                        for pixel in range(first + columns[x, 0], first + columns[x, 1]):
                            value = load(data, start + pixel * channels + channel, count)
                            if is_max:
                                winner = where_greater(value, result, splat(pixel), winner)
                                result = where_greater(value, result, value, result)
                                # A NaN loses every comparison, and must not vanish for that.
                                result = where_equal(value, value, result, value)
                            else:
                                row_sum = row_sum + value
                        if not is_max:
                            result = result + row_sum
                target = _pixel(output, image * len(planes) + z, y, x) * channels + channel
                if is_max:
                    store(winners, target, count, winner)
                store(output, target, count, result if is_max else result * splat(shares[z, y, x]))


@compiled
def _unpool(
    target: Array, grad: Array, winners: Array, planes: Array, rows: Array, columns: Array, shares: Array, is_max: bool
) -> None:
    images, channels = len(target), target.shape[4]
    for image, z, y in np.ndindex(images, len(planes), len(rows)):
        start = image * (target.size // images)
        if z == y == 0:
            target[image] = 0
        for x in range(len(columns)):
            for channel in range(0, channels, WIDTH):
                count, source = channels - channel, _pixel(grad, image * len(planes) + z, y, x) * channels + channel
                value, winner = load(grad, source, count), load(winners, source, count)
                for plane in range(planes[z, 0], planes[z, 1]):
                    for row in range(rows[y, 0], rows[y, 1]):
                        first = _pixel(target, plane, row, 0)
                        for pixel in range(first + columns[x, 0], first + columns[x, 1]):
                            at = start + pixel * channels + channel
                            total = load(target, at, count)
                            if is_max:
                                total = total + where_equal(winner, splat(pixel), value, splat(0))
                            else:
                                total = multiply_add(value, splat(shares[z, y, x]), total)
                            store(target, at, count, total)


def _volumes(array: Array) -> Array:
    return channels_last(array).reshape(len(array), *[1] * (5 - array.ndim), *array.shape[2:], array.shape[1])


class LanewisePooling(Kernel[Pooling]):
    name = "lanewise"

    @classmethod
    def serves(cls, site: Site[Pooling]) -> bool:
        shape = site.inputs[0].shape
        return (
            site.is_all(FLOAT32)
            and site.op.pool_type != "lp"
            and 3 <= len(shape) <= 5
            and not site.op.has_long_sums(shape)
            and math.prod(shape[2:]) < _EXACT_IN_FLOAT32
        )

    def __init__(self, site: Site[Pooling]) -> None:
        super().__init__(site)
        self.input_layouts = self.output_layouts = [Layout.CHANNELS_LAST]
        self.reads = BackwardReads(True)
        windows = site.op.windows(site.inputs[0].shape)
        axes = zip(windows.lengths, windows.counts, windows.kernel, windows.stride, windows.pad)
        bounds = [
            np.add.outer(np.arange(count) * step - pad, [0, size]).clip(0, n) for n, count, size, step, pad in axes
        ]
        self._is_max = site.op.pool_type == "max"
        bounds[:0] = [np.array([[0, 1]])] * (3 - len(bounds))
        shares = site.op.shares(np, windows).astype(FLOAT32).reshape([len(each) for each in bounds])
        self._geometry = (*bounds, shares, self._is_max)
        self.saved = [site.outputs[0]] * self._is_max

    def _bind(self, loop: Work, large: Array, small: Array, operands: Operands) -> Work:
        small = _volumes(small)
        winners = operands.saved[0].reshape(small.shape) if self._is_max else small
        return over_rows(loop, [_volumes(large), small, winners], *self._geometry)

    def bind_forward(self, operands: Operands) -> Work:
        return self._bind(_pool, operands.inputs[0], operands.outputs[0], operands)

    def bind_backward(self, operands: Operands) -> Work:
        return self._bind(_unpool, operands.input_grads[0], operands.output_grads[0], operands)
