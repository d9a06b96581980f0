"""Convolution and its transpose, in one to three dimensions."""

import dataclasses
import math
from typing import Any

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.math.sums import product, total
from oarlock_engine.operators.nn.dense import WeightedOperator
from oarlock_engine.operators.nn.windows import LaidOutOperator, Windows, per_axis
from oarlock_engine.support.errors import EngineError


@dataclasses.dataclass(frozen=True)
class Filtering:
    """The three products between an image, a weight (responses, channels / groups, *kernel) and the responses."""

    windows: Windows
    groups: int

    def respond(self, xp: Any, image: Array, weight: Array) -> Array:
        responses = product(self._by_group(weight), self._patches(xp, image))
        return responses.reshape(len(image), -1, *self.windows.counts)

    def spread(self, xp: Any, responses: Array, weight: Array) -> Array:
        rank, count = len(self.windows.kernel), len(responses)
        patches = product(self._by_group(weight).transpose(0, 2, 1), self._grouped(responses))
        patches = patches.reshape(count, -1, *self.windows.kernel, *self.windows.counts)
        return self.windows.scatter(xp, patches.transpose(_swap_halves(rank)))

    def weigh(self, xp: Any, image: Array, responses: Array) -> Array:
        patches = self._patches(xp, image)
        if patches.shape[-1] >= responses.shape[1] // self.groups:
            return total(product(self._grouped(responses), patches.transpose(0, 1, 3, 2)), 0)
        # With few windows, a weight for each image would outgrow the patches, so the images are joined instead.
        joined = self._grouped(responses).transpose(1, 2, 0, 3).reshape(self.groups, -1, patches[:, 0, 0].size)
        return product(joined, patches.transpose(1, 0, 3, 2).reshape(self.groups, joined.shape[2], -1))

    def _patches(self, xp: Any, image: Array) -> Array:
        """(N, groups, channels / groups * taps, windows)"""
        patches = self.windows.gather(xp, image).transpose(_swap_halves(len(self.windows.kernel)))
        return patches.reshape(len(image), self.groups, -1, math.prod(self.windows.counts))

    def _by_group(self, weight: Array) -> Array:
        return weight.reshape(self.groups, len(weight) // self.groups, -1)

    def _grouped(self, responses: Array) -> Array:
        return responses.reshape(len(responses), self.groups, -1, math.prod(self.windows.counts))


def _swap_halves(rank: int) -> Shape:
    return (0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))


class FilterLayer(WeightedOperator, LaidOutOperator):
    num_filter: int
    num_group: int

    hints = ("workspace", "cudnn_tune", "cudnn_off")
    is_bilinear = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.num_filter, self.num_group) < 1 or self.num_filter % self.num_group:
            raise EngineError(
                f"num_filter={self.num_filter} must be a positive multiple of num_group={self.num_group}."
            )

    def filtering(self, data: Shape) -> Filtering:
        """`data` has its channels first."""
        raise NotImplementedError

    def _weight_shape(self, channels: int) -> Shape:
        raise NotImplementedError

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data, weight = shapes[0], None
        if data is not None:
            self.filtering(data := self.inner_shape(data))
            if data[1] % self.num_group:
                raise EngineError(f"input has {data[1]} channels, which num_group={self.num_group} does not divide.")
            weight = self.outer_shape(self._weight_shape(data[1]))
        return [shapes[0], weight, (self.num_filter,)][: len(shapes)]

    def _with_bias(self, result: Array, inputs: Arrays) -> Arrays:
        return self.outer([result if self.no_bias else result + inputs[2].reshape(-1, *[1] * (result.ndim - 2))])

    def _bias_gradient(self, grad: Array) -> Arrays:
        return [] if self.no_bias else [total(grad, (0, *range(2, grad.ndim)))]


