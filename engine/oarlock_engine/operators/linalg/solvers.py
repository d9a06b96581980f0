"""What `mx.np.linalg` needs beyond `mx.nd.linalg`. Only composites expand to these."""

import dataclasses

import numpy as np

from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.operators.linalg.matrices import require_matrices, transposed
from oarlock_engine.support.errors import EngineError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Solve(Operator):
    """The X for which `A @ X` is B."""

    name = "solve"
    inputs = ("A", "B")
    reads = ("grad", "A", "output")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        a, b = shapes
        require_matrices(a, square=True)
        if a[:-1] != b[:-1]:
            raise EngineError(f"A {a} does not fit on the left of B {b}.")
        return [b]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.linalg.solve(*inputs)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        pulled = call.xp.linalg.solve(transposed(inputs[0]), grads[0])
        return [-pulled @ transposed(outputs[0]), pulled]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SingularValues(Operator):
    """Orthonormal columns U, falling values s and orthonormal rows V, for which `U * s @ V` is A.

    The largest entry of each row of V is positive.
    """

    name = "svd"
    inputs = ("A",)
    outputs = ("U", "s", "V")
    reads = ("grad", "outputs")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_matrices(shapes[0])
        *batch, rows, columns = shapes[0]
        count = min(rows, columns)
        return [(*batch, rows, count), (*batch, count), (*batch, count, columns)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp = call.xp
        if not call.inputs[0].size:
            return [xp.zeros(*spec) for spec in call.outputs]
        left, values, right = xp.linalg.svd(inputs[0], full_matrices=False)
        signs = xp.sign(xp.take_along_axis(right, xp.argmax(xp.abs(right), axis=-1)[..., None], axis=-1))
        return [left * transposed(signs), values, right * signs]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, (u, s, v), (of_u, of_s, of_v) = call.xp, outputs, grads
        down, across = s[..., None], s[..., None, :]
        left, right = transposed(u) @ of_u, v @ transposed(of_v)
        turns = (left - transposed(left)) * across + down * (right - transposed(right))
        # Vectors that share a value, or whose value is zero, may turn freely, so that part has no gradient.
        gaps, divisors = (xp.where(each == 0, xp.inf, each) for each in (across**2 - down**2, across))
        middle = turns / gaps + of_s[..., None] * xp.eye(s.shape[-1], dtype=s.dtype)
        outside = (of_v - transposed(right) @ v) / transposed(divisors)
        return [(u @ middle + (of_u - u @ left) / divisors) @ v + u @ outside]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Eigenvectors(Operator):
    """Any square matrix's eigenvalues, which must be real, and its eigenvectors as columns. The host finds them."""

    name = "eig"
    inputs = ("A",)
    outputs = ("values", "vectors")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_matrices(shapes[0], square=True)
        return [shapes[0][:-1], shapes[0]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        found = np.linalg.eig(call.device.to_host(inputs[0]))
        if found.eigenvalues.imag.any():
            raise EngineError("some eigenvalues are complex, and an array cannot hold them.")
        return [call.device.array(np.ascontiguousarray(each.real)) for each in found]
