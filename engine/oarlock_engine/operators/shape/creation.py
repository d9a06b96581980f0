"""Operators that make an array from attributes, or from no more than another array's shape."""

import math
from collections.abc import Sequence

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, INT64, UNKNOWN, DType, Shape, is_float, widened
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.support.errors import EngineError


def requested_shape(shape: Shape) -> Shape:
    if any(length < 0 for length in shape):
        raise EngineError(f"no length may be negative, but shape={shape}.")
    return shape


class Source(Operator):
    """It has no input, and a subclass has the attribute `dtype`."""

    inputs = ()
    # The executor's context, or the call's, decides where the array lives.
    hints = ("ctx",)
    dtype: DType

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype]


def _filled(call: Call, value: float) -> Arrays:
    # The shape is the call's and not an attribute's, in which a 0 is a length left to inference.
    shape, dtype = call.outputs[0]
    return [call.xp.full(shape, np.asarray(value).astype(widened(dtype))[()], widened(dtype))]


@register("_zeros")
class Zeros(Source):
    """An array of zeros."""

    shape: Shape = ()
    dtype: DType = FLOAT32

    def output_shapes(self, shapes: Shapes) -> Shapes:
        is_open = self.has_numpy_shapes and min(self.shape, default=0) == UNKNOWN
        return [self.shape if is_open else requested_shape(self.shape)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return _filled(call, 0)


@register("_ones")
class Ones(Zeros):
    """An array of ones."""

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return _filled(call, 1)


@register("_full")
class Full(Zeros):
    """An array that holds `value` everywhere."""

    value: float

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return _filled(call, self.value)


@register("_arange")
class Arange(Source):
    """The values from `start` up to `stop` in steps of `step`, each `repeat` times.

    With no `stop`, 0 up to `start`; or with `infer_range`, from `start` for as long as the rest of the graph needs.
    """

    start: float
    stop: float | None = None
    step: float = 1.0
    repeat: int = 1
    infer_range: bool = False
    dtype: DType = FLOAT32

    def __post_init__(self) -> None:
        if self.repeat < 1:
            raise EngineError(f"repeat must be at least 1, but it is {self.repeat}.")
        start, stop = self._bounds
        if not self.step or not (self._is_open or 0 < (stop - start) / self.step < math.inf):
            raise EngineError(f"steps of {self.step} do not lead from {start} to {stop}.")

    @property
    def _bounds(self) -> tuple[float, float]:
        if self._is_open:
            return self.start, math.inf
        return (0.0, self.start) if self.stop is None else (self.start, self.stop)

    @property
    def _is_open(self) -> bool:
        return self.infer_range and self.stop is None

    def output_shapes(self, shapes: Shapes) -> Shapes:
        start, stop = self._bounds
        return [(UNKNOWN if self._is_open else math.ceil((stop - start) / self.step) * self.repeat,)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        if call.outputs[0].shape == (UNKNOWN,):
            raise EngineError("infer_range=True needs a graph that decides the length. Give `stop`.")
        counts = call.xp.arange(call.outputs[0].size, dtype=INT64) // self.repeat
        start = self._bounds[0]
        return [start + counts * self.step if is_float(self.dtype) else int(start) + counts * int(self.step)]


@register("_linspace")
class Linspace(Source):
    """`num` evenly spaced values from `start` to `stop`, which is the last of them if `endpoint` is set."""

    start: float
    stop: float
    num: int
    endpoint: bool = True
    dtype: DType = FLOAT32

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if self.num < 0 or not (self.num or self.has_numpy_shapes):
            raise EngineError(f"num must be at least 1, but it is {self.num}.")
        return [(self.num,)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        intervals = max(self.num - self.endpoint, 1)
        return [self.start + call.xp.arange(self.num, dtype=FLOAT64) * (self.stop - self.start) / intervals]


@register("_eye")
class Eye(Source):
    """An `N` by `M` matrix, square if `M` is 0, with ones on the diagonal `k` places above the main one."""

    N: int
    M: int = 0
    k: int = 0
    dtype: DType = FLOAT32

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [requested_shape((self.N, self.M or self.N))]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        rows, columns = call.outputs[0].shape
        return [call.xp.arange(rows)[:, None] + self.k == call.xp.arange(columns)]


@register("zeros_like")
class ZerosLike(Operator):
    """Zeros, in the input's shape and dtype."""

    same_shape = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return _filled(call, 0)


@register("ones_like")
class OnesLike(Operator):
    """Ones, in the input's shape and dtype."""

    same_shape = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return _filled(call, 1)


@register("shape_array")
class ShapeArray(Operator):
    """The input's shape, as int64 values."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(len(shapes[0]),)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [INT64]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        if not call.inputs[0].shape:
            return _filled(call, 0)
        # A copy from the host could not be captured in a CUDA graph.
        return [call.xp.concatenate([call.xp.full(1, length, INT64) for length in call.inputs[0].shape])]


@register("size_array")
class SizeArray(Operator):
    """How many values the input has, as one int64 value."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(1,)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [INT64]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return _filled(call, call.inputs[0].size)
