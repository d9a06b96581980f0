"""The two products of multi-head attention, on projections (length, batch, heads * parts * width) left interleaved."""

import dataclasses
import math
from typing import Any, ClassVar

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.math.sums import product
from oarlock_engine.support.errors import EngineError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Interleaved(Operator):
    heads: int

    reads = ("grad", "inputs")
    precision = "half"
    parts: ClassVar[tuple[int, ...]]
    """How many of queries, keys and values each input of projections holds."""

    def _width(self, shape: Shape, parts: int) -> int:
        if self.heads < 1 or len(shape) != 3 or shape[2] % (self.heads * parts):
            raise EngineError(f"projections must be (length, batch, {self.heads} * {parts} * width), not {shape}.")
        return shape[2] // (self.heads * parts)

    def _split(self, projections: Array, parts: int) -> Array:
        """(parts, batch * heads, length, width)"""
        return projections.reshape(projections.shape[0], projections.shape[1] * self.heads, parts, -1).transpose(
            2, 1, 0, 3
        )

    def _joined(self, xp: Any, parts: Arrays) -> Array:
        return xp.stack(parts).transpose(2, 1, 0, 3)


class Scores(Interleaved):
    def output_shapes(self, shapes: Shapes) -> Shapes:
        if len({(self._width(shape, parts), shape[1]) for shape, parts in zip(shapes, self.parts)}) > 1:
            raise EngineError(f"queries {shapes[0]} and keys {shapes[1]} differ in batch or width.")
        return [(shapes[0][1] * self.heads, shapes[0][0], shapes[-1][0])]

    def _queries_and_keys(self, inputs: Arrays) -> Arrays:
        return [self._split(inputs[0], self.parts[0])[0], self._split(inputs[-1], self.parts[-1])[-2]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        queries, keys = self._queries_and_keys(inputs)
        return [product(queries, keys.swapaxes(1, 2)) / math.sqrt(keys.shape[2])]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        queries, keys = self._queries_and_keys(inputs)
        grad = grads[0] / math.sqrt(keys.shape[2])
        parts = [product(grad, keys), product(grad.swapaxes(1, 2), queries), call.xp.zeros_like(keys)]
        return [self._joined(call.xp, group) for group in ([parts] if len(inputs) == 1 else [parts[:1], parts[1:]])]


class Blend(Interleaved):
    def output_shapes(self, shapes: Shapes) -> Shapes:
        source, attention = shapes
        width = self._width(source, self.parts[0])
        if len(attention) != 3 or attention[::2] != (source[1] * self.heads, source[0]):
            raise EngineError(f"attention must be ({source[1] * self.heads}, queries, {source[0]}), not {attention}.")
        return [(attention[1], source[1], self.heads * width)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [product(inputs[1], self._split(inputs[0], self.parts[0])[-1]).swapaxes(0, 1)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        values, grad = self._split(inputs[0], self.parts[0])[-1], self._split(grads[0], 1)[0]
        parts = [*[call.xp.zeros_like(values)] * (self.parts[0] - 1), product(inputs[1].swapaxes(1, 2), grad)]
        return [self._joined(call.xp, parts), product(grad, values.swapaxes(1, 2))]


@register("_contrib_interleaved_matmul_selfatt_qk")
class SelfScores(Scores):
    """Each head's scaled products of a sequence's queries and keys."""

    inputs, parts = ("queries_keys_values",), (3,)


@register("_contrib_interleaved_matmul_encdec_qk")
class CrossScores(Scores):
    """Each head's scaled products of one sequence's queries and another's keys."""

    inputs, parts = ("queries", "keys_values"), (1, 2)


@register("_contrib_interleaved_matmul_selfatt_valatt")
class SelfBlend(Blend):
    """Each head's values, weighted by its attention."""

    inputs, parts = ("queries_keys_values", "attention"), (3,)


@register("_contrib_interleaved_matmul_encdec_valatt")
class CrossBlend(Blend):
    """Each head's values from another sequence, weighted by its attention."""

    inputs, parts = ("keys_values", "attention"), (2,)
