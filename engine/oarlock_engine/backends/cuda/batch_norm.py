"""Batch normalisation with its residual, ReLU and pooling."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.backends.cuda.launching import TUNED_DTYPES, Columns, assemble
from oarlock_engine.backends.cuda.pooling import Pooler
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, Array, Layout, MaybeArray, Spec, channels_last
from oarlock_engine.operators.nn.batch_norm import BatchNormOp, FusedBatchNorm, PooledBatchNorm, ShortcutBatchNorm


class _Branch(NamedTuple):
    """One of a node's batch norms, and where its arrays start among the node's."""

    norm: BatchNormOp
    data: int
    moving_mean: int
    mean: int


class _NormKernel(Kernel[Any]):
    """`saved` starts with each branch's factors, and `scratch` with its partial sums."""

    name = "cuda"

    def __init__(self, site: Site[Any]) -> None:
        super().__init__(site)
        op, data = site.op, site.inputs[0]
        self.input_layouts = [Layout.CHANNELS_LAST] * len(site.inputs)
        self.output_layouts = [Layout.CHANNELS_LAST] * len(site.outputs)
        first_aux = len(site.inputs) - len(op.aux)
        self._branches = [_Branch(op.norm, 0, first_aux, 1)]
        if isinstance(op, ShortcutBatchNorm):
            self._branches.append(_Branch(op.shortcut, 3, first_aux + 2, 3))
        self._columns = columns = Columns(data, data.shape[1])
        self.reads = self.reads._replace(
            inputs=tuple(branch.data for branch in self._branches),
            outputs=tuple(branch.mean + 1 for branch in self._branches),
        )
        self.saved = [Spec((5, columns.channels), FLOAT32)] * len(self._branches)
        self.forward_scratch = self.backward_scratch = [columns.partials] * len(self._branches)
        self._switches = {"ADDS": op.adds, "RECTIFIES": op.rectifies, "SHORTCUT": len(self._branches) > 1}
        self._source = assemble("columns", "batch_norm", T=data.dtype, LANES=columns.lanes, **self._switches)

    def _finding_factors(self, operands: Operands) -> list[Work]:
        columns, works = self._columns, []
        # A shortcut's comes first, as in the portable kernel, since the parts of a batch must meet in one order.
        for (norm, *starts), factors, partials in [*zip(self._branches, operands.saved, operands.scratch)][::-1]:
            (data, *affine), uses_batch = operands.inputs[starts[0] :][:3], norm.uses_batch(self.site.is_train)
            if uses_batch:
                works.append(columns.over_rows(self._source, "sum_moments", data, partials))
            first_row = channels_last(data)[(0,) * (data.ndim - 1)]
            statistics = (*operands.inputs[starts[1] :][:2], *operands.outputs[starts[2] :][:2])
            if uses_batch and norm.meets:
                # The kernel is then given the whole batch's moments as if they were the moving ones. They lie where
                # backward will put its corrections.
                works.append(functools.partial(self._meet_moments, norm, first_row, partials, statistics[:2], factors))
                statistics, uses_batch = (factors[3], factors[4], *statistics[2:]), False
            sizes = (columns.parts if uses_batch else 0, columns.rows, columns.channels)
            arguments = (first_row, partials, *affine, *statistics, factors, *sizes, norm.eps, norm.momentum)
            works.append(columns.over_channels(self._source, "find_factors", *arguments, not norm.fix_gamma))
        return works

    def _finding_corrections(self, operands: Operands, parts: int) -> list[Work]:
        columns, works = self._columns, []
        for branch, factors, partials in zip(self._branches, operands.saved, operands.scratch):
            affine = slice(branch.data + 1, branch.data + 3)
            arrays = (partials, operands.outputs[branch.mean + 1], *operands.input_grads[affine], factors)
            switches = (branch.norm.uses_batch(self.site.is_train), *operands.accumulate[affine])
            arguments = (*arrays, parts, columns.rows, columns.channels, *switches)
            works.append(columns.over_channels(self._source, "find_corrections", *arguments))
            if branch.norm.meets and self.site.is_train:
                works.append(functools.partial(self._meet_corrections, branch.norm, factors))
        return works

    def _meet_moments(
        self, norm: BatchNormOp, first_row: Array, partials: Array, moving: Sequence[Array], factors: Array
    ) -> None:
        device, rows = self.site.device, int(self._columns.rows)
        drift, square = partials.sum(axis=0, dtype=FLOAT64) / rows
        own = first_row.astype(FLOAT32) + drift, device.xp.maximum(square - drift * drift, 0)
        for whole, state, kept in zip(norm.whole_moments(device, rows, *own), moving, factors[3:]):
            norm.move_towards(state, whole)
            device.copy(kept, whole)

    def _meet_corrections(self, norm: BatchNormOp, factors: Array) -> None:
        device, rows = self.site.device, int(self._columns.rows)
        for whole, kept in zip(norm.whole_corrections(device, rows, factors[3], factors[4]), factors[3:]):
            device.copy(kept, whole)


