"""Operators that exist for sparse arrays, as they are on dense ones. The API has their sparse forms."""

from typing import Any, Literal

from oarlock_engine.ir.arrays import INT64, Array, DType
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import find_operator, register
from oarlock_engine.ir.rules import normalize_axis, require_rank
from oarlock_engine.operators.math import binary  # noqa: F401 (it registers the operators that the last rows extend)
from oarlock_engine.operators.math.reductions import Axes, OverAxes
from oarlock_engine.operators.math.sums import total
from oarlock_engine.operators.math.tables import define
from oarlock_engine.operators.nn.labels import as_indices
from oarlock_engine.operators.shape.indexing import EmbeddingOp
from oarlock_engine.operators.shape.views import View


@register("cast_storage")
class CastStorage(View):
    """The input, stored as `stype`."""

    stype: Literal["default", "row_sparse", "csr"]

    same_shape = makes_sparse = True


@register("_sparse_retain")
class Retain(Operator):
    """The rows of `data` that `indices` name, and zeros for the others."""

    inputs = ("data", "indices")
    no_gradient = any_dtype = ("indices",)
    reads = ("grad", "indices")
    makes_sparse = True

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return shapes[:1]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, data = call.xp, inputs[0]
        rows, is_kept = as_indices(inputs[1]).reshape(-1), xp.zeros(data.shape[0] + 1, bool)
        # A row that is out of range marks the spare place at the end.
        is_kept[xp.where((rows >= 0) & (rows < data.shape[0]), rows, data.shape[0])] = True
        return [xp.where(is_kept[:-1].reshape(-1, *[1] * (data.ndim - 1)), data, 0)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return self.forward(call, [grads[0], inputs[1]])


@register("_square_sum")
class SquareSum(OverAxes):
    """The sum of the squares over `axis`."""

    reads = ("grad", "data")

    def _reduce(self, xp: Any, data: Array, axes: Axes) -> Array:
        return total(data * data, axes)

    def _gradient(self, call: Call, axes: Axes, grad: Array, data: Array, output: Array) -> Array:
        return 2 * data * grad


@register("_contrib_getnnz")
class CountEntries(Operator):
    """How many entries a matrix has: in all, or along `axis`."""

    axis: int | None = None

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_rank(shapes[0], 2)
        return [(1,) if self.axis is None else (shapes[0][1 - normalize_axis(self.axis, 2)],)]

    def output_dtypes(self, dtypes: Any) -> list[DType]:
        return [INT64]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [(inputs[0] != 0).astype(INT64).sum(axis=self.axis)]


@register("_contrib_SparseEmbedding")
class SparseEmbeddingOp(EmbeddingOp):
    """`Embedding`, always with a row_sparse gradient."""

    hints = ("deterministic",)
    makes_sparse = True


for _name in ("_plus_scalar", "_minus_scalar", "elemwise_div"):
    define(
        find_operator(_name),
        f"_scatter_{_name.lstrip('_')}",
        f"`{_name}`, on only those entries that a sparse first input has.",
    )
