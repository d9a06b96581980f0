"""LayerNorm along the last axis, alone or with the dropout and the addition before it."""

import functools
import math
from typing import Any

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, is_worth_compiling, spans, together
from oarlock_engine.backends.cpu.dropout import dropped, dropping
from oarlock_engine.backends.cpu.lanes import WIDTH, at, load, multiply_add, store
from oarlock_engine.backends.cpu.softmax import dot, row_sum
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, Array, Layout, MaybeArray, Spec
from oarlock_engine.ir.operator import BackwardReads
from oarlock_engine.operators.math.sums import RUN
from oarlock_engine.operators.nn.fused_layers import ResidualNorm

_NOTHING = np.empty(0, FLOAT32)


@compiled
def _forward(
    data: Array, gamma: Array, beta: Array, residual: Array, output: Array, standard: Array, inverses: Array,
    span: tuple[int, int], eps: float, key: Array, probability: float, factor: float,
) -> None:  # fmt: skip
    """`standard` may be `output`."""
    width = len(gamma)
    for row in range(*span):
        start = row * width
        own = at(standard, start)
        for column in range(0, width, WIDTH):
            count = width - column
            values = dropped(load(data, start + column, count), key[0], start + column, probability, factor)
            store(own, column, count, values + load(residual, start + column, count) if len(residual) else values)
        mean = row_sum(own, width) / np.float32(width)
        for column in range(0, width, WIDTH):
            store(own, column, width - column, load(own, column, width - column) - mean)
        inverses[row] = 1 / math.sqrt(dot(own, own, width) / width + eps)
        inverse = inverses[row]
        for column in range(0, width, WIDTH):
            count = width - column
            values = load(own, column, count) * inverse
            store(own, column, count, values)
            values = multiply_add(values, load(gamma, column, count), load(beta, column, count))
            store(output, start + column, count, values)


@compiled
def _backward(
    grad: Array, gamma: Array, standard: Array, inverses: Array, of_data: Array, of_residual: Array,
    adds: tuple[bool, bool], sums: Array, scratch: Array, span: tuple[int, int],
    key: Array, probability: float, factor: float,
) -> None:  # fmt: skip
    """`sums` get these rows' share of the gradients of gamma and beta. An empty gradient is not needed."""
    width = len(gamma)
    scaled, of_gamma, of_beta = at(scratch, 0), at(scratch, width), at(scratch, 2 * width)
    for column in range(2 * width):
        sums[column], of_gamma[column] = 0, 0
    for row in range(*span):
        start = row * width
        own, inverse = at(standard, start), inverses[row]
        for column in range(0, width, WIDTH):
            count = width - column
            grads = load(grad, start + column, count)
            store(scaled, column, count, grads * load(gamma, column, count))
            store(of_gamma, column, count, multiply_add(grads, load(own, column, count), load(of_gamma, column, count)))
            store(of_beta, column, count, grads + load(of_beta, column, count))
        mean, slope = row_sum(scaled, width) / np.float32(width), dot(scaled, own, width) / np.float32(width)
        for column in range(0, width, WIDTH):
            count, place = width - column, start + column
            values = (load(scaled, column, count) - mean - load(own, column, count) * slope) * inverse
            if len(of_residual):
                store(of_residual, place, count, values + load(of_residual, place, count) if adds[1] else values)
            if len(of_data):
                values = dropped(values, key[0], place, probability, factor)
                store(of_data, place, count, values + load(of_data, place, count) if adds[0] else values)
        if (row + 1) % RUN == 0 or row + 1 == span[1]:
            for column in range(2 * width):
                sums[column] += of_gamma[column]
                of_gamma[column] = 0


def _flat(array: MaybeArray) -> Array:
    return _NOTHING if array is None else array.reshape(-1)


class RowwiseLayerNorm(Kernel[Any]):
    name = "rowwise"
    accumulates = True

    @classmethod
    def serves(cls, site: Site[Any]) -> bool:
        if not site.is_all(FLOAT32) or site.outputs[0].dtype != FLOAT32 or not is_worth_compiling(site.inputs[0].size):
            return False
        rank = len(site.inputs[0].shape)
        return isinstance(site.op, ResidualNorm) or (site.op.axis % rank == rank - 1 and not site.op.output_mean_var)

    def __init__(self, site: Site[Any]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        self.reads = BackwardReads(True, (1,))
        self._norm, self._dropout = getattr(site.op, "norm", site.op), getattr(site.op, "dropout", None)
        size, width = site.inputs[0].size, site.inputs[1].size
        self._spans = spans(size // width, size * 2)
        self.saved = [Spec((size // width,), FLOAT32), *[Spec((size,), FLOAT32)] * any(site.needs_grad)]
        threads = len(self._spans)
        self.backward_scratch = [Spec((threads, 2 * width), FLOAT64), Spec((threads, 3 * width), FLOAT32)]

    def bind_forward(self, operands: Operands) -> Work:
        inverses, standard, *_ = (*operands.saved, operands.outputs[0])
        arrays = [*map(_flat, [*[*operands.inputs, None][:4], operands.outputs[0], standard]), inverses]
        settings = (float(self._norm.eps), *dropping(self._dropout, operands.call))
        return together([functools.partial(_forward, *arrays, span, *settings) for span in self._spans])

    def bind_backward(self, operands: Operands) -> Work:
        of_data, of_gamma, of_beta, of_residual = [*operands.input_grads, None][:4]
        adds, (sums, scratch) = [*operands.accumulate, False], operands.scratch
        given = (operands.output_grads[0], operands.inputs[1], *operands.saved[::-1], of_data, of_residual)
        arrays, settings = [*map(_flat, given), (adds[0], adds[3])], dropping(self._dropout, operands.call)
        rows = together([
            functools.partial(_backward, *arrays, *own, *settings) for own in zip(sums, scratch, self._spans)
        ])  # fmt: skip

        def backward() -> None:
            rows()
            for target, total, accumulate in zip((of_gamma, of_beta), sums.sum(0).reshape(2, -1), adds[1:]):
                if target is not None:
                    target[...] = target + total if accumulate else total

        return backward
