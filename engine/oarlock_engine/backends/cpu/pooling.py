"""Two-dimensional pooling over channels-last images."""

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
def _pixel(array: Array, image: int, row: int, column: int) -> int:
    return ((image * array.shape[1] + row) * array.shape[2] + column) * array.shape[3]


@compiled
def _pool(data: Array, output: Array, winners: Array, rows: Array, columns: Array, shares: Array, is_max: bool) -> None:
    """`rows` and `columns` hold each window's bounds. `winners` gets the pixel that gave each maximum."""
    images, _, width, channels = data.shape
    for image in range(images):
        for y in range(len(rows)):
            for x in range(len(columns)):
                for channel in range(0, channels, WIDTH):
                    count, target = channels - channel, _pixel(output, image, y, x) + channel
                    result, winner = splat(_LOWEST if is_max else 0.0), splat(rows[y, 0] * width + columns[x, 0])
                    for row in range(rows[y, 0], rows[y, 1]):
                        row_sum = splat(0.0)
                        for column in range(columns[x, 0], columns[x, 1]):
                            value = load(data, _pixel(data, image, row, column) + channel, count)
                            if is_max:
                                winner = where_greater(value, result, splat(row * width + column), winner)
                                result = where_greater(value, result, value, result)
                                # A NaN loses every comparison, and must not vanish for that.
                                result = where_equal(value, value, result, value)
                            else:
                                row_sum = row_sum + value
                        if not is_max:
                            result = result + row_sum
                    if is_max:
                        store(winners, target, count, winner)
                    store(output, target, count, result if is_max else result * splat(shares[y, x]))


@compiled
def _unpool(
    target: Array, grad: Array, winners: Array, rows: Array, columns: Array, shares: Array, is_max: bool
) -> None:
    images, _, width, channels = target.shape
    for image in range(images):
        target[image] = 0
        for y in range(len(rows)):
            for x in range(len(columns)):
                for channel in range(0, channels, WIDTH):
                    count, source = channels - channel, _pixel(grad, image, y, x) + channel
                    value, winner = load(grad, source, count), load(winners, source, count)
                    for row in range(rows[y, 0], rows[y, 1]):
                        for column in range(columns[x, 0], columns[x, 1]):
                            at = _pixel(target, image, row, column) + channel
                            total = load(target, at, count)
                            if is_max:
                                total = total + where_equal(winner, splat(row * width + column), value, splat(0))
                            else:
                                total = multiply_add(value, splat(shares[y, x]), total)
                            store(target, at, count, total)


class LanewisePooling(Kernel[Pooling]):
    name = "lanewise"

    @classmethod
    def serves(cls, site: Site[Pooling]) -> bool:
        shape = site.inputs[0].shape
        return (
            site.is_all(FLOAT32)
            and site.op.pool_type != "lp"
            and len(shape) == 4
            and not site.op.has_long_sums(shape)
            and shape[2] * shape[3] < _EXACT_IN_FLOAT32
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
        self._geometry = (*bounds, site.op.shares(np, windows).astype(FLOAT32), self._is_max)
        self.saved = [site.outputs[0]] * self._is_max

    def _bind(self, loop: Work, large: Array, small: Array, operands: Operands) -> Work:
        small = channels_last(small)
        winners = operands.saved[0].reshape(small.shape) if self._is_max else small
        return over_rows(loop, [channels_last(large), small, winners], *self._geometry)

    def bind_forward(self, operands: Operands) -> Work:
        return self._bind(_pool, operands.inputs[0], operands.outputs[0], operands)

    def bind_backward(self, operands: Operands) -> Work:
        return self._bind(_unpool, operands.input_grads[0], operands.output_grads[0], operands)
