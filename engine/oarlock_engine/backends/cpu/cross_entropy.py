"""One class's log-probability in each row. The scores are read once each way, and only their gradient is written."""

import functools
import math

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled_exactly, is_worth_compiling, spans, together
from oarlock_engine.backends.cpu.functions import exp
from oarlock_engine.backends.cpu.lanes import WIDTH, at, load, store
from oarlock_engine.backends.cpu.softmax import exponentials
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, Spec
from oarlock_engine.operators.nn.fused_loss import PickedLogSoftmax


@compiled_exactly
def _forward(
    data: Array, chosen: Array, output: Array, saved: Array, scale: float, span: tuple[int, int], room: Array
) -> None:
    """`saved` gets each row's peak, and the logarithm of its sum."""
    width = data.shape[1]
    for row in range(*span):
        peak, total = exponentials(at(data, row * width), width, scale, at(room, 0))
        saved[row, 0], saved[row, 1] = peak, math.log(total)
        output[row] = data[row, chosen[row]] * scale - saved[row, 0] - saved[row, 1]


@compiled_exactly
def _backward(
    data: Array, chosen: Array, grad: Array, target: Array, saved: Array, scale: float, adds: bool,
    span: tuple[int, int],
) -> None:  # fmt: skip
    width = data.shape[1]
    for row in range(*span):
        start, peak, shift, slope = row * width, saved[row, 0], saved[row, 1], grad[row] * scale
        for place in range(start, start + width, WIDTH):
            count = start + width - place
            values = exp(load(data, place, count) * scale - peak - shift) * -slope
            store(target, place, count, values + load(target, place, count) if adds else values)
        target[row, chosen[row]] += slope


class RowwiseCrossEntropy(Kernel[PickedLogSoftmax]):
    name = "rowwise"
    accumulates = True

    @classmethod
    def serves(cls, site: Site[PickedLogSoftmax]) -> bool:
        return is_worth_compiling(site.inputs[0].size)

    def __init__(self, site: Site[PickedLogSoftmax]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN] * 2
        self._shape = rows, width = site.outputs[0].size, site.inputs[0].shape[-1]
        self._spans = spans(rows, rows * width * 4)
        self._scale = np.float32(1 / (site.op.softmax.temperature or 1))
        self.saved = [Spec((rows, 2), FLOAT32)]
        self.forward_scratch = [Spec((len(self._spans), width), FLOAT32)]

    def _classes(self, operands: Operands) -> tuple[Array, Work]:
        """Each row's, with the work that finds them."""
        chosen = np.empty(self._shape[0], np.int64)
        return chosen, lambda: np.copyto(chosen, self.op.pick.chosen(operands.call, operands.inputs[1]).reshape(-1))

    def bind_forward(self, operands: Operands) -> Work:
        chosen, choose = self._classes(operands)
        arrays = operands.inputs[0].reshape(self._shape), chosen, operands.outputs[0].reshape(-1), *operands.saved
        parts = zip(self._spans, operands.scratch[0])
        return in_turn(choose, together([functools.partial(_forward, *arrays, self._scale, *own) for own in parts]))

    def bind_backward(self, operands: Operands) -> Work:
        chosen, choose = self._classes(operands)
        data, target = (array.reshape(self._shape) for array in (operands.inputs[0], operands.input_grads[0]))
        arguments = data, chosen, operands.output_grads[0].reshape(-1), target, *operands.saved, self._scale
        adds = operands.accumulate[0]
        return in_turn(choose, together([functools.partial(_backward, *arguments, adds, s) for s in self._spans]))
