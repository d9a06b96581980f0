"""Normalization within one example. Backward works out the statistics again, so none is kept in half precision."""

from collections.abc import Sequence
from typing import Literal

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import normalize_axis
from oarlock_engine.operators.math.sums import average, total
from oarlock_engine.support.errors import EngineError


def _require_spatial(shape: Shape) -> None:
    if len(shape) < 3:
        raise EngineError(f"data must have a batch, channels and at least one more axis, but its shape is {shape}.")


class Standardization(Operator):
    """gamma * (x - mean) / sqrt(variance + eps) + beta."""

    eps: float

    inputs = ("data", "gamma", "beta")
    reads = ("grad", "data", "gamma")
    keeps_layout = True

    def _axes(self, shape: Shape) -> tuple[int, tuple[int, ...]]:
        """The axis along which gamma and beta lie, and those over which the statistics are taken."""
        raise NotImplementedError

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data = shapes[0]
        if data is None:
            return shapes
        parameter = (data[self._axes(data)[0]],)
        return [data, parameter, parameter]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data, (_, pooled) = shapes[0], self._axes(shapes[0])
        statistic = tuple(1 if axis in pooled else length for axis, length in enumerate(data))
        return [data, statistic, statistic][: len(self.output_names())]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        data, gamma, beta = inputs
        standard, mean, deviation = self._standardized(call, data)
        output = standard * self._aligned(gamma, data.shape) + self._aligned(beta, data.shape)
        return [output, mean, deviation][: len(call.outputs)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        grad, (data, gamma, _) = grads[0], inputs
        own, pooled = self._axes(data.shape)
        others = tuple(axis for axis in range(data.ndim) if axis != own)
        standard, _, deviation = self._standardized(call, data)
        data_gradient = None
        if call.needs_grad[0]:
            scaled = grad * self._aligned(gamma, data.shape)
            through_variance = standard * average(scaled * standard, pooled, keepdims=True)
            data_gradient = (scaled - average(scaled, pooled, keepdims=True) - through_variance) / deviation
        return [
            data_gradient,
            total(grad * standard, others) if call.needs_grad[1] else None,
            total(grad, others) if call.needs_grad[2] else None,
        ]

    def _standardized(self, call: Call, data: Array) -> tuple[Array, Array, Array]:
        _, pooled = self._axes(data.shape)
        mean = average(data, pooled, keepdims=True)
        centred = data - mean
        deviation = call.xp.sqrt(average(centred * centred, pooled, keepdims=True) + self.eps)
        return centred / deviation, mean, deviation

    def _aligned(self, parameter: Array, shape: Shape) -> Array:
        return parameter.reshape(-1, *[1] * (len(shape) - 1 - self._axes(shape)[0]))


@register("LayerNorm")
class LayerNormOp(Standardization):
    """The data standardized along one axis, then scaled by gamma and shifted by beta.

    `output_mean_var` adds the mean and the standard deviation as outputs. No gradient flows back through them.
    """

    axis: int = -1
    eps: float = 1e-5
    output_mean_var: bool = False

    def output_names(self) -> Sequence[str]:
        return ("output", "mean", "std") if self.output_mean_var else ("output",)

    def _axes(self, shape: Shape) -> tuple[int, tuple[int, ...]]:
        axis = normalize_axis(self.axis, len(shape))
        return axis, (axis,)


@register("InstanceNorm")
class InstanceNormOp(Standardization):
    """Each channel of each example standardized, then scaled by gamma and shifted by beta."""

    eps: float = 1e-3

    def _axes(self, shape: Shape) -> tuple[int, tuple[int, ...]]:
        _require_spatial(shape)
        return 1, tuple(range(2, len(shape)))


@register("GroupNorm")
class GroupNormOp(Standardization):
    """Each group of channels of each example standardized. As in MXNet 1.x, gamma and beta have a value per group."""

    num_groups: int = 1
    eps: float = 1e-5
    output_mean_var: bool = False

    def output_names(self) -> Sequence[str]:
        return ("output", "mean", "std") if self.output_mean_var else ("output",)

    def _axes(self, shape: Shape) -> tuple[int, tuple[int, ...]]:
        return 1, (2,)

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [shapes[0], (self.num_groups,), (self.num_groups,)]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data = shapes[0]
        _require_spatial(data)
        if self.num_groups < 1 or data[1] % self.num_groups:
            raise EngineError(f"input has {data[1]} channels, which num_groups={self.num_groups} does not divide.")
        return [data, *[(data[0], self.num_groups)] * 2][: len(self.output_names())]

    def _grouped(self, arrays: Arrays) -> Arrays:
        return [arrays[0].reshape(arrays[0].shape[0], self.num_groups, -1), *arrays[1:]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return super().forward(call, self._grouped(inputs))

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return super().backward(call, self._grouped(grads), self._grouped(inputs), outputs)


@register("L2Normalization")
class L2Normalization(Operator):
    """x / sqrt(sum(x²) + eps), summed over each example, over the channels, or over each channel's positions."""

    eps: float = 1e-10
    mode: Literal["channel", "instance", "spatial"] = "instance"

    reads = ("grad", "data")
    same_shape = True

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if self.mode != "instance":
            _require_spatial(shapes[0])
        return shapes

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        (data,) = inputs
        return [data / call.xp.sqrt(self._summed(data * data) + self.eps)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        (grad,), (data,) = grads, inputs
        squared_norm = self._summed(data * data) + self.eps
        return [(grad - data * (self._summed(grad * data) / squared_norm)) / call.xp.sqrt(squared_norm)]

    def _summed(self, array: Array) -> Array:
        axes = {"instance": range(1, array.ndim), "channel": range(1, 2), "spatial": range(2, array.ndim)}
        return total(array, axes[self.mode], keepdims=True)


@register("LRN")
class LocalResponseNormalization(Operator):
    """x / (knorm + alpha * mean(x²)) ** beta, with the mean over `nsize` neighbouring channels."""

    alpha: float = 1e-4
    beta: float = 0.75
    knorm: float = 2.0
    nsize: int

    reads = ("grad", "data")
    same_shape = True

    def __post_init__(self) -> None:
        if self.nsize < 1 or self.nsize % 2 == 0:
            raise EngineError(f"nsize={self.nsize} must be positive and odd, so that the window has a centre.")

    def output_shapes(self, shapes: Shapes) -> Shapes:
        _require_spatial(shapes[0])
        return shapes

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        (data,) = inputs
        return [data * self._base(data) ** -self.beta]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        (data,) = inputs
        base = self._base(data)
        direct = grads[0] * base**-self.beta
        through_neighbours = data * self._window_sums(direct * data / base)
        return [direct - (2 * self.alpha * self.beta / self.nsize) * through_neighbours]

    def _base(self, data: Array) -> Array:
        return self.knorm + (self.alpha / self.nsize) * self._window_sums(data * data)

    def _window_sums(self, array: Array) -> Array:
        sums = array.copy(order="K")
        for offset in range(1, min(self.nsize // 2 + 1, array.shape[1])):
            sums[:, offset:] += array[:, :-offset]
            sums[:, :-offset] += array[:, offset:]
        return sums
