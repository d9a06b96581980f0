"""Embedding. Beyond clearing it, backward touches only the rows of the gradient that were looked up."""

import dataclasses
import functools

import numpy as np

from oarlock_engine.backends.cuda.launching import C_TYPES, TUNED_DTYPES, assemble, launch_over
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT64, Layout, Spec
from oarlock_engine.operators.shape.indexing import EmbeddingOp

_RUN = 16
_MOST_TOKENS_IN_ORDER = 2**16
"""With more, the search for repeats would take too long."""
_INT32 = np.dtype("int32")


class CudaEmbedding(Kernel[EmbeddingOp]):
    name = "cuda"
    accumulates = True

    @classmethod
    def serves(cls, site: Site[EmbeddingOp]) -> bool:
        (indices, table), (output,) = site.inputs, site.outputs
        sums = not (site.deterministic and any(site.needs_grad)) or indices.size <= _MOST_TOKENS_IN_ORDER
        has_types = indices.dtype in C_TYPES and table.dtype == output.dtype in TUNED_DTYPES
        return sums and has_types and max(output.size, site.op.input_dim) < 2**31 - _RUN

    @classmethod
    def specimen(cls, site: Site[EmbeddingOp]) -> Site[EmbeddingOp]:
        rows = 100 if site.inputs[0].size < site.op.input_dim else 11
        return site.resized((3, 23), op=dataclasses.replace(site.op, input_dim=rows, output_dim=20))

    def __init__(self, site: Site[EmbeddingOp]) -> None:
        super().__init__(site)
        indices, table = site.inputs
        self.input_layouts = [Layout.PLAIN] * 2
        self._sizes = tokens, rows, width = (indices.size, *table.shape)
        sums, slots = Spec((min(tokens, rows), width), FLOAT64), [Spec((rows,), _INT32)] * (tokens < rows)
        self.backward_scratch = [Spec((tokens, 2), _INT32)] if site.deterministic else [sums, *slots]
        self._source = assemble("embedding", T=table.dtype, Index=indices.dtype, RUN=_RUN)

    def bind_forward(self, operands: Operands) -> Work:
        (output,) = operands.outputs
        return launch_over(output.size, self._source, "look_up", *operands.inputs, output, *self._sizes)

    def bind_backward(self, operands: Operands) -> Work:
        indices, grad, table = operands.inputs[0], operands.output_grads[0], operands.input_grads[1]
        (tokens, rows, width), source = self._sizes, self._source
        clearing = [] if operands.accumulate[1] else [functools.partial(table.fill, 0)]
        if not self.site.deterministic:
            sums, slots = (*operands.scratch, None)[:2]
            claiming = launch_over(tokens, source, "claim_slots", indices, slots, tokens, rows)
            return in_turn(
                *clearing,
                functools.partial(operands.scratch[0].fill, 0),
                *[claiming] * (slots is not None),
                launch_over(-(-tokens // _RUN) * width, source, "scatter", indices, slots, grad, sums, *self._sizes),
                launch_over(min(tokens, rows) * width, source, "add_sums", indices, slots, sums, table, *self._sizes),
            )
        (links,) = operands.scratch
        return in_turn(
            *clearing,
            launch_over(tokens, source, "link_repeats", indices, links, tokens, rows),
            launch_over(grad.size, source, "scatter_in_order", indices, links, grad, table, *self._sizes),
        )
