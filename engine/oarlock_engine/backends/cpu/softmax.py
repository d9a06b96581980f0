"""Softmax and log_softmax along the last axis.

Products are rounded before the peak is taken off, or a row of masked scores, such as -1e18, would not come to zero.
"""

import functools
import math

import numpy as np

from oarlock_engine.backends.cpu.compiling import (
    compiled_exactly,
    internal,
    internal_exactly,
    is_worth_compiling,
    spans,
    together,
)
from oarlock_engine.backends.cpu.functions import exp
from oarlock_engine.backends.cpu.lanes import (
    WIDTH,
    Pointer,
    at,
    first_lanes,
    largest_of,
    load,
    multiply_add,
    splat,
    store,
    sum_of,
    where,
)
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout
from oarlock_engine.operators.math.sums import RUN
from oarlock_engine.operators.nn.softmax import AlongAxis, LogSoftmax

_RUN = RUN * WIDTH
_NO_LENGTHS = np.empty(0, np.int64)


@internal_exactly
def exponentials(scores: Pointer, length: int, scale: float, powers: Pointer) -> tuple[float, float]:
    """exp(scale * score - peak) for a row. It gives that peak, which is the largest scaled score, and their sum."""
    peaks = splat(-math.inf)
    for column in range(0, length, WIDTH):
        values = load(scores, column, length - column) * scale
        if length - column < WIDTH:
            values = where(first_lanes(length - column), values, -math.inf)
        peaks = where(values > peaks, values, peaks)
    peak, total = largest_of(peaks), 0.0
    for first in range(0, length, _RUN):
        sums = splat(0)
        for column in range(first, min(first + _RUN, length), WIDTH):
            values = exp(load(scores, column, length - column) * scale - peak)
            if length - column < WIDTH:
                values = where(first_lanes(length - column), values, 0)
            store(powers, column, length - column, values)
            sums += values
        total += sum_of(sums)
    return peak, total


@internal
def row_sum(values: Pointer, length: int) -> np.float32:
    total = 0.0
    for first in range(0, length, _RUN):
        sums = splat(0)
        for column in range(first, min(first + _RUN, length), WIDTH):
            sums += load(values, column, length - column)
        total += sum_of(sums)
    return np.float32(total)


@internal
def dot(left: Pointer, right: Pointer, length: int) -> np.float32:
    total = 0.0
    for first in range(0, length, _RUN):
        sums = splat(0)
        for column in range(first, min(first + _RUN, length), WIDTH):
            sums = multiply_add(load(left, column, length - column), load(right, column, length - column), sums)
        total += sum_of(sums)
    return np.float32(total)


@compiled_exactly
def _forward(data: Array, lengths: Array, output: Array, span: tuple[int, int], scale: float, is_log: bool) -> None:
    width = data.shape[1]
    for row in range(*span):
        length = min(max(lengths[row], 0), width) if len(lengths) else width
        scores, target = at(data, row * width), at(output, row * width)
        peak, total = exponentials(scores, length, scale, target)
        factor, shift = np.float32(1 / total), np.float32(math.log(total))
        for column in range(0, length, WIDTH):
            count = length - column
            if is_log:
                store(target, column, count, load(scores, column, count) * scale - peak - shift)
            else:
                store(target, column, count, load(target, column, count) * factor)
        for column in range(length, width):
            target[column] = 0


@compiled_exactly
def _backward(
    output: Array, grad: Array, target: Array, span: tuple[int, int], scale: float, is_log: bool, adds: bool
) -> None:
    width = output.shape[1]
    for row in range(*span):
        start = row * width
        total = row_sum(at(grad, start), width) if is_log else dot(at(grad, start), at(output, start), width)
        for place in range(start, start + width, WIDTH):
            count = start + width - place
            outputs, grads = load(output, place, count), load(grad, place, count)
            values = (grads - exp(outputs) * total if is_log else outputs * (grads - total)) * scale
            store(target, place, count, values + load(target, place, count) if adds else values)


class RowwiseSoftmax(Kernel[AlongAxis]):
    name = "rowwise"
    accumulates = True

    @classmethod
    def serves(cls, site: Site[AlongAxis]) -> bool:
        data = site.inputs[0]
        is_last = math.prod(data.shape[site.op.axis % len(data.shape) + 1 :]) == 1
        return is_last and data.dtype == site.outputs[0].dtype == FLOAT32 and is_worth_compiling(data.size)

    def __init__(self, site: Site[AlongAxis]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        data, op = site.inputs[0], site.op
        self._width = data.shape[op.axis]
        self._spans = spans(data.size // self._width, data.size * 4)
        self._settings = np.float32(op.sign / (op.temperature or 1)), isinstance(op, LogSoftmax)

    def bind_forward(self, operands: Operands) -> Work:
        data, output = (array.reshape(-1, self._width) for array in (operands.inputs[0], operands.outputs[0]))
        lengths = np.empty(len(data), np.int64) if self.op.use_length else _NO_LENGTHS
        rows = together([functools.partial(_forward, data, lengths, output, s, *self._settings) for s in self._spans])

        def forward() -> None:
            if len(lengths):
                np.copyto(lengths, operands.inputs[1].reshape(-1), casting="unsafe")
            rows()

        return forward

    def bind_backward(self, operands: Operands) -> Work:
        given = (operands.outputs[0], operands.output_grads[0], operands.input_grads[0])
        arrays, adds = [array.reshape(-1, self._width) for array in given], operands.accumulate[0]
        return together([functools.partial(_backward, *arrays, span, *self._settings, adds) for span in self._spans])
