"""Taking a diagonal or a triangle out of `linalg`'s square matrices, and making matrices from one."""

import math
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.linalg.matrices import require_matrices
from oarlock_engine.support.errors import EngineError


class Part(Operator):
    """It moves values between a square matrix and a vector that holds a diagonal or a triangle."""

    offset: int

    inputs = ("A",)
    reads = ("grad",)

    def _count(self, side: int) -> int:
        """The vector's length, if the longest diagonal in it has `side` values."""
        return side

    def _side(self, count: int) -> int:
        return count

    def _places(self, xp: Any, side: int) -> tuple[Array, Array]:
        return xp.arange(side), xp.arange(side)

    def _index(self, xp: Any, size: int) -> Array:
        rows, columns = self._places(xp, size - abs(self.offset))
        return (rows + max(-self.offset, 0)) * size + columns + max(self.offset, 0)

    def _extract(self, xp: Any, matrices: Array) -> Array:
        size = matrices.shape[-1]
        return matrices.reshape(-1, size * size)[:, self._index(xp, size)]

    def _embed(self, xp: Any, vectors: Array, size: int) -> Array:
        vectors = vectors.reshape(-1, vectors.shape[-1])
        matrices = xp.zeros((len(vectors), size * size), vectors.dtype)
        matrices[:, self._index(xp, size)] = vectors
        return matrices


class TrianglePart(Part):
    lower: bool

    def _count(self, side: int) -> int:
        return side * (side + 1) // 2

    def _side(self, count: int) -> int:
        side = math.isqrt(2 * count)
        if self._count(side) != count:
            raise EngineError(f"no triangle has {count} values.")
        return side

    def _places(self, xp: Any, side: int) -> tuple[Array, Array]:
        position = xp.arange(self._count(side))
        rows = ((xp.sqrt(8.0 * position + 1) - 1) / 2).astype(np.int64)
        columns = position - rows * (rows + 1) // 2
        if self.offset < 0 or (self.offset == 0 and self.lower):
            return rows, columns
        return columns, rows


class Extracting(Part):
    def output_shapes(self, shapes: Shapes) -> Shapes:
        (shape,) = shapes
        require_matrices(shape, square=True)
        if abs(self.offset) >= shape[-1]:
            raise EngineError(f"offset={self.offset} lies outside matrices of shape {shape[-2:]}.")
        return [(*shape[:-2], self._count(shape[-1] - abs(self.offset)))]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._extract(call.xp, inputs[0])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._embed(call.xp, grads[0], call.inputs[0].shape[-1])]


class PartPlacement(Part):
    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [shapes[0][:-1] + (self._side(shapes[0][-1]) + abs(self.offset),) * 2]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._embed(call.xp, inputs[0], call.outputs[0].shape[-1])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [self._extract(call.xp, grads[0])]


@register("_linalg_extractdiag", "linalg_extractdiag")
class ExtractDiagonal(Extracting):
    """The diagonal that is `offset` above the main one."""

    offset: int = 0


@register("_linalg_makediag", "linalg_makediag")
class MakeDiagonal(PartPlacement):
    """Square matrices that are zero apart from the diagonal `offset` above the main one."""

    offset: int = 0


@register("_linalg_extracttrian", "linalg_extracttrian")
class ExtractTriangle(Extracting, TrianglePart):
    """A lower triangle's values by rows, or an upper one's by columns. The sign of an `offset` chooses the side."""

    offset: int = 0
    lower: bool = True


@register("_linalg_maketrian", "linalg_maketrian")
class MakeTriangle(PartPlacement, TrianglePart):
    """The triangular matrices from which extracttrian would take these values."""

    offset: int = 0
    lower: bool = True
