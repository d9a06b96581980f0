"""The layers with weights: convolutions and FullyConnected."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from oarlock_engine.backends.cpu import filtering, scattering, winograd
from oarlock_engine.backends.cpu.compiling import compiled, together
from oarlock_engine.backends.cpu.matrices import NO_BIAS, MatrixProduct
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, Shape, channels_last
from oarlock_engine.operators.math.sums import RUN
from oarlock_engine.operators.nn.convolution import Deconvolution, Filtering, FilterLayer


@compiled
def sum_rows(rows: Array, total: Array, accumulate: bool) -> None:
    partial, sums = np.empty_like(total), np.zeros(len(total), np.float64)
    # In two stages, since a float32 running sum of a whole batch's pixels drifts.
    for first in range(0, len(rows), RUN):
        partial[:] = 0
        for row in range(first, min(first + RUN, len(rows))):
            values = rows[row]
            for column in range(len(total)):
                partial[column] += values[column]
        for column in range(len(total)):
            sums[column] += partial[column]
    for column in range(len(total)):
        total[column] = sums[column] + (total[column] if accumulate else 0)


def _bias_gradient(rows: Array, operands: Operands) -> list[Work]:
    if len(operands.input_grads) < 3 or operands.input_grads[2] is None:
        return []
    arguments = rows.reshape(-1, rows.shape[-1]), operands.input_grads[2], operands.accumulate[2]
    return [together([functools.partial(sum_rows, *arguments)])]


def _pixel_rows(array: Array) -> Array:
    return channels_last(array).reshape(-1, array.shape[1])


class _Layer(Kernel[Any]):
    """Three passes, each with its `scratch`: forward, to the data's gradient and to the weight's."""

    accumulates = True

    @classmethod
    def serves(cls, site: Site[Any]) -> bool:
        return site.is_all(FLOAT32) and all(spec.size for spec in (*site.inputs, *site.outputs))

    def _take(self, forward: Any, to_data: Any, to_weight: Any) -> None:
        self._forward, self._to_data, self._to_weight = forward, to_data, to_weight
        self.forward_scratch = forward.scratch
        self.backward_scratch = [spec for part in (to_data, to_weight) if part for spec in part.scratch]
        self.reads = self.reads._replace(inputs=tuple(index for index in (0, 1) if self.site.needs_grad[1 - index]))

    def _backward_scratches(self, operands: Operands) -> tuple[list[Array], list[Array]]:
        split = len(self._to_data.scratch) if self._to_data else 0
        return list(operands.scratch[:split]), list(operands.scratch[split:])


def _direct_pass(geometry: Filtering, source: Shape, result: Shape, transposed: bool) -> Any:
    if transposed and scattering.pays(geometry, source, result):
        return scattering.ScatterPass(geometry, source, result)
    return filtering.FilterPass(geometry, source, result, transposed)


class DirectConvolution(_Layer):
    name = "direct"
    op: FilterLayer
    _passes: ClassVar[tuple[Any, Any]] = _direct_pass, filtering.WeightPass

    def __init__(self, site: Site[FilterLayer]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.CHANNELS_LAST, *[Layout.PLAIN] * (len(site.inputs) - 1)]
        self.output_layouts = [Layout.CHANNELS_LAST]
        data, output = site.inputs[0].shape, site.outputs[0].shape
        geometry, (filter_pass, weight_pass) = site.op.filtering(data), self._passes
        self._transposed = isinstance(site.op, Deconvolution)
        self._take(
            filter_pass(geometry, data, output, self._transposed),
            site.needs_grad[0] and filter_pass(geometry, output, data, not self._transposed),
            site.needs_grad[1] and weight_pass(geometry, *_image_and_responses(site)),
        )

    def bind_forward(self, operands: Operands) -> Work:
        data, weight, bias = [*operands.inputs, NO_BIAS][:3]
        return self._forward.bind(data, weight, bias, operands.outputs[0], operands.scratch, False)

    def bind_backward(self, operands: Operands) -> Work:
        (data, weight), grad = operands.inputs[:2], operands.output_grads[0]
        targets, accumulate, scratches = operands.input_grads, operands.accumulate, self._backward_scratches(operands)
        works = _bias_gradient(_pixel_rows(grad), operands)
        if self._to_weight:
            sides = (grad, data) if self._transposed else (data, grad)
            works.append(self._to_weight.bind(*sides, targets[1], scratches[1], accumulate[1]))
        if self._to_data:
            works.append(self._to_data.bind(grad, weight, NO_BIAS, targets[0], scratches[0], accumulate[0]))
        return in_turn(*works)


def _image_and_responses(site: Site[FilterLayer]) -> tuple[Shape, Shape]:
    data, output = site.inputs[0].shape, site.outputs[0].shape
    return (output, data) if isinstance(site.op, Deconvolution) else (data, output)


class WinogradConvolution(DirectConvolution):
    name = "winograd"
    _passes = winograd.WinogradFilterPass, winograd.WinogradWeightPass

    @classmethod
    def serves(cls, site: Site[FilterLayer]) -> bool:
        geometry = site.op.filtering(site.inputs[0].shape)
        return super().serves(site) and winograd.pays(geometry, *_image_and_responses(site))


class TiledFullyConnected(_Layer):
    name = "tiled"
    is_turned = False
    """The weight is (channels, filters)."""

    def __init__(self, site: Site[Any]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        self._weight_shape = first, second = site.inputs[1].shape[:2]
        filters, channels = self._widths = (second, first) if self.is_turned else (first, second)
        rows = site.inputs[0].size // channels
        product = functools.partial(MatrixProduct, rounds=site.rounds_products)
        self._take(
            product(rows, channels, filters, left_turned=False, right_turned=not self.is_turned),
            site.needs_grad[0] and product(rows, filters, channels, left_turned=False, right_turned=self.is_turned),
            site.needs_grad[1] and product(first, rows, second, left_turned=True, right_turned=False),
        )

    def _rows(self, array: Array, side: int) -> Array:
        """As a matrix, whose columns are the filters (0) or the channels (1)."""
        return array.reshape(-1, self._widths[side])

    def bind_forward(self, operands: Operands) -> Work:
        data, weight, bias = [*operands.inputs, NO_BIAS][:3]
        weight, output = weight.reshape(self._weight_shape), self._rows(operands.outputs[0], 0)
        return self._forward.bind(self._rows(data, 1), weight, bias, output, operands.scratch, False)

    def bind_backward(self, operands: Operands) -> Work:
        (data, weight), grad = operands.inputs[:2], self._rows(operands.output_grads[0], 0)
        targets, accumulate, scratches = operands.input_grads, operands.accumulate, self._backward_scratches(operands)
        works = _bias_gradient(grad, operands)
        if self._to_weight:
            target = targets[1].reshape(self._weight_shape)
            sides = (grad, self._rows(data, 1))[:: -1 if self.is_turned else 1]
            works.append(self._to_weight.bind(*sides, NO_BIAS, target, scratches[1], accumulate[1]))
        if self._to_data:
            weight, target = weight.reshape(self._weight_shape), self._rows(targets[0], 1)
            works.append(self._to_data.bind(grad, weight, NO_BIAS, target, scratches[0], accumulate[0]))
        return in_turn(*works)


class TiledTurnedDense(TiledFullyConnected):
    is_turned = True


class PointwiseConvolution(TiledFullyConnected):
    """A 1x1 convolution is FullyConnected, with a row for each pixel."""

    name = "pointwise"

    @classmethod
    def serves(cls, site: Site[FilterLayer]) -> bool:
        windows = site.op.filtering(site.inputs[0].shape).windows
        is_pointwise = math.prod(windows.kernel + windows.stride) == site.op.num_group == 1 and not any(windows.pad)
        return super().serves(site) and is_pointwise

    def __init__(self, site: Site[FilterLayer]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.CHANNELS_LAST, *self.input_layouts[1:]]
        self.output_layouts = [Layout.CHANNELS_LAST]

    def _rows(self, array: Array, side: int) -> Array:
        return _pixel_rows(array)
