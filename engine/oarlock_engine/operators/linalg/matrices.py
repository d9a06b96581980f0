"""`linalg`'s products and triangular solves. Matrices lie along the last two axes, and any others are a batch."""

import dataclasses
import math
from typing import Any

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis
from oarlock_engine.operators.math.sums import product, total
from oarlock_engine.support.errors import EngineError


def transposed(matrices: Array, wanted: bool = True) -> Array:
    return matrices.swapaxes(-1, -2) if wanted else matrices


def triangle(xp: Any, matrices: Array, lower: bool = True) -> Array:
    index = xp.arange(matrices.shape[-1])
    return xp.where(index[:, None] >= index if lower else index[:, None] <= index, matrices, 0)


def require_matrices(shape: Shape, square: bool = False) -> None:
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        raise EngineError(f"it needs {'square ' * square}matrices in the last two axes, but got shape {shape}.")


class General(Operator):
    transpose_a: bool
    transpose_b: bool
    alpha: float
    axis: int

    reads = ("grad", "A", "B")
    is_bilinear = True

    def output_shapes(self, shapes: Shapes) -> Shapes:
        a, b = shapes[:2]
        require_matrices(a)
        axis = normalize_axis(self.axis, len(a))
        if len(a) != len(b) or axis == len(a) - 1:
            raise EngineError(f"A {a} and B {b} must have as many axes, and axis={self.axis} cannot be the last.")
        rows, inner = (a[-1], a[axis]) if self.transpose_a else (a[axis], a[-1])
        other, columns = (b[-1], b[axis]) if self.transpose_b else (b[axis], b[-1])
        result = (*a[:axis], rows, *a[axis + 1 : -1], columns)
        if inner != other or result != (*b[:axis], rows, *b[axis + 1 : -1], columns):
            raise EngineError(f"A {a} and B {b} cannot be multiplied: their batches or inner lengths differ.")
        if shapes[2:] and shapes[2] != result:
            raise EngineError(f"C has shape {shapes[2]}, but the product has {result}.")
        return [result]

    def _factors(self, inputs: Arrays) -> Arrays:
        flags = (self.transpose_a, self.transpose_b)
        return [transposed(matrix.swapaxes(self.axis, -2), flag) for matrix, flag in zip(inputs, flags)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        a, b = self._factors(inputs)
        return [(self.alpha * product(a, b)).swapaxes(self.axis, -2)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        (a, b), grad = self._factors(inputs), self.alpha * grads[0].swapaxes(self.axis, -2)
        both = (
            transposed(product(grad, transposed(b)), self.transpose_a),
            transposed(product(transposed(a), grad), self.transpose_b),
        )
        return [gradient.swapaxes(self.axis, -2) for gradient in both]


@register("_linalg_gemm2", "linalg_gemm2")
class Gemm2(General):
    """`alpha * A @ B`, where either may be transposed first. Rows lie along `axis`."""

    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1.0
    axis: int = -2

    inputs = ("A", "B")


@register("_linalg_gemm", "linalg_gemm")
class ProductAndSum(General):
    """`alpha * A @ B + beta * C`, where A and B may be transposed first. Rows lie along `axis`."""

    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1.0
    beta: float = 1.0
    axis: int = -2

    inputs = ("A", "B", "C")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [super().forward(call, inputs)[0] + self.beta * inputs[2]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [*super().backward(call, grads, inputs, outputs), self.beta * grads[0]]


@register("_linalg_syrk", "linalg_syrk")
class Gram(Operator):
    """`alpha * A @ A.T`, or with `transpose`, `alpha * A.T @ A`."""

    transpose: bool = False
    alpha: float = 1.0

    inputs = ("A",)
    reads = ("grad", "A")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_matrices(shapes[0])
        return [shapes[0][:-2] + (shapes[0][-1 if self.transpose else -2],) * 2]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        a = transposed(inputs[0], self.transpose)
        return [self.alpha * product(a, transposed(a))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        gradient = self.alpha * (grads[0] + transposed(grads[0])) @ transposed(inputs[0], self.transpose)
        return [transposed(gradient, self.transpose)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Triangular(Operator):
    """It applies a triangle of A to B. From the right, that is the same as from the left with all transposed."""

    transpose: bool = False
    rightside: bool = False
    lower: bool = True
    alpha: float = 1.0

    inputs = ("A", "B")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        a, b = shapes
        require_matrices(a, square=True)
        require_matrices(b)
        if a[:-2] != b[:-2] or a[-1] != b[-1 if self.rightside else -2]:
            raise EngineError(f"A {a} does not fit on the {'right' if self.rightside else 'left'} of B {b}.")
        return [b]

    def _left_factor(self, xp: Any, a: Array) -> Array:
        return transposed(triangle(xp, a, self.lower), self.transpose != self.rightside)

    def _from_left_factor(self, xp: Any, gradient: Array) -> Array:
        return triangle(xp, transposed(gradient, self.transpose != self.rightside), self.lower)

    def _sided(self, matrices: Array) -> Array:
        return transposed(matrices, self.rightside)


@register("_linalg_trmm", "linalg_trmm")
class TriangularProduct(Triangular):
    """`alpha * A @ B`, or with `rightside`, `alpha * B @ A`, for a triangular A that may be transposed first."""

    reads = ("grad", "inputs")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._sided(self.alpha * self._left_factor(call.xp, inputs[0]) @ self._sided(inputs[1]))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        grad = self.alpha * self._sided(grads[0])
        return [
            self._from_left_factor(call.xp, product(grad, transposed(self._sided(inputs[1])))),
            self._sided(transposed(self._left_factor(call.xp, inputs[0])) @ grad),
        ]


@register("_linalg_trsm", "linalg_trsm")
class TriangularSolve(Triangular):
    """The X for which `A @ X`, or with `rightside`, `X @ A`, is `alpha * B`. A is triangular and may be transposed."""

    reads = ("grad", "A", "output")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        solution = call.xp.linalg.solve(self._left_factor(call.xp, inputs[0]), self._sided(inputs[1]))
        return [self._sided(self.alpha * solution)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        pulled = call.xp.linalg.solve(transposed(self._left_factor(call.xp, inputs[0])), self._sided(grads[0]))
        of_factor = -product(pulled, transposed(self._sided(outputs[0])))
        return [self._from_left_factor(call.xp, of_factor), self._sided(self.alpha * pulled)]


@register("_linalg_sumlogdiag", "linalg_sumlogdiag")
class SumLogDiagonal(Operator):
    """The sum of the logarithms of each matrix's diagonal."""

    inputs = ("A",)
    reads = ("grad", "A")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_matrices(shapes[0], square=True)
        return [shapes[0][:-2]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [total(call.xp.log(call.xp.diagonal(inputs[0], 0, -2, -1)), -1)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (a,) = call.xp, inputs
        slopes = grads[0].reshape(*a.shape[:-2], 1) / xp.diagonal(a, 0, -2, -1)
        return [slopes[..., None] * xp.eye(a.shape[-1], dtype=a.dtype)]


@register("khatri_rao")
class KhatriRao(Operator):
    """The Kronecker product of the inputs' first columns, of their second columns, and so on."""

    num_args: int

    variadic = True
    reads = ("grad", "inputs")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if not shapes or any(len(shape) != 2 or shape[1] != shapes[0][1] for shape in shapes):
            raise EngineError(f"it needs matrices with as many columns, but got {list(shapes)}.")
        return [(math.prod(shape[0] for shape in shapes), shapes[0][1])]

    def _spread(self, inputs: Arrays) -> list[Array]:
        """Each input with its rows on an axis of their own."""
        return [x.reshape(len(x), *[1] * (len(inputs) - 1 - index), -1) for index, x in enumerate(inputs)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [math.prod(self._spread(inputs))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        factors, grad, axes = self._spread(inputs), grads[0].reshape(*map(len, inputs), -1), range(len(inputs))
        others = [tuple(axis for axis in axes if axis != own) for own in axes]
        return [total(math.prod((factors[axis] for axis in rest), start=grad), rest) for rest in others]
