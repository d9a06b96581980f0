"""Operators that compute positions in an array, or write to given ones."""

import math
from collections.abc import Sequence

from oarlock_engine.ir.arrays import FLOAT64, INT64, DType, Shape
from oarlock_engine.ir.operator import Arrays, Call, IndexRange, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis, require_rank
from oarlock_engine.support.errors import EngineError


class Raveling(Operator):
    shape: Shape

    def __post_init__(self) -> None:
        if not self.shape or min(self.shape[1:], default=1) < 1:
            raise EngineError(f"shape={self.shape} must have positive lengths; only the first may be -1.")

    def _strides(self) -> list[int]:
        return [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]


@register("_ravel_multi_index", "ravel_multi_index")
class Ravel(Raveling):
    """The flat index, in an array of `shape`, of each column of coordinates."""

    shape: Shape

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if len(shapes[0]) != 2 or shapes[0][0] != len(self.shape):
            raise EngineError(f"data must have a row for each axis of {self.shape}, but its shape is {shapes[0]}.")
        return [shapes[0][1:]]

    def largest_index(self, shapes: Shapes) -> int:
        return abs(math.prod(self.shape)) - 1

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [sum(inputs[0][axis].astype(INT64) * stride for axis, stride in enumerate(self._strides()))]


@register("_unravel_index", "unravel_index")
class Unravel(Raveling):
    """The coordinates, in an array of `shape`, of each flat index. They lie along a new first axis."""

    shape: Shape

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(len(self.shape), *shapes[0])]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        steps = [inputs[0].astype(INT64) // stride for stride in self._strides()]
        return [call.xp.stack([step % length if length > 0 else step for step, length in zip(steps, self.shape)])]


@register("_contrib_index_array")
class IndexArray(Operator):
    """Each element's own coordinates on `axes`, or on all, along a new last axis."""

    axes: Shape | None = None

    def _axes(self, rank: int) -> list[int]:
        return [normalize_axis(axis, rank) for axis in self.axes or range(rank)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(*shapes[0], len(self._axes(len(shapes[0]))))]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [INT64]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, shape = call.xp, inputs[0].shape
        lines = [xp.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis)) for axis in self._axes(len(shape))]
        return [xp.stack([xp.broadcast_to(line, shape) for line in lines], axis=-1) if lines else xp.zeros(0)]


@register("_contrib_arange_like")
class ArangeLike(Operator):
    """Evenly spaced values in the input's shape, or as many as it has along `axis`."""

    start: float = 0.0
    step: float = 1.0
    repeat: int = 1
    axis: int | None = None

    hints = ("ctx",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if self.repeat < 1:
            raise EngineError(f"repeat={self.repeat} must be positive.")
        return shapes if self.axis is None else [(shapes[0][normalize_axis(self.axis, len(shapes[0]))],)]

    def largest_index(self, shapes: Shapes) -> int:
        last = self.start + self.step * ((math.prod(self.output_shapes(shapes)[0]) - 1) // self.repeat)
        return int(max(abs(self.start), abs(last))) if self.start % 1 == self.step % 1 == 0 else 0

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self.start + self.step * (call.xp.arange(call.outputs[0].size) // self.repeat).astype(FLOAT64)]


@register("_contrib_index_copy")
class IndexCopy(Operator):
    """`old_tensor`, with the rows at `index_vector` replaced by those of `new_tensor`."""

    inputs = ("old_tensor", "index_vector", "new_tensor")
    no_gradient = any_dtype = ("index_vector",)
    reads = ("grad", "index_vector")

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        old, index, _ = shapes
        return [old, index, old and index and (index[0], *old[1:])]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_rank(shapes[1], 1, name="index_vector")
        return shapes[:1]

    def index_ranges(self, shapes: Shapes) -> dict[int, IndexRange]:
        return {1: IndexRange(shapes[0][0])}

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        result = inputs[0].copy()
        result[inputs[1].astype(INT64)] = inputs[2]
        return [result]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        rows, of_old = inputs[1].astype(INT64), grads[0].copy()
        of_old[rows] = 0
        return [of_old, None, grads[0][rows]]