class CudaBatchNorm(_NormKernel):
    @classmethod
    def serves(cls, site: Site[FusedBatchNorm]) -> bool:
        dtype = site.inputs[0].dtype
        return dtype in TUNED_DTYPES and site.op.norm.axis == 1 and (not site.op.adds or site.inputs[3].dtype == dtype)

    @classmethod
    def specimen(cls, site: Site[FusedBatchNorm]) -> Site[FusedBatchNorm]:
        return site.resized((4, site.inputs[0].shape[1], 3, 5))

    def __init__(self, site: Site[FusedBatchNorm]) -> None:
        super().__init__(site)
        op, data = site.op, site.inputs[0]
        self.takes_second_grad, self.accumulates = op.adds, not op.adds
        self._keeps_mask = op.adds and op.rectifies and any(site.needs_grad)
        self.saved = [*self.saved, *[Spec((data.size // self._columns.lanes,), np.dtype("uint8"))] * self._keeps_mask]
        self._passes_to_residual = op.adds and site.needs_grad[3] and len(self._branches) == 1
        self.backward_scratch = [*self.backward_scratch, *[data] * (op.adds and not self._passes_to_residual)]

    def _for_each_branch(self, arrays: Any) -> list[MaybeArray]:
        return [*arrays[: len(self._branches)], None][:2]

    def _mask(self, operands: Operands) -> MaybeArray:
        return operands.saved[-1] if self._keeps_mask else None

    def bind_forward(self, operands: Operands) -> Work:
        residual = operands.inputs[3] if self.op.adds else None
        arrays = (operands.inputs[0], residual, operands.outputs[0], self._mask(operands))
        normalize = self._columns.over_rows(self._source, "normalize", *arrays, *self._for_each_branch(operands.saved))
        return in_turn(*self._finding_factors(operands), normalize)

    def bind_backward(self, operands: Operands) -> Work:
        columns, grad = self._columns, operands.output_grads[0]
        data, targets = (self._for_each_branch(arrays[::3]) for arrays in (operands.inputs, operands.input_grads))
        factors, partials = map(self._for_each_branch, (operands.saved, operands.scratch))
        passed = operands.input_grads[3] if self._passes_to_residual else operands.scratch[-1] if self.op.adds else None
        grads = (self._mask(operands), grad, operands.second_grad, passed)
        works = [columns.over_rows(self._source, "sum_gradients", *data, *grads, *factors, *partials)]
        works += self._finding_corrections(operands, columns.parts)
        if any(target is not None for target in targets):
            arguments = (*data, grad if passed is None else passed, *targets, *factors, operands.accumulate[0])
            works.append(columns.over_rows(self._source, "data_gradient", *arguments))
        return in_turn(*works)


class CudaPooledBatchNorm(_NormKernel):
    takes_second_grad = True

    @classmethod
    def serves(cls, site: Site[PooledBatchNorm]) -> bool:
        return Pooler.serves(site.op.pooling, site.inputs[0], site.outputs[0])

    @classmethod
    def specimen(cls, site: Site[PooledBatchNorm]) -> Site[PooledBatchNorm]:
        return site.resized(Pooler.specimen(site.op.pooling, site.inputs[0].shape))

    def __init__(self, site: Site[PooledBatchNorm]) -> None:
        super().__init__(site)
        data, output = site.inputs[0], site.outputs[0]
        self._pooler = Pooler(site.op.pooling, data, output, "columns", "batch_norm", **self._switches)
        self._pooled = Columns(output, data.shape[1])
        self.saved = [*self.saved, *[self._pooler.winners, output] * any(site.needs_grad)]
        self.backward_scratch = [self._pooled.partials, output]

    def bind_forward(self, operands: Operands) -> Work:
        factors, winners, chosen = [*operands.saved, None, None][:3]
        pool = self._pooler.pool(operands.inputs[0], operands.outputs[0], winners, chosen, factors)
        return in_turn(*self._finding_factors(operands), pool)

    def bind_backward(self, operands: Operands) -> Work:
        (factors, winners, chosen), grad, target = operands.saved, operands.output_grads[0], operands.input_grads[0]
        total = None if operands.second_grad is None else operands.scratch[1]
        arrays = (chosen, None, None, grad, operands.second_grad, total, factors, None, operands.scratch[0], None)
        works = [self._pooled.over_rows(self._source, "sum_gradients", *arrays)]
        works += self._finding_corrections(operands, self._pooled.parts)
        if target is not None:
            works.append(
                self._pooler.unpool(target, grad if total is None else total, winners, operands.inputs[0], factors)
            )
        return in_turn(*works)
