"""Matrix products."""

import dataclasses
import math
from typing import Literal

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.math.sums import product
from oarlock_engine.support.errors import EngineError


def _transposed_if(transpose: bool, matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2) if transpose else matrices


@dataclasses.dataclass(frozen=True, kw_only=True)
class Product(Operator):
    transpose_a: bool = False
    transpose_b: bool = False
    forward_stype: Literal["default", "row_sparse", "csr"] | None = None

    inputs = ("lhs", "rhs")
    reads = ("grad", "inputs")
    is_bilinear = True

    @property
    def makes_sparse(self) -> bool:
        return self.forward_stype not in (None, "default")

    def matrix_shapes(self, lhs: Shape, rhs: Shape) -> tuple[Shape, Shape]:
        """The inputs as matrices, or stacks of them, before they are transposed."""
        return lhs, rhs

    def _factors(self, inputs: Arrays) -> tuple[Array, Array]:
        (lhs, rhs), (left, right) = inputs, self.matrix_shapes(inputs[0].shape, inputs[1].shape)
        return _transposed_if(self.transpose_a, lhs.reshape(left)), _transposed_if(self.transpose_b, rhs.reshape(right))

    def _require_match(self, left: int, right: int, shapes: Shapes) -> None:
        if left != right:
            raise EngineError(
                f"the axes that are summed over must have one length, but lhs {shapes[0]} has {left} "
                f"and rhs {shapes[1]} has {right}."
            )

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [product(*self._factors(inputs))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        left, right = self._factors(inputs)
        grad = grads[0].reshape(*left.shape[:-1], right.shape[-1])
        return [
            _transposed_if(self.transpose_a, product(grad, right.swapaxes(-1, -2))) if call.needs_grad[0] else None,
            _transposed_if(self.transpose_b, product(left.swapaxes(-1, -2), grad)) if call.needs_grad[1] else None,
        ]


def _summed_and_kept(shape: Shape, sums_first: bool) -> tuple[int, Shape]:
    return (shape[0], shape[1:]) if sums_first else (shape[-1], shape[:-1])


def _as_matrix(shape: Shape, sums_first: bool) -> Shape:
    summed, kept = _summed_and_kept(shape, sums_first)
    return (summed, math.prod(kept)) if sums_first else (math.prod(kept), summed)


@register("dot")
class Dot(Product):
    """The product summed over the last axis of `lhs` and the first of `rhs`. Transposing takes the opposite end."""

    precision = "half"

    def output_shapes(self, shapes: Shapes) -> Shapes:
        left, rows = _summed_and_kept(shapes[0], self.transpose_a)
        right, columns = _summed_and_kept(shapes[1], not self.transpose_b)
        self._require_match(left, right, shapes)
        return [rows + columns]

    def matrix_shapes(self, lhs: Shape, rhs: Shape) -> tuple[Shape, Shape]:
        return _as_matrix(lhs, self.transpose_a), _as_matrix(rhs, not self.transpose_b)


@register("batch_dot")
class BatchDot(Product):
    """The matrix product of the last two axes, for each position on the others."""

    precision = "half"

    def output_shapes(self, shapes: Shapes) -> Shapes:
        lhs, rhs = shapes
        if len(lhs) < 3 or lhs[:-2] != rhs[:-2]:
            raise EngineError(f"lhs {lhs} and rhs {rhs} must have the same batch axes, followed by two of a matrix.")
        left, rows = _summed_and_kept(lhs[-2:], self.transpose_a)
        right, columns = _summed_and_kept(rhs[-2:], not self.transpose_b)
        self._require_match(left, right, shapes)
        return [lhs[:-2] + rows + columns]
