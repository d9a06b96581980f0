"""`dot`, `batch_dot`, and the two products of attention on interleaved projections."""

import functools
from typing import Any

from oarlock_engine.backends.cuda import cublas
from oarlock_engine.backends.cuda.launching import TUNED_DTYPES
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work, in_turn
from oarlock_engine.ir.arrays import Array, Layout, MaybeArray
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.operators.math.products import BatchDot, Product
from oarlock_engine.operators.sequence.attention import Blend, Interleaved, Scores


def _turned(matrices: MaybeArray, turns: bool = True) -> MaybeArray:
    return matrices.swapaxes(-1, -2) if turns and matrices is not None else matrices


class _ProductKernel(Kernel[Any]):
    """result = scale * left @ right, where the three are views of the operator's arrays."""

    name = "cublas"
    accumulates = True
    _scale = 1.0
    _sources = (0, 1)
    """The inputs in which the two factors lie."""

    @classmethod
    def serves(cls, site: Site[Any]) -> bool:
        dtype = site.outputs[0].dtype
        fits = all(0 < spec.size < 2**31 for spec in site.inputs + site.outputs)
        return fits and dtype in TUNED_DTYPES and site.is_all(dtype)

    def __init__(self, site: Site[Any]) -> None:
        super().__init__(site)
        self.input_layouts = [Layout.PLAIN] * len(site.inputs)
        self.reads = self.reads._replace(inputs=tuple(at for at in range(len(site.inputs)) if site.needs_grad[~at]))
        self.forward_scratch = self.backward_scratch = [cublas.WORKSPACE]

    def _factors(self, arrays: Arrays) -> Arrays:
        raise NotImplementedError

    def _result(self, array: Array) -> Array:
        raise NotImplementedError

    def _clearing(self, operands: Operands) -> list[Work]:
        """Of the parts of gradients that belong to neither factor."""
        return []

    def bind_forward(self, operands: Operands) -> Work:
        left, right = self._factors(operands.inputs)
        return cublas.product(left, right, self._result(operands.outputs[0]), operands.scratch[0], self._scale)

    def bind_backward(self, operands: Operands) -> Work:
        (left, right), grad = self._factors(operands.inputs), self._result(operands.output_grads[0])
        products = zip([(grad, _turned(right)), (_turned(left), grad)], self._factors(operands.input_grads))
        works = [
            cublas.product(first, second, target, operands.scratch[0], self._scale, operands.accumulate[source])
            for ((first, second), target), source in zip(products, self._sources)
            if target is not None
        ]
        return in_turn(*self._clearing(operands), *works)


class CublasProduct(_ProductKernel):
    @classmethod
    def specimen(cls, site: Site[Product]) -> Site[Product]:
        op, stack = site.op, (3,) if isinstance(site.op, BatchDot) else ()
        left, right = (40, 24) if op.transpose_a else (24, 40), (56, 40) if op.transpose_b else (40, 56)
        return site.resized(stack + left, stack + right)

    def __init__(self, site: Site[Product]) -> None:
        super().__init__(site)
        left, right = self._shapes = site.op.matrix_shapes(*(spec.shape for spec in site.inputs))
        self._shape = (*left[:-2], left[-1 if site.op.transpose_a else -2], right[-2 if site.op.transpose_b else -1])

    def _factors(self, arrays: Arrays) -> Arrays:
        matrices = (None if array is None else array.reshape(shape) for array, shape in zip(arrays, self._shapes))
        return [*map(_turned, matrices, (self.op.transpose_a, self.op.transpose_b))]

    def _result(self, array: Array) -> Array:
        return array.reshape(self._shape)


class CublasInterleaved(_ProductKernel):
    @classmethod
    def specimen(cls, site: Site[Interleaved]) -> Site[Interleaved]:
        op = site.op
        shapes = [(length, 2, op.heads * parts * 8) for length, parts in zip((12, 20), op.parts)]
        return site.resized(*shapes, *[(2 * op.heads, 20, 12)] * isinstance(op, Blend))

    def __init__(self, site: Site[Interleaved]) -> None:
        super().__init__(site)
        op = site.op
        if isinstance(op, Scores):
            self._scale, self._sources = (site.inputs[0].shape[2] // (op.heads * op.parts[0])) ** -0.5, (0, -1)
        else:
            self._sources = (1, 0)

    def _split(self, projections: Array, parts: int) -> Array:
        """(parts, batch * heads, length, width)"""
        length, batch, _ = projections.shape
        return projections.reshape(length, batch * self.op.heads, parts, -1).transpose(2, 1, 0, 3)

    def _part(self, arrays: Arrays, source: int, part: int) -> MaybeArray:
        return None if arrays[source] is None else self._split(arrays[source], self.op.parts[source])[part]

    def _factors(self, arrays: Arrays) -> Arrays:
        if isinstance(self.op, Scores):
            return [self._part(arrays, 0, 0), _turned(self._part(arrays, -1, -2))]
        return [arrays[1], self._part(arrays, 0, -1)]

    def _result(self, array: Array) -> Array:
        return array if isinstance(self.op, Scores) else self._split(array, 1)[0]

    def _clearing(self, operands: Operands) -> list[Work]:
        source, unused = (-1, slice(-1, None)) if isinstance(self.op, Scores) else (0, slice(-1))
        if operands.input_grads[source] is None or operands.accumulate[source]:
            return []
        parts = self._split(operands.input_grads[source], self.op.parts[source])[unused]
        # In the order of their memory, since CuPy walks arrays in the order of their axes.
        return [functools.partial(parts.transpose(2, 1, 0, 3).fill, 0)]
