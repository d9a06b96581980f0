"""Dropout, alone and as other kernels apply it."""

import functools

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, inlined, spans, together
from oarlock_engine.backends.cpu.functions import uniform
from oarlock_engine.backends.cpu.lanes import WIDTH, Lanes, load, store, where
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout
from oarlock_engine.ir.operator import Call
from oarlock_engine.operators.nn.activations import DropoutOp

_NO_KEY = np.zeros(1, np.uint64)


def dropping(op: DropoutOp | None, call: Call) -> tuple[Array, np.float32, np.float32]:
    """The key, the probability, which is 0 if nothing is dropped, and the factor of what is kept."""
    if op is None or not op.drops(call.is_train):
        return _NO_KEY, np.float32(0), np.float32(1)
    return call.key, np.float32(op.p), np.float32(1 / (1 - op.p) if op.p < 1 else 0)


@inlined
def dropped(values: Lanes, key: np.uint64, position: int, probability: float, factor: float) -> Lanes:
    return values * where(uniform(key, position) >= probability, factor, 0) if probability > 0 else values


@compiled
def drop(source: Array, target: Array, span: tuple[int, int], key: Array, probability: float, factor: float) -> None:
    first, last = span
    for at in range(first, last, WIDTH):
        store(target, at, last - at, dropped(load(source, at, last - at), key[0], at, probability, factor))


class HashedDropout(Kernel[DropoutOp]):
    name = "hashed"

    @classmethod
    def serves(cls, site: Site[DropoutOp]) -> bool:
        return site.is_all(FLOAT32) and site.op.drops(site.is_train) and not site.op.axes

    def __init__(self, site: Site[DropoutOp]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN]

    def _dropping(self, source: Array, target: Array, call: Call) -> Work:
        arrays, settings = (source.reshape(-1), target.reshape(-1)), dropping(self.op, call)
        return together([functools.partial(drop, *arrays, span, *settings) for span in spans(source.size, source.size)])

    def bind_forward(self, operands: Operands) -> Work:
        return self._dropping(operands.inputs[0], operands.outputs[0], operands.call)

    def bind_backward(self, operands: Operands) -> Work:
        return self._dropping(operands.output_grads[0], operands.input_grads[0], operands.call)
