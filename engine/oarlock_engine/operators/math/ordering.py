"""Operators that rank the values along an axis. Equal values stay in their order, whichever way the ranking runs."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, INT32, Array, DType, Shape, integer_bounds
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis
from oarlock_engine.support.errors import EngineError

_LEAST_SIFTED, _SIFTED_SHARE = 2**10, 4
"""Sifting pays from so many elements on, if at most one in so many is wanted. On a GPU it would be a wait."""


def require_exact_indices(dtype: DType, length: int) -> None:
    if length - 1 > integer_bounds(dtype)[1]:
        raise EngineError(f"{dtype} cannot hold every index of an axis of length {length}. Use dtype='int32'.")


class Ranking(Operator):
    """With no `axis`, the input is ranked as one flat row."""

    axis: int | None
    is_ascend: bool

    def _ranked_shape(self, shape: Shape) -> tuple[Shape, int]:
        """The shape in which the input is ranked, and the axis along which it is."""
        return ((math.prod(shape),), 0) if self.axis is None else (shape, normalize_axis(self.axis, len(shape)))

    def _rank(self, xp: Any, data: Array, count: int = 0) -> tuple[Array, Array]:
        """The first `count` values in order, or all of them, and their indices."""
        shape, axis = self._ranked_shape(data.shape)
        data = data.reshape(shape)
        if xp is np and data.size >= _LEAST_SIFTED and 0 < count <= shape[axis] // _SIFTED_SHARE:
            order = np.moveaxis(self._sifted_order(np.moveaxis(data, axis, -1), count), -1, axis)
        else:
            order = self._order(xp, data, axis)[(slice(None),) * axis + (slice(count or None),)]
        return xp.take_along_axis(data, order, axis), order

    def _order(self, xp: Any, data: Array, axis: int) -> Array:
        if self.is_ascend:
            return xp.argsort(data, axis, kind="stable")
        # Negating would spoil unsigned values, and one flip alone would put the last of equal values first.
        return data.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(data, axis), axis, kind="stable"), axis)

    def _sifted_order(self, data: Array, count: int) -> Array:
        """Along the last axis. It sorts only what is not beaten by each row's last winner, which a NaN never is."""
        rows = data.reshape(-1, length := data.shape[-1])
        last = count - 1 if self.is_ascend else length - count
        edges = np.partition(rows, last, axis=1)[:, last, None]
        places = np.flatnonzero(~(rows > edges if self.is_ascend else rows < edges))
        owners, columns = np.divmod(places, length)
        order = self._order(np, rows[owners, columns], 0)
        order = order[np.argsort(owners[order], kind="stable")]
        winners = order[np.searchsorted(owners, np.arange(len(rows)))[:, None] + np.arange(count)]
        return columns[winners].reshape(*data.shape[:-1], count)

    def _scatter(self, call: Call, values: Array, indices: Array) -> Array:
        """Zeros like the input, with `values` at `indices`."""
        shape, axis = self._ranked_shape(call.inputs[0].shape)
        placed = call.xp.zeros(shape, values.dtype)
        call.xp.put_along_axis(placed, indices.astype(np.int64), values, axis)
        return placed


@register("sort")
class Sort(Ranking):
    """The values in order along `axis`."""

    outputs = ("output0", "output1")
    reads = ("grad", "output1")

    axis: int | None = -1
    is_ascend: bool = True

    def visible_outputs(self) -> int:
        return 1

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [self._ranked_shape(shapes[0])[0]] * 2

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [dtypes[0], INT32]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return self._rank(call.xp, inputs[0])

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._scatter(call, grads[0], outputs[1])]


@register("argsort")
class ArgSort(Ranking):
    """The indices that put the values in order along `axis`."""

    axis: int | None = -1
    is_ascend: bool = True
    dtype: DType = FLOAT32

    def output_shapes(self, shapes: Shapes) -> Shapes:
        shape, axis = self._ranked_shape(shapes[0])
        require_exact_indices(self.dtype, shape[axis])
        return [shape]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._rank(call.xp, inputs[0])[1]]


@register("topk")
class TopK(Ranking):
    """The `k` largest values along `axis`, or the smallest: their indices, the values, both, or a mask of them.

    A `k` below 1 means all of them.
    """

    axis: int | None = -1
    k: int = 1
    ret_typ: Literal["indices", "value", "mask", "both"] = "indices"
    is_ascend: bool = False
    dtype: DType = FLOAT32

    @property
    def _gives_values(self) -> bool:
        return self.ret_typ in ("value", "both")

    def output_names(self) -> Sequence[str]:
        return ("output0", "output1") if self._gives_values else ("output",)

    def visible_outputs(self) -> int:
        return 2 if self.ret_typ == "both" else 1

    def output_shapes(self, shapes: Shapes) -> Shapes:
        shape, axis = self._ranked_shape(shapes[0])
        if self.k > shape[axis]:
            raise EngineError(f"k={self.k} is more than the {shape[axis]} values to choose from in {shapes[0]}.")
        if self.ret_typ == "mask":
            return [shapes[0]]
        if self.ret_typ != "value":
            require_exact_indices(self.dtype, shape[axis])
        return [(*shape[:axis], self.k if self.k > 0 else shape[axis], *shape[axis + 1 :])] * len(self.output_names())

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        (own,) = dtypes
        return {"indices": [self.dtype], "value": [own, INT32], "mask": [own], "both": [own, self.dtype]}[self.ret_typ]

    def differentiable_inputs(self) -> Sequence[bool]:
        return [self._gives_values]

    def backward_reads(self) -> BackwardReads:
        return self._reading("grad", "output1")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        values, indices = self._rank(call.xp, inputs[0], max(self.k, 0))
        if self.ret_typ == "mask":
            return [self._scatter(call, call.xp.ones_like(values), indices)]
        return [values, indices] if self._gives_values else [indices]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._scatter(call, grads[0], outputs[1])]
