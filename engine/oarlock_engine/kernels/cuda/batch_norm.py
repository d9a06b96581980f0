"""Batch normalisation with its residual and ReLU."""

from oarlock_engine.arrays import FLOAT32, Layout, Spec
from oarlock_engine.kernels.base import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.kernels.cuda.launching import TUNED_DTYPES, Columns, assemble
from oarlock_engine.operators.batch_norm import FusedBatchNorm


class CudaBatchNorm(Kernel[FusedBatchNorm]):
    name = "cuda"

    @classmethod
    def serves(cls, site: Site[FusedBatchNorm]) -> bool:
        dtype = site.inputs[0].dtype
        return dtype in TUNED_DTYPES and site.op.norm.axis == 1 and (not site.op.adds or site.inputs[3].dtype == dtype)

    def __init__(self, site: Site[FusedBatchNorm]) -> None:
        super().__init__(site)
        op, data = site.op, site.inputs[0]
        self.input_layouts = [Layout.CHANNELS_LAST] * len(site.inputs)
        self.output_layouts = [Layout.CHANNELS_LAST] * 3
        self._columns = columns = Columns(data, data.shape[1])
        self._uses_batch = op.norm.uses_batch(site.is_train)
        self.reads = self.reads._replace(inputs=(0,), outputs=(0, 2) if op.adds and op.rectifies else (2,))
        self.saved = [Spec((5, columns.channels), FLOAT32)]
        self.forward_scratch = [columns.partials]
        # The kernels write every gradient, so those that nobody needs go here.
        unneeded = [Spec((2, columns.channels), FLOAT32), *[data] * (op.adds and not site.needs_grad[3])]
        self.backward_scratch = [columns.partials, *unneeded]
        switches = {"ADDS": op.adds, "RECTIFIES": op.rectifies}
        self._source = assemble("columns", "batch_norm", T=data.dtype, LANES=columns.lanes, **switches)

    def bind_forward(self, operands: Operands) -> Work:
        norm, columns = self.op.norm, self._columns
        data, gamma, beta = operands.inputs[:3]
        residual = operands.inputs[3] if self.op.adds else data
        (output, *statistics), (factors,), (partials,) = operands.outputs, operands.saved, operands.scratch
        source = self._source
        arrays = (data, partials, gamma, beta, *operands.inputs[-2:], *statistics, factors)
        sizes = (columns.parts if self._uses_batch else 0, columns.rows, columns.channels)
        return in_turn(
            *[columns.over_rows(source, "sum_moments", data, partials)] * self._uses_batch,
            columns.over_channels(source, "find_factors", *arrays, *sizes, norm.eps, norm.momentum, not norm.fix_gamma),
            columns.over_rows(source, "normalize", data, residual, output, factors),
        )

    def bind_backward(self, operands: Operands) -> Work:
        columns, data, grad = self._columns, operands.inputs[0], operands.output_grads[0]
        output = data if operands.outputs[0] is None else operands.outputs[0]
        (factors,), (partials, spare, *spare_residual) = operands.saved, operands.scratch
        data_grad = operands.input_grads[0]
        affine_grads = [own if wanted is None else wanted for wanted, own in zip(operands.input_grads[1:3], spare)]
        passed = grad if not self.op.adds else spare_residual[0] if spare_residual else operands.input_grads[3]
        source = self._source
        sizes = (columns.parts, columns.rows, columns.channels, self._uses_batch)
        works = [
            columns.over_rows(source, "sum_gradients", data, output, grad, passed, factors, partials),
            columns.over_channels(
                source, "find_corrections", partials, operands.outputs[2], *affine_grads, factors, *sizes
            ),
        ]
        if data_grad is not None:
            works.append(columns.over_rows(source, "data_gradient", data, passed, data_grad, factors))
        return in_turn(*works)
