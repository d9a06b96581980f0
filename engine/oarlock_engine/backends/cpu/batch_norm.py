"""Batch normalisation with its residual and ReLU, over channels-last rows."""

import functools
import math

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, over_rows, shares, together
from oarlock_engine.backends.cpu.elementwise import in_memory_order
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, Spec
from oarlock_engine.operators.nn.batch_norm import FusedBatchNorm

_ROW_FLOATS = 512
"""Pixels are joined into rows about this long, so that inner loops are long however few the channels."""
_ROWS_PER_PARTIAL_SUM = 32
"""Sums run in float32 for this many rows, and then move to float64."""


@compiled
def _masked(output: Array, grad: Array, target: Array) -> None:
    for at in range(len(target)):
        target[at] = grad[at] if output[at] > 0 else 0


@compiled
def _sum_products(data: Array, other: Array, sums: Array, factors: Array, floor: float, squares: bool) -> None:
    """Column sums of g and g * (data - centre): g is data - centre if `squares`, else `other` where ReLU let it by."""
    centre, scale, shift = factors[0], factors[1], factors[2]
    first, second = np.empty_like(centre), np.empty_like(centre)
    sums[:] = 0
    for start in range(0, len(data), _ROWS_PER_PARTIAL_SUM):
        first[:] = 0
        second[:] = 0
        for row in range(start, min(start + _ROWS_PER_PARTIAL_SUM, len(data))):
            values, grads = data[row], other[row]
            if squares:
                for column in range(len(centre)):
                    centred = values[column] - centre[column]
                    first[column] += centred
                    second[column] += centred * centred
            else:
                for column in range(len(centre)):
                    centred, grad = values[column] - centre[column], grads[column]
                    grad = np.float32(0) if centred * scale[column] + shift[column] <= floor else grad
                    first[column] += grad
                    second[column] += grad * centred
        for column in range(len(centre)):
            sums[0, column] += first[column]
            sums[1, column] += second[column]


@compiled
def _normalize(data: Array, residual: Array, output: Array, factors: Array, floor: float, adds: bool) -> None:
    centre, scale, shift = factors[0], factors[1], factors[2]
    for row in range(len(data)):
        values, addends, results = data[row], residual[row], output[row]
        for column in range(len(centre)):
            value = (values[column] - centre[column]) * scale[column] + shift[column]
            if adds:
                value += addends[column]
            results[column] = floor if value < floor else value


@compiled
def _data_gradient(data: Array, grads: Array, target: Array, factors: Array, floor: float) -> None:
    centre, scale, shift, slope, offset = factors[0], factors[1], factors[2], factors[3], factors[4]
    for row in range(len(data)):
        values, incoming, results = data[row], grads[row], target[row]
        for column in range(len(centre)):
            centred, grad = values[column] - centre[column], incoming[column]
            grad = np.float32(0) if centred * scale[column] + shift[column] <= floor else grad
            results[column] = (grad - offset[column] - centred * slope[column]) * scale[column]


