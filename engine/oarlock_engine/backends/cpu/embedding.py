"""Embedding, whose gradient is summed for the rows that were taken and for no other."""

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, is_worth_compiling
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.ir.arrays import FLOAT32, Array, Layout
from oarlock_engine.operators.nn.labels import as_indices
from oarlock_engine.operators.shape.indexing import EmbeddingOp


@compiled
def _add_rows(grad: Array, rows: Array, order: Array, table: Array, sums: Array) -> None:
    """`order` sorts `rows`. A common word has many terms, so they are summed in float64."""
    for place in range(len(order)):
        row, terms = rows[order[place]], grad[order[place]]
        for column in range(len(sums)):
            sums[column] += terms[column]
        if place + 1 == len(order) or rows[order[place + 1]] != row:
            target = table[row]
            for column in range(len(sums)):
                target[column] += sums[column]
                sums[column] = 0


class RowwiseEmbedding(Kernel[EmbeddingOp]):
    name = "rowwise"
    accumulates = True

    @classmethod
    def serves(cls, site: Site[EmbeddingOp]) -> bool:
        weight, (output,) = site.inputs[1], site.outputs
        return weight.dtype == FLOAT32 and is_worth_compiling(weight.size + output.size)

    def __init__(self, site: Site[EmbeddingOp]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN] * 2

    def bind_forward(self, operands: Operands) -> Work:
        (data, weight), (output,) = operands.inputs, operands.outputs
        return lambda: weight.take(as_indices(data), axis=0, out=output, mode="clip")

    def bind_backward(self, operands: Operands) -> Work:
        op, table, adds = self.op, operands.input_grads[1], operands.accumulate[1]
        data, grad = operands.inputs[0].reshape(-1), operands.output_grads[0].reshape(-1, op.output_dim)

        def backward() -> None:
            if not adds:
                table.fill(0)
            rows = as_indices(data).clip(0, op.input_dim - 1)
            _add_rows(grad, rows, rows.argsort(kind="stable"), table, np.zeros(op.output_dim))

        return backward
