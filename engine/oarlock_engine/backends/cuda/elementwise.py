"""Elementwise operators, alone or in chains, and dropout."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from oarlock_engine.backends.chains import Stored, formula_of, links_of
from oarlock_engine.backends.cuda.formulas import ChainSource, Moves
from oarlock_engine.backends.cuda.launching import TUNED_DTYPES, assemble, lanes_for, launch_over
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout, Spec, laid_out
from oarlock_engine.ir.operator import Operator
from oarlock_engine.operators.math.chain import Chain
from oarlock_engine.operators.math.unary import CastOp
from oarlock_engine.operators.nn.activations import DropoutOp
from oarlock_engine.operators.shape.broadcasting import sum_to_shape

_SPECIMEN = (4, 24, 5, 7)
_chain_source = functools.lru_cache(1024)(ChainSource)


def _merged_axes(stored: Stored) -> tuple[list[int], tuple[Moves, ...]]:
    """Neighbouring axes that the same inputs have are one. Gives their lengths, and each input's `Moves`."""
    axes = (axis for axis in zip(stored.output, *stored.inputs) if axis[0] > 1)
    groups = itertools.groupby(axes, lambda axis: tuple(length > 1 for length in axis[1:]))
    merged = [(math.prod(axis[0] for axis in group), moves) for moves, group in groups]
    lengths, moves = zip(*merged or [(1, (True,) * len(stored.inputs))])
    return list(lengths), tuple(zip(*moves))


class CudaElementwise(Kernel[Operator]):
    name = "cuda"

    @classmethod
    def joins_chains(cls, op: Operator, result: Spec) -> bool:
        # Casts do not, since they round on purpose.
        return formula_of(op) is not None

    @classmethod
    def serves(cls, site: Site[Operator]) -> bool:
        known = isinstance(site.op, Chain | CastOp) or formula_of(site.op) is not None
        fits = site.outputs[0].size < 2**31 or not _broadcasts(site)
        return known and fits and all(spec.dtype in TUNED_DTYPES for spec in site.inputs + site.outputs)

    @classmethod
    def specimen(cls, site: Site[Operator]) -> Site[Operator]:
        if not _broadcasts(site):
            return site.resized(*[_SPECIMEN] * len(site.inputs))
        rank = len(site.outputs[0].shape)
        small = [8 if axis in (1, rank - 1) else 3 for axis in range(rank)]
        aligned = (zip(spec.shape, small[rank - len(spec.shape) :]) for spec in site.inputs)
        return site.resized(*(tuple(short if length > 1 else 1 for length, short in axes) for axes in aligned))

    def __init__(self, site: Site[Operator]) -> None:
        super().__init__(site)
        self._stored = stored = Stored.of(site)
        self.input_layouts, self.output_layouts = [stored.layout] * len(site.inputs), [stored.layout]
        self._lengths, moves = _merged_axes(stored)
        self._chain = _chain_source(links_of(site), site.needs_grad, moves)
        self.reads = self._chain.reads
        self._summed = [at for at, own in enumerate(moves) if site.needs_grad[at] and not all(own)]
        self.backward_scratch = [Spec(stored.output, FLOAT32)] * len(self._summed)

    def _bind(self, name: str, *given: Array) -> Work:
        arrays, (output,) = [array for array in given if array is not None], self.site.outputs
        lanes = lanes_for(self._lengths[-1], arrays)
        types: dict[str, Any] = {f"Type{index}": spec.dtype for index, spec in enumerate(self.site.inputs)}
        source = assemble(text=self._chain.text, LANES=lanes, Result=output.dtype, **types)
        packs = output.size // lanes
        return launch_over(packs, source, name, *arrays, np.int64(packs), *map(np.uint32, self._lengths[1:]))

    def bind_forward(self, operands: Operands) -> Work:
        return self._bind("forward", *operands.inputs, *operands.outputs)

    def bind_backward(self, operands: Operands) -> Work:
        terms = dict(zip(self._summed, operands.scratch))
        targets = (terms.get(at, target) for at, target in enumerate(operands.input_grads))
        work = self._bind("backward", *operands.inputs, *operands.outputs, *operands.output_grads, *targets)
        return in_turn(work, *(functools.partial(self._sum_into, operands, *each) for each in terms.items()))

    def _sum_into(self, operands: Operands, at: int, terms: Array) -> None:
        target, total = operands.input_grads[at], sum_to_shape(terms, self._stored.inputs[at])
        operands.call.xp.copyto(target, laid_out(total, target.shape, self._stored.layout), casting="unsafe")


def _broadcasts(site: Site[Operator]) -> bool:
    return any(spec.shape != site.outputs[0].shape for spec in site.inputs)


class CudaDropout(Kernel[DropoutOp]):
    name = "cuda"

    @classmethod
    def serves(cls, site: Site[DropoutOp]) -> bool:
        return site.inputs[0].dtype in TUNED_DTYPES and site.op.drops(site.is_train) and not site.op.axes

    @classmethod
    def specimen(cls, site: Site[DropoutOp]) -> Site[DropoutOp]:
        return site.resized(_SPECIMEN)

    def __init__(self, site: Site[DropoutOp]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN]

    def _dropping(self, source: Array, target: Array, key: Array) -> Work:
        lanes = lanes_for(source.size, [source, target])
        packs = source.size // lanes
        code = assemble("draws", "dropout", T=source.dtype, LANES=lanes)
        return launch_over(packs, code, "drop", source, target, key, np.int64(packs), self.op.p)

    def bind_forward(self, operands: Operands) -> Work:
        return self._dropping(operands.inputs[0], operands.outputs[0], operands.call.key)

    def bind_backward(self, operands: Operands) -> Work:
        return self._dropping(operands.output_grads[0], operands.input_grads[0], operands.call.key)
