"""The layers with weights: convolution by our own loops, and FullyConnected by BLAS."""

import functools

import numpy as np

from oarlock_engine.arrays import FLOAT32, Array, Layout
from oarlock_engine.kernels.base import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.kernels.cpu.compiling import compiled
from oarlock_engine.kernels.cpu.filtering import NO_BIAS, FilterPass, WeightPass, pixels_of
from oarlock_engine.operators.convolution import Deconvolution, FilterLayer
from oarlock_engine.operators.dense import FullyConnected

_ROWS_PER_PARTIAL_SUM = 256


@compiled
def _sum_rows(rows: Array, total: Array, accumulate: bool) -> None:
    partial = np.empty_like(total)
    if not accumulate:
        total[:] = 0
    # In two stages, since a float32 running sum of a whole batch's pixels drifts.
    for first in range(0, len(rows), _ROWS_PER_PARTIAL_SUM):
        partial[:] = 0
        for row in range(first, min(first + _ROWS_PER_PARTIAL_SUM, len(rows))):
            values = rows[row]
            for column in range(len(total)):
                partial[column] += values[column]
        for column in range(len(total)):
            total[column] += partial[column]


def _bias_gradient(rows: Array, operands: Operands) -> list[Work]:
    if len(operands.input_grads) < 3 or operands.input_grads[2] is None:
        return []
    return [
        functools.partial(_sum_rows, rows.reshape(-1, rows.shape[-1]), operands.input_grads[2], operands.accumulate[2])
    ]


class DirectConvolution(Kernel[FilterLayer]):
    name = "direct"
    accumulates = True

    @classmethod
    def serves(cls, site: Site[FilterLayer]) -> bool:
        return site.is_all(FLOAT32)

    def __init__(self, site: Site[FilterLayer]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.CHANNELS_LAST, *[Layout.PLAIN] * (len(site.inputs) - 1)]
        self.output_layouts = [Layout.CHANNELS_LAST]
        data, output = site.inputs[0].shape, site.outputs[0].shape
        filtering = site.op.filtering(data)
        self._transposed = isinstance(site.op, Deconvolution)
        self._forward = FilterPass(filtering, data, output, self._transposed)
        self._to_data = FilterPass(filtering, output, data, not self._transposed) if site.needs_grad[0] else None
        sides = (output, data) if self._transposed else (data, output)
        self._to_weight = WeightPass(filtering, *sides) if site.needs_grad[1] else None
        self.forward_scratch = self._forward.scratch
        self.backward_scratch = [spec for part in (self._to_data, self._to_weight) if part for spec in part.scratch]
        self.reads = self.reads._replace(inputs=tuple(index for index in (0, 1) if site.needs_grad[1 - index]))

    def bind_forward(self, operands: Operands) -> Work:
        data, weight, bias = [*operands.inputs, NO_BIAS][:3]
        return self._forward.bind(data, weight, bias, operands.outputs[0], operands.scratch, False)

    def bind_backward(self, operands: Operands) -> Work:
        (data, weight), grad = operands.inputs[:2], operands.output_grads[0]
        targets, accumulate = operands.input_grads, operands.accumulate
        works = _bias_gradient(pixels_of(grad), operands)
        if self._to_weight:
            sides = (grad, data) if self._transposed else (data, grad)
            works.append(self._to_weight.bind(*sides, targets[1], operands.scratch[-3:], accumulate[1]))
        if self._to_data:
            works.append(self._to_data.bind(grad, weight, NO_BIAS, targets[0], operands.scratch[:2], accumulate[0]))
        return in_turn(*works)


class BlasFullyConnected(Kernel[FullyConnected]):
    name = "blas"

    @classmethod
    def serves(cls, site: Site[FullyConnected]) -> bool:
        return site.is_all(FLOAT32)

    def __init__(self, site: Site[FullyConnected]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        self._matrix = site.op.matrix_shape(site.inputs[0].shape)

    def bind_forward(self, operands: Operands) -> Work:
        data, weight, *bias = operands.inputs
        output = operands.outputs[0].reshape(-1, len(weight))
        product = functools.partial(np.matmul, data.reshape(self._matrix), weight.T, out=output)
        return in_turn(product, *(functools.partial(np.add, output, row, out=output) for row in bias))

    def bind_backward(self, operands: Operands) -> Work:
        data, weight = operands.inputs[:2]
        grad = operands.output_grads[0].reshape(-1, len(weight))
        data_grad, weight_grad = operands.input_grads[:2]
        works = _bias_gradient(grad, operands)
        if data_grad is not None:
            works.append(functools.partial(np.matmul, grad, weight, out=data_grad.reshape(self._matrix)))
        if weight_grad is not None:
            works.append(functools.partial(np.matmul, grad.T, data.reshape(self._matrix), out=weight_grad))
        return in_turn(*works)
