"""Embedding. Beyond clearing it, backward touches only the rows of the gradient that were looked up."""

import dataclasses
import functools

import numpy as np

from oarlock_engine.backends.cuda.launching import C_TYPES, TUNED_DTYPES, assemble, launch_over
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Layout, Spec
from oarlock_engine.operators.shape.indexing import EmbeddingOp

_RUN = 16
_MOST_TOKENS, _MOST_TOKENS_IN_ORDER = 2**18, 2**16
"""With more, a sum in float32 could drift, and the search for repeats would take too long."""


def _keeps_order(site: Site[EmbeddingOp]) -> bool:
    """Atomic additions come in any order, and in half precision each would round."""
    return site.deterministic or site.outputs[0].dtype != FLOAT32


class CudaEmbedding(Kernel[EmbeddingOp]):
    name = "cuda"
    accumulates = True

    @classmethod
    def serves(cls, site: Site[EmbeddingOp]) -> bool:
        (indices, table), (output,) = site.inputs, site.outputs
        sums = not any(site.needs_grad) or indices.size <= (
            _MOST_TOKENS_IN_ORDER if _keeps_order(site) else _MOST_TOKENS
        )
        has_types = indices.dtype in C_TYPES and table.dtype == output.dtype in TUNED_DTYPES
        return sums and has_types and max(output.size, site.op.input_dim) < 2**31 - _RUN

    @classmethod
    def specimen(cls, site: Site[EmbeddingOp]) -> Site[EmbeddingOp]:
        return site.resized((3, 23), op=dataclasses.replace(site.op, input_dim=11, output_dim=20))

    def __init__(self, site: Site[EmbeddingOp]) -> None:
        super().__init__(site)
        indices, table = site.inputs
        self.input_layouts = [Layout.PLAIN] * 2
        self._sizes = (indices.size, *table.shape)
        self.backward_scratch = [Spec((indices.size, 2), np.dtype("int32"))] * _keeps_order(site)
        self._source = assemble("embedding", T=table.dtype, Index=indices.dtype, RUN=_RUN)

    def bind_forward(self, operands: Operands) -> Work:
        (output,) = operands.outputs
        return launch_over(output.size, self._source, "look_up", *operands.inputs, output, *self._sizes)

    def bind_backward(self, operands: Operands) -> Work:
        indices, grad, table = operands.inputs[0], operands.output_grads[0], operands.input_grads[1]
        (tokens, rows, width), source = self._sizes, self._source
        clearing = [] if operands.accumulate[1] else [functools.partial(table.fill, 0)]
        if not operands.scratch:
            threads = -(-tokens // _RUN) * width
            return in_turn(*clearing, launch_over(threads, source, "scatter", indices, grad, table, *self._sizes))
        (links,) = operands.scratch
        return in_turn(
            *clearing,
            launch_over(tokens, source, "link_repeats", indices, links, tokens, rows),
            launch_over(grad.size, source, "scatter_in_order", indices, links, grad, table, *self._sizes),
        )
