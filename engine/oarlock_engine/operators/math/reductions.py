"""Operators that combine the values along some axes into one."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from oarlock_engine.ir.arrays import FLOAT64, INT64, Array, DType, MaybeArray, Shape, is_float, widened
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis
from oarlock_engine.operators.math.sums import average, total
from oarlock_engine.support.errors import EngineError

Axes = tuple[int, ...]


def _chosen_axes(axis: Shape | None, rank: int, exclude: bool = False) -> Axes:
    """Naming no axis means all of them, even with `exclude`."""
    if not axis:
        return tuple(range(rank))
    named = {normalize_axis(item, rank) for item in axis}
    if len(named) != len(axis):
        raise EngineError(f"an axis may be named only once, but axis={axis} for an input with {rank} dimension(s).")
    return tuple(item for item in range(rank) if (item in named) != exclude)


def _reduced_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    if keepdims:
        return tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    return tuple(length for axis, length in enumerate(shape) if axis not in axes)


class Reduction(Operator):
    """Its backward gives `_gradient` arrays that have kept their reduced axes, and so broadcast against the input."""

    keepdims: bool

    def _axes(self, rank: int) -> Axes:
        raise NotImplementedError

    def _gradient(self, call: Call, axes: Axes, grad: Array, data: Array, output: Array) -> Array:
        raise NotImplementedError

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [self.lifted(_reduced_shape(shapes[0], self._axes(len(shapes[0])), self.keepdims))]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        shape = call.inputs[0].shape
        axes = self._axes(len(shape))
        kept = _reduced_shape(shape, axes, keepdims=True)
        grad = grads[0].reshape(kept)
        output: MaybeArray = None if outputs[0] is None else outputs[0].reshape(kept)
        return [call.xp.broadcast_to(self._gradient(call, axes, grad, inputs[0], output), shape)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class OverAxes(Reduction):
    function: ClassVar[str]
    """Its name in NumPy and CuPy, unless it has a `_reduce` of its own."""

    axis: Shape | None = None
    keepdims: bool = False
    exclude: bool = False

    def _axes(self, rank: int) -> Axes:
        return _chosen_axes(self.axis, rank, self.exclude)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        axes = self._axes(inputs[0].ndim)
        return [self._reduce(call.xp, inputs[0], axes) if axes else inputs[0]]

    def _reduce(self, xp: Any, data: Array, axes: Axes) -> Array:
        return getattr(xp, self.function)(data, axis=axes)


@register("sum", "sum_axis")
class Sum(OverAxes):
    """The sum over `axis`, or with `exclude` over every other axis."""

    reads = ("grad",)

    def _reduce(self, xp: Any, data: Array, axes: Axes) -> Array:
        return total(data, axes)

    def _gradient(self, call: Call, axes: Axes, grad: Array, data: Array, output: Array) -> Array:
        return grad


@register("nansum")
class NanSum(OverAxes):
    """The sum over `axis`, with NaN counted as 0."""

    reads = ("grad", "data")

    def _reduce(self, xp: Any, data: Array, axes: Axes) -> Array:
        return total(xp.where(xp.isnan(data), 0, data) if is_float(data.dtype) else data, axes)

    def _gradient(self, call: Call, axes: Axes, grad: Array, data: Array, output: Array) -> Array:
        return call.xp.where(call.xp.isnan(data), 0, grad)


@register("mean")
class Mean(OverAxes):
    """The mean over `axis`, or with `exclude` over every other axis."""

    reads = ("grad",)

    def _reduce(self, xp: Any, data: Array, axes: Axes) -> Array:
        if is_float(data.dtype):
            return average(data, axes)
        # Floats would round large integers, and their plain sum could overflow. The mean rounds towards zero.
        count, data = math.prod(data.shape[axis] for axis in axes), data.astype(INT64, copy=False)
        remainder = (data % count).sum(axis=axes)
        floor = (data // count).sum(axis=axes) + remainder // count
        return floor + ((floor < 0) & (remainder % count != 0))

    def _gradient(self, call: Call, axes: Axes, grad: Array, data: Array, output: Array) -> Array:
        return grad / math.prod(call.inputs[0].shape[axis] for axis in axes)


def _product_of_others(xp: Any, data: Array, axes: Axes) -> Array:
    """For each factor, the product of the rest. Dividing the whole product by it would fail at a zero."""
    if not axes:
        return xp.ones_like(data)
    is_zero = data == 0
    factors = xp.where(is_zero, 1, data)
    other_zeros = is_zero.sum(axis=axes, keepdims=True) - is_zero
    return xp.where(other_zeros > 0, 0, factors.prod(axis=axes, keepdims=True) / factors)


@register("prod")
class Prod(OverAxes):
    """The product over `axis`, or with `exclude` over every other axis."""

    function = "prod"
    reads = ("grad", "data")

    def _gradient(self, call: Call, axes: Axes, grad: Array, data: Array, output: Array) -> Array:
        return grad * _product_of_others(call.xp, data, axes)


@register("nanprod")
class NanProd(OverAxes):
    """The product over `axis`, with NaN counted as 1."""

    function = "nanprod"
    reads = ("grad", "data")

    def _gradient(self, call: Call, axes: Axes, grad: Array, data: Array, output: Array) -> Array:
        xp, missing = call.xp, call.xp.isnan(data)
        return xp.where(missing, 0, grad * _product_of_others(xp, xp.where(missing, 1, data), axes))


class Extreme(OverAxes):
    has_smooth_formula = True

    def _gradient(self, call: Call, axes: Axes, grad: Array, data: Array, output: Array) -> Array:
        return call.xp.where(data == output, grad, 0)


@register("max", "max_axis")
class Max(Extreme):
    """The largest value over `axis`. Every value that ties for it gets the whole gradient."""

    function = "max"


@register("min", "min_axis")
class Min(Extreme):
    """The smallest value over `axis`. Every value that ties for it gets the whole gradient."""

    function = "min"


@register("norm")
class Norm(Reduction):
    """The L1 or L2 norm of the values over `axis`."""

    ord: Literal[1, 2] = 2
    axis: Shape | None = None
    out_dtype: DType | None = None
    keepdims: bool = False

    has_smooth_formula = True

    def _axes(self, rank: int) -> Axes:
        return _chosen_axes(self.axis, rank)

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [dtypes[0] if self.out_dtype is None else self.out_dtype]

    def backward_reads(self) -> BackwardReads:
        return self._reading("grad", "data") if self.ord == 1 else self._reading("grad", "data", "output")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        data, axes = inputs[0], self._axes(inputs[0].ndim)
        if self.ord == 1:
            dtype = call.outputs[0].dtype
            wide = widened(dtype) if is_float(dtype) else FLOAT64 if is_float(data.dtype) else INT64
            return [total(call.xp.abs(data.astype(wide, copy=False)), axes)]
        # The squares of large float32 values overflow long before their norm does.
        return [call.xp.sqrt(call.xp.square(data, dtype=FLOAT64).sum(axis=axes))]

    def _gradient(self, call: Call, axes: Axes, grad: Array, data: Array, output: Array) -> Array:
        if self.ord == 1:
            return grad * call.xp.sign(data)
        return grad * (data / call.xp.where(output == 0, 1, output))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ArgReduction(Operator):
    function: ClassVar[str]

    axis: int | None = None
    keepdims: bool = False

    def output_shapes(self, shapes: Shapes) -> Shapes:
        axes = _chosen_axes(None if self.axis is None else (self.axis,), len(shapes[0]))
        return [_reduced_shape(shapes[0], axes, self.keepdims)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [getattr(call.xp, self.function)(inputs[0], axis=self.axis)]

    def largest_index(self, shapes: Shapes) -> int:
        return (math.prod(shapes[0]) if self.axis is None else shapes[0][self.axis]) - 1


@register("argmax")
class ArgMax(ArgReduction):
    """The index of the first largest value along `axis`, in the input's dtype unless that is too narrow for it."""

    function = "argmax"


@register("argmin")
class ArgMin(ArgReduction):
    """The index of the first smallest value along `axis`, in the input's dtype unless that is too narrow for it."""

    function = "argmin"


@register("argmax_channel")
class ArgMaxChannel(Operator):
    """The index of the first largest value along axis 1, in the input's dtype unless that is too narrow for it."""

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [_reduced_shape(shapes[0], (normalize_axis(1, len(shapes[0])),), keepdims=False)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0].argmax(axis=1)]

    def largest_index(self, shapes: Shapes) -> int:
        return shapes[0][1] - 1
