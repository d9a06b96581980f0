"""`linalg`'s factorizations, inverses and determinants."""

from typing import Any, ClassVar

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.linalg.matrices import require_matrices, transposed, triangle
from oarlock_engine.support.errors import EngineError


def _mirrored(xp: Any, matrices: Array) -> Array:
    """The symmetric matrices that have these lower triangles."""
    index = xp.arange(matrices.shape[-1])
    return xp.where(index[:, None] >= index, matrices, transposed(matrices))


class OfSquare(Operator):
    inputs = ("A",)
    reads: ClassVar[tuple[str, ...]] = ("grad", "outputs")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_matrices(shapes[0], square=True)
        return shapes


@register("_linalg_potrf", "linalg_potrf")
class Cholesky(OfSquare):
    """The triangular L for which `L @ L.T` is A, which is symmetric and positive definite."""

    lower: bool = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        symmetric = _mirrored(call.xp, transposed(inputs[0], not self.lower))
        return [transposed(call.xp.linalg.cholesky(symmetric), not self.lower)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (factor, grad) = call.xp, (transposed(x, not self.lower) for x in (outputs[0], grads[0]))
        half = xp.linalg.solve(transposed(factor), _mirrored(xp, transposed(factor) @ grad))
        return [xp.linalg.solve(transposed(factor), transposed(half)) / 2]


@register("_linalg_potri", "linalg_potri")
class InverseFromCholesky(OfSquare):
    """The inverse of `A @ A.T`, for a triangular A."""

    lower: bool = True

    reads = ("grad", "A", "output")

    def _factor(self, xp: Any, a: Array) -> Array:
        return triangle(xp, transposed(a, not self.lower))

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        inverse = call.xp.linalg.inv(self._factor(call.xp, inputs[0]))
        return [transposed(inverse) @ inverse]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        gradient = -outputs[0] @ (grads[0] + transposed(grads[0])) @ outputs[0] @ self._factor(call.xp, inputs[0])
        return [transposed(triangle(call.xp, gradient), not self.lower)]


@register("_linalg_inverse", "linalg_inverse")
class Inverse(OfSquare):
    """Each matrix's inverse."""

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.linalg.inv(inputs[0])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [-transposed(outputs[0]) @ grads[0] @ transposed(outputs[0])]


class OneNumberEach(OfSquare):
    reads = ("grad", "A")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [super().output_shapes(shapes)[0][:-2]] * len(self.outputs)

    def _through_logarithm(self, xp: Any, grad: Array, a: Array) -> Array:
        """A's gradient, given that of `log(abs(det(A)))`. A singular matrix gets none."""
        regular = (xp.linalg.slogdet(a)[0] != 0).reshape(*a.shape[:-2], 1, 1)
        inverse = xp.linalg.inv(xp.where(regular, a, xp.eye(a.shape[-1], dtype=a.dtype)))
        return grad.reshape(regular.shape) * regular * transposed(inverse)


@register("_linalg_det", "linalg_det")
class Determinant(OneNumberEach):
    """Each matrix's determinant."""

    outputs = ("output0",)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.linalg.det(inputs[0])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._through_logarithm(call.xp, grads[0] * call.xp.linalg.det(inputs[0]), inputs[0])]


@register("_linalg_slogdet", "linalg_slogdet")
class LogDeterminant(OneNumberEach):
    """The sign of each matrix's determinant, and the logarithm of its absolute value."""

    outputs = ("output0", "output1")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return list(call.xp.linalg.slogdet(inputs[0]))

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._through_logarithm(call.xp, grads[1], inputs[0])]


@register("_linalg_gelqf", "linalg_gelqf")
class LQ(Operator):
    """Q with orthonormal rows and a lower triangular L, for which `L @ Q` is A."""

    inputs = ("A",)
    outputs = ("output0", "output1")
    reads = ("grad", "outputs")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        (shape,) = shapes
        require_matrices(shape)
        if shape[-2] > shape[-1]:
            raise EngineError(f"A cannot have more rows than columns, but its shape is {shape}.")
        return [shape, (*shape[:-1], shape[-2])]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [transposed(factor) for factor in call.xp.linalg.qr(transposed(inputs[0]))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        basis, factor = outputs
        middle = _mirrored(call.xp, transposed(factor) @ grads[1] - grads[0] @ transposed(basis))
        return [call.xp.linalg.solve(transposed(factor), grads[0] + middle @ basis)]


@register("_linalg_syevd")
class Eigendecomposition(OfSquare):
    """A symmetric matrix's eigenvectors as rows, each with its largest entry positive, and its rising eigenvalues."""

    outputs = ("output0", "output1")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [*super().output_shapes(shapes), shapes[0][:-1]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp = call.xp
        values, columns = xp.linalg.eigh(inputs[0])
        rows = transposed(columns)
        if not rows.size:
            return [rows, values]
        largest = xp.take_along_axis(rows, xp.argmax(xp.abs(rows), axis=-1)[..., None], axis=-1)
        return [rows * xp.sign(largest), values]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (rows, values) = call.xp, outputs
        turns, gaps = grads[0] @ transposed(rows), values[..., None] - values[..., None, :]
        # Eigenvectors that share a value may turn freely among themselves, so that part has no gradient.
        middle = (turns - transposed(turns)) / xp.where(gaps == 0, xp.inf, 2 * gaps)
        middle += grads[1][..., None] * xp.eye(rows.shape[-1], dtype=rows.dtype)
        return [transposed(rows) @ middle @ rows]