class RowwiseBatchNorm(Kernel[FusedBatchNorm]):
    name = "rowwise"

    @classmethod
    def serves(cls, site: Site[FusedBatchNorm]) -> bool:
        return site.is_all(FLOAT32) and site.op.norm.axis == 1

    def __init__(self, site: Site[FusedBatchNorm]) -> None:
        super().__init__(site)
        op, data = site.op, site.inputs[0]
        self.input_layouts = [Layout.CHANNELS_LAST] * len(site.inputs)
        self.output_layouts = [Layout.CHANNELS_LAST] * 3
        self._channels = data.shape[1]
        self._pixels = data.size // self._channels
        self._joined = max(n for n in range(1, max(_ROW_FLOATS // self._channels, 1) + 1) if self._pixels % n == 0)
        self._shares = shares(self._pixels // self._joined, data.size)
        # Without a residual, ReLU's mask follows from the data, so backward need not read the output.
        self._masks_by_output = op.adds and op.rectifies
        self.reads = self.reads._replace(inputs=(0,), outputs=(0, 2) if self._masks_by_output else (2,))
        self.saved = [Spec((5, self._joined, self._channels), FLOAT32)]
        """For each column: the mean, scale and shift, then the slope and offset of the gradient's correction."""
        self.forward_scratch = [Spec((len(self._shares), 2, self._joined * self._channels), np.dtype("float64"))]
        self.backward_scratch = [*self.forward_scratch, *[data] * (self._masks_by_output and not site.needs_grad[3])]

    def _rows(self, array: Array) -> Array:
        return in_memory_order(array, Layout.CHANNELS_LAST).reshape(-1, self._joined * self._channels)

    def _summing(self, data: Array, other: Array, operands: Operands, floor: np.float32, squares: bool) -> Work:
        factors = operands.saved[0].reshape(5, -1)
        return together([
            functools.partial(_sum_products, data[share], other[share], sums, factors, floor, squares)
            for share, sums in zip(self._shares, operands.scratch[0])
        ])  # fmt: skip

    def _totals(self, operands: Operands) -> Array:
        return operands.scratch[0].reshape(len(self._shares), 2, self._joined, self._channels).sum(axis=(0, 2))

    def bind_forward(self, operands: Operands) -> Work:
        norm, factors = self.op.norm, operands.saved[0]
        gamma, beta, moving_mean, moving_variance = [*operands.inputs[1:3], *operands.inputs[-2:]]
        data, output = self._rows(operands.inputs[0]), self._rows(operands.outputs[0])
        residual = self._rows(operands.inputs[3]) if self.op.adds else data
        floor = np.float32(0 if self.op.rectifies else -math.inf)
        summing = self._summing(data, data, operands, floor, True)
        # Squares are taken about a few pixels' mean: about zero, a large mean would drown the variance.
        sample = data.reshape(-1, self._channels)[:: max(self._pixels // 15, 1)]

        def find_factors() -> None:
            mean, variance = moving_mean, moving_variance
            if norm.uses_batch(self.site.is_train):
                factors[0] = sample.mean(axis=0)
                summing()
                drift, square = self._totals(operands) / self._pixels
                mean, variance = factors[0, 0] + drift, np.maximum(square - drift * drift, 0)
                mean, variance = norm.whole_moments(self.site.device, self._pixels, mean, variance)
                norm.move_towards(moving_mean, mean)
                norm.move_towards(moving_variance, variance)
            factors[0] = operands.outputs[1][:] = mean
            inverse = operands.outputs[2][:] = (variance + norm.eps) ** -0.5
            factors[1] = inverse if norm.fix_gamma else inverse * gamma
            factors[2] = beta

        rows = [data, residual, output]
        return in_turn(find_factors, over_rows(_normalize, rows, factors.reshape(5, -1), floor, self.op.adds))

    def bind_backward(self, operands: Operands) -> Work:
        factors, inverse = operands.saved[0], operands.outputs[2]
        data, grad = self._rows(operands.inputs[0]), self._rows(operands.output_grads[0])
        data_grad, gamma_grad, beta_grad, residual_grad = operands.input_grads[:4]
        uses_batch = self.op.norm.uses_batch(self.site.is_train)
        floor = np.float32(0 if self.op.rectifies and not self.op.adds else -math.inf)
        works = []
        if self._masks_by_output:
            masked = operands.scratch[1].reshape(grad.shape) if residual_grad is None else self._rows(residual_grad)
            works.append(over_rows(_masked, [a.reshape(-1) for a in (self._rows(operands.outputs[0]), grad, masked)]))
            grad = masked
        elif self.op.adds and residual_grad is not None:
            works.append(functools.partial(np.copyto, self._rows(residual_grad), grad))

        def find_factors() -> None:
            total, weighted = self._totals(operands)
            if gamma_grad is not None:
                gamma_grad[:] = weighted * inverse
            if beta_grad is not None:
                beta_grad[:] = total
            if uses_batch:
                own = weighted * inverse * inverse / self._pixels, total / self._pixels
                factors[3], factors[4] = self.op.norm.whole_corrections(self.site.device, self._pixels, *own)
            else:
                factors[3:] = 0

        if uses_batch or gamma_grad is not None or beta_grad is not None:
            works += [self._summing(data, grad, operands, floor, False), find_factors]
        else:
            works.append(functools.partial(factors[3:].fill, 0))
        if data_grad is not None:
            works.append(over_rows(_data_gradient, [data, grad, self._rows(data_grad)], factors.reshape(5, -1), floor))
        return in_turn(*works)