@register("Convolution", "Convolution_v1")
class Convolution(FilterLayer):
    """Cross-correlation with `num_filter` filters, whose weight is (num_filter, channels / num_group, *kernel)."""

    kernel: Shape
    stride: Shape = ()
    dilate: Shape = ()
    pad: Shape = ()
    num_filter: int
    num_group: int = 1
    no_bias: bool = False
    layout: str | None = None

    precision = "half"

    def filtering(self, data: Shape) -> Filtering:
        return Filtering(Windows.over(data[2:], self.kernel, self.stride, self.dilate, self.pad), self.num_group)

    def _weight_shape(self, channels: int) -> Shape:
        return (self.num_filter, channels // self.num_group, *self.kernel)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        windows = self.filtering(self.inner_shape(shapes[0])).windows
        return [self.outer_shape((shapes[0][0], self.num_filter, *windows.counts))]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        inputs = self.inner(inputs)
        return self._with_bias(self.filtering(inputs[0].shape).respond(call.xp, inputs[0], inputs[1]), inputs)

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        grads, inputs = self.inner(grads), self.inner(inputs)
        filtering = self.filtering(inputs[0].shape)
        gradients = [
            filtering.spread(call.xp, grads[0], inputs[1]) if call.needs_grad[0] else None,
            filtering.weigh(call.xp, inputs[0], grads[0]).reshape(inputs[1].shape) if call.needs_grad[1] else None,
            *self._bias_gradient(grads[0]),
        ]
        return self.outer(gradients)


@register("Deconvolution")
class Deconvolution(FilterLayer):
    """The transpose of Convolution, whose weight is (channels, num_filter / num_group, *kernel)."""

    kernel: Shape
    stride: Shape = ()
    dilate: Shape = ()
    pad: Shape = ()
    adj: Shape = ()
    target_shape: Shape = ()
    num_filter: int
    num_group: int = 1
    no_bias: bool = True
    layout: str | None = None

    precision = "half"

    def filtering(self, data: Shape) -> Filtering:
        rank = len(self.kernel)
        # Checked as the convolution of an image that is surely large enough.
        probe = Windows.over(tuple(2**40 for _ in data[2:]), self.kernel, self.stride, self.dilate, self.pad)
        full = [(count - 1) * step + span for count, step, span in zip(data[2:], probe.stride, probe.spans)]
        pad, adj = probe.pad, per_axis("adj", self.adj, rank, 0)
        if any(self.target_shape):
            excess = [
                whole - wanted for whole, wanted in zip(full, per_axis("target_shape", self.target_shape, rank, 1))
            ]
            if min(excess) < 0:
                raise EngineError(f"target_shape={self.target_shape} is larger than the whole result, {tuple(full)}.")
            pad, adj = tuple((extra + 1) // 2 for extra in excess), tuple(extra % 2 for extra in excess)
        lengths = tuple(whole - 2 * cut + extra for whole, cut, extra in zip(full, pad, adj))
        if min(lengths) < 1:
            raise EngineError(f"pad={pad} leaves nothing of a result of size {tuple(full)}.")
        return Filtering(dataclasses.replace(probe, lengths=lengths, counts=data[2:], pad=pad), self.num_group)

    def _weight_shape(self, channels: int) -> Shape:
        return (channels, self.num_filter // self.num_group, *self.kernel)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        windows = self.filtering(self.inner_shape(shapes[0])).windows
        return [self.outer_shape((shapes[0][0], self.num_filter, *windows.lengths))]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        inputs = self.inner(inputs)
        return self._with_bias(self.filtering(inputs[0].shape).spread(call.xp, inputs[0], inputs[1]), inputs)

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        grads, inputs = self.inner(grads), self.inner(inputs)
        filtering = self.filtering(inputs[0].shape)
        gradients = [
            filtering.respond(call.xp, grads[0], inputs[1]) if call.needs_grad[0] else None,
            filtering.weigh(call.xp, grads[0], inputs[0]).reshape(inputs[1].shape) if call.needs_grad[1] else None,
            *self._bias_gradient(grads[0]),
        ]
        return self.outer(gradients)
