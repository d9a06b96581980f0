"""LayerNorm along the last axis, alone or with the dropout and the addition before it."""

import math
from typing import Any

import numpy as np

from oarlock_engine.backends.cuda.launching import THREADS, TUNED_DTYPES, Columns, assemble, lanes_for, launch
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Layout, Spec
from oarlock_engine.ir.operator import BackwardReads
from oarlock_engine.operators.nn.fused_layers import ResidualNorm

_PACKS_PER_THREAD, _WIDEST = 4, 32 * THREADS
"""A wider row would not fit in a block's registers."""
_MOST_BLOCKS = 512
"""In backward, where each leaves partial sums. It does not depend on the card, so neither does their order."""


class CudaLayerNorm(Kernel[Any]):
    name = "cuda"
    takes_second_grad = True

    @classmethod
    def serves(cls, site: Site[Any]) -> bool:
        norm, shape = getattr(site.op, "norm", site.op), site.inputs[0].shape
        is_along_rows = norm.axis % len(shape) == len(shape) - 1 and shape[-1] <= _WIDEST and not norm.output_mean_var
        has_types = all(spec.dtype in TUNED_DTYPES for spec in site.inputs) and site.inputs[1] == site.inputs[2]
        return is_along_rows and has_types

    @classmethod
    def specimen(cls, site: Site[Any]) -> Site[Any]:
        *batch, width = site.inputs[0].shape
        return site.resized((*(13, *[1] * len(batch))[: len(batch)], width))

    def __init__(self, site: Site[Any]) -> None:
        super().__init__(site)
        (data, gamma, _, *residual), op = site.inputs, site.op
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        self.reads = BackwardReads(True, (0, 1, *[3] * len(residual)))
        self._eps = float(getattr(op, "norm", op).eps)
        dropout = op.dropout if isinstance(op, ResidualNorm) else None
        self._probability = float(dropout.p) if dropout and dropout.drops(site.is_train) else 0.0
        rows, width = math.prod(data.shape[:-1]), data.shape[-1]
        self._sizes, lanes = (np.int64(rows), width), lanes_for(width, site.inputs + site.outputs)
        team = min(1 << ((width // lanes - 1) // _PACKS_PER_THREAD).bit_length(), THREADS)
        self._block, self._blocks = (team, THREADS // team), -(-rows * team // THREADS)
        self._parts = min(self._blocks, _MOST_BLOCKS)
        self.saved = [Spec((rows, 2), FLOAT32)]
        self.backward_scratch = [Spec((self._parts, 2, width), FLOAT32)] * any(site.needs_grad[1:3])
        self._columns = Columns(data, width)
        self._source = assemble(
            *("columns", "teams", "draws", "layer_norm"),
            Data=data.dtype,
            Residual=(residual or [data])[0].dtype,
            Parameter=gamma.dtype,
            Result=site.outputs[0].dtype,
            LANES=lanes,
            TEAM=team,
            PACKS=-(-width // (lanes * team)),
        )

    def _dropout(self, operands: Operands) -> tuple[Any, float]:
        return operands.call.key if self._probability else None, self._probability

    def bind_forward(self, operands: Operands) -> Work:
        data, gamma, beta, residual = (*operands.inputs, None)[:4]
        arrays = (data, residual, gamma, beta, *operands.outputs, *operands.saved)
        scalars = (*self._dropout(operands), self._eps, *self._sizes)
        return launch(self._source, "normalize", (self._blocks,), self._block, *arrays, *scalars)

    def bind_backward(self, operands: Operands) -> Work:
        data, gamma, _, residual = (*operands.inputs, None)[:4]
        of_data, of_gamma, of_beta, of_residual = (*operands.input_grads, None)[:4]
        partials, grads = next(iter(operands.scratch), None), (operands.output_grads[0], operands.second_grad)
        arrays = (data, residual, gamma, *grads, *operands.saved, of_data, of_residual, partials)
        scalars = (*self._dropout(operands), *self._sizes)
        work = launch(self._source, "normalize_gradient", (self._parts,), self._block, *arrays, *scalars)
        if partials is None:
            return work
        sums = (partials, of_gamma, of_beta, self._parts, self._sizes[1])
        return in_turn(work, self._columns.over_channels(self._source, "finish_parameters", *sums))
