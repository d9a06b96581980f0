"""Elementwise operators, alone or in chains, with broadcasting."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_engine.backends.chains import Stored, links_of
from oarlock_engine.backends.cpu.compiling import is_worth_compiling, spans, together
from oarlock_engine.backends.cpu.formulas import CONSTANT, FULL, REPEATED, ChainLoops, has_formula
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, Shape, Spec, channels_last
from oarlock_engine.ir.operator import Operator
from oarlock_engine.operators.math.binary import ADD, MULTIPLY, SUBTRACT
from oarlock_engine.operators.math.chain import Chain
from oarlock_engine.operators.shape.broadcasting import sum_to_shape

_loops = functools.lru_cache(1024)(ChainLoops)


def in_memory_order(array: Array, layout: Layout) -> Array:
    """A flat view."""
    return (channels_last(array) if layout is Layout.CHANNELS_LAST and array.ndim > 2 else array).reshape(-1)


def _rows(shapes: Sequence[Shape], whole: Shape) -> tuple[int, list[str], Array]:
    """The longest rows along which each input either moves or stays; which it does; and where its rows start."""
    moving = [tuple(shape[axis] > 1 for shape in shapes) for axis, length in enumerate(whole) if length > 1]
    split = len(whole)
    while split and (whole[split - 1] == 1 or tuple(shape[split - 1] > 1 for shape in shapes) == moving[-1]):
        split -= 1
    manners = [FULL if shape == whole else REPEATED if math.prod(shape[split:]) > 1 else CONSTANT for shape in shapes]
    offsets = np.zeros((len(shapes), *whole[:split]), np.int64)
    for at, shape in enumerate(shapes):
        offsets[at] = np.arange(math.prod(shape[:split])).reshape(shape[:split]) * math.prod(shape[split:])
    return math.prod(whole[split:]), manners, offsets.reshape(len(shapes), -1)


class LanewiseChain(Kernel[Operator]):
    """Any layout will do, if all the arrays share it."""

    name = "lanewise"
    accumulates = True

    @classmethod
    def joins_chains(cls, op: Operator, result: Spec) -> bool:
        return has_formula(op) and result.dtype == FLOAT32 and is_worth_compiling(result.size)

    @classmethod
    def serves(cls, site: Site[Operator]) -> bool:
        if not site.is_all(FLOAT32) or isinstance(site.op, Chain):
            return site.is_all(FLOAT32)
        return cls.joins_chains(site.op, site.outputs[0])

    def __init__(self, site: Site[Operator]) -> None:
        super().__init__(site)
        (output,), (self._layout, self._whole, self._shapes) = site.outputs, Stored.of(site)
        self.input_layouts, self.output_layouts = [self._layout] * len(site.inputs), [self._layout]
        self._width, manners, self._offsets = _rows(self._shapes, self._whole)
        self._loops = _loops(links_of(site), site.needs_grad, tuple(manners))
        self.reads = self._loops.reads
        self.only_saves_a_copy = getattr(site.op, "operation", None) in (ADD, SUBTRACT, MULTIPLY)
        self._summed = [at for at, manner in enumerate(manners) if manner != FULL and site.needs_grad[at]]
        self.backward_scratch = [Spec(self._whole, FLOAT32)] * len(self._summed)
        self._spans = spans(output.size, output.size)

    def _flat(self, arrays: Sequence[Any]) -> list[Array]:
        return [in_memory_order(array, self._layout) for array in arrays if array is not None]

    def _over(self, loop: Any, *arguments: Any) -> Work:
        return together([
            functools.partial(loop, *span, self._width, self._offsets, *arguments) for span in self._spans
        ])  # fmt: skip

    def bind_forward(self, operands: Operands) -> Work:
        arrays = self._flat([*operands.inputs, *operands.outputs])
        return self._over(self._loops.forward, self._loops.forward_scalars, *arrays)

    def bind_backward(self, operands: Operands) -> Work:
        scratch, targets, sums = dict(zip(self._summed, operands.scratch)), list[Any](), []
        for at, (target, adds) in enumerate(zip(operands.input_grads, operands.accumulate)):
            if target is None:
                continue
            flat = in_memory_order(target, self._layout)
            targets += [scratch[at].reshape(-1), False] if at in scratch else [flat, adds]
            if at in scratch:
                sums.append(functools.partial(_sum_into, flat.reshape(self._shapes[at]), scratch[at], adds))
        arrays = self._flat([*operands.inputs, *operands.outputs, *operands.output_grads])
        return in_turn(self._over(self._loops.backward, self._loops.backward_scalars, *arrays, *targets), *sums)


def _sum_into(target: Array, terms: Array, adds: bool) -> None:
    total = sum_to_shape(terms, target.shape)
    target[...] = target + total if adds else total
