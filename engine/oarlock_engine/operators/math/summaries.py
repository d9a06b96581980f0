"""Running sums, moments, histograms, and tests of whole arrays."""

import math
from collections.abc import Sequence

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, INT64, DType, Shape, is_float, widened
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis, require_rank
from oarlock_engine.operators.math.sums import average, running_total
from oarlock_engine.support.errors import EngineError


@register("_np_cumsum", "cumsum")
class CumulativeSum(Operator):
    """The running sum along an axis, or without one along the flattened input."""

    axis: int | None = None
    dtype: DType | None = None

    inputs = ("a",)
    reads = ("grad",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        normalize_axis(self.axis or 0, len(shapes[0]))
        return [(math.prod(shapes[0]),)] if self.axis is None else shapes

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype if self.dtype is not None else INT64 if dtypes[0].kind == "b" else dtypes[0]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        dtype = call.outputs[0].dtype
        return [running_total(call.xp, inputs[0], self.axis, widened(dtype))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, axis = call.xp, self.axis or 0
        return [xp.flip(running_total(xp, xp.flip(grads[0], axis), axis, grads[0].dtype), axis)]


@register("moments")
class Moments(Operator):
    """The mean and the biased variance over `axes`, or over all."""

    axes: Shape | None = None
    keepdims: bool = False

    outputs = ("output0", "output1")
    reads = ("grad", "data")

    def _axes(self, rank: int) -> Shape:
        return tuple(sorted({normalize_axis(axis, rank) for axis in self.axes or range(rank)}))

    def output_shapes(self, shapes: Shapes) -> Shapes:
        axes = self._axes(len(shapes[0]))
        kept = [1 if axis in axes else n for axis, n in enumerate(shapes[0]) if self.keepdims or axis not in axes]
        return [tuple(kept)] * 2

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        axes = self._axes(inputs[0].ndim)
        mean = average(inputs[0], axes, keepdims=True)
        return [mean, average(call.xp.square(inputs[0] - mean), axes)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        (data,) = inputs
        mean = average(data, self._axes(data.ndim), keepdims=True)
        of_mean, of_variance = (grad.reshape(mean.shape) for grad in grads)
        return [(of_mean + 2 * of_variance * (data - mean)) * (mean.size / data.size)]


@register("_histogram")
class Histogram(Operator):
    """The count in each bin, and the bins' edges: those given, or `bin_cnt` equal steps over `range`."""

    bin_cnt: int | None = None
    range: tuple[float, ...] | None = None

    inputs = ("data", "bins")
    outputs = ("output0", "output1")

    def __post_init__(self) -> None:
        if self.bin_cnt is None:
            return
        if self.bin_cnt < 1 or self.range is None or len(self.range) != 2 or self.range[0] > self.range[1]:
            raise EngineError(f"it needs at least one bin and a range (low, high), not {self.bin_cnt}, {self.range}.")

    def input_names(self) -> Sequence[str]:
        return self.inputs if self.bin_cnt is None else ("data",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if self.bin_cnt is None:
            require_rank(shapes[1], 1, name="bins")
        count = self.bin_cnt or shapes[1][0] - 1
        if count < 1:
            raise EngineError("bins must have at least two edges.")
        return [(count,), (count + 1,)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [INT64, dtypes[0]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, values = call.xp, inputs[0].ravel()
        if self.bin_cnt and self.range:
            low, high = self.range
            margin = 0.5 if low == high else 0
            edges = xp.linspace(low - margin, high + margin, self.bin_cnt + 1)
            edges = edges.astype(values.dtype if is_float(values.dtype) else FLOAT64)
        else:
            edges = inputs[1]
        ordered = xp.sort(values).astype(edges.dtype, copy=False)
        # Only the last bin includes its upper edge.
        below = xp.concatenate([xp.searchsorted(ordered, edges[:-1]), xp.searchsorted(ordered, edges[-1:], "right")])
        return [below[1:] - below[:-1], edges]


class Predicate(Operator):
    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(1,)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [FLOAT32]


@register("all_finite")
class AllFinite(Predicate):
    """1 if no value is infinite or NaN, and otherwise 0."""

    init_output: bool = True

    def __post_init__(self) -> None:
        if not self.init_output:
            raise EngineError("init_output=False is not supported. Multiply the results instead.")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.stack([call.xp.isfinite(array).all() for array in inputs]).all()]


@register("multi_all_finite")
class MultiAllFinite(AllFinite):
    """1 if no value of any input is infinite or NaN, and otherwise 0."""

    num_arrays: int = 1

    variadic = True
    hints = ("num_args",)

    def input_names(self) -> Sequence[str]:
        return [f"array_{index}" for index in range(self.num_arrays)]


@register("_contrib_allclose")
class AllClose(Predicate):
    """1 if `abs(a - b) <= atol + rtol * abs(b)` everywhere, and otherwise 0."""

    rtol: float = 1e-5
    atol: float = 1e-8
    equal_nan: bool = True

    inputs = ("a", "b")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        Operator.output_shapes(self, shapes)
        return [(1,)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [np.dtype("uint8")]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [call.xp.allclose(*inputs, self.rtol, self.atol, self.equal_nan)]
