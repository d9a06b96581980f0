"""Pooling, in one to three dimensions."""

import dataclasses
import math
from typing import Any, Literal

import numpy as np

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.math.sums import total
from oarlock_engine.operators.nn.windows import LaidOutOperator, Windows
from oarlock_engine.support.errors import EngineError

_LONGEST_TUNED_SUM = 512


@register("Pooling", "Pooling_v1")
class Pooling(LaidOutOperator):
    """The maximum, mean, sum or p-norm of each window. The first of equal maxima gets the gradient."""

    kernel: Shape = ()
    pool_type: Literal["max", "avg", "sum", "lp"] = "max"
    global_pool: bool = False
    pooling_convention: Literal["valid", "full", "same"] = "valid"
    stride: Shape = ()
    pad: Shape = ()
    p_value: int | None = None
    count_include_pad: bool | None = None
    layout: str | None = None

    hints = ("cudnn_off",)
    keeps_layout = True
    precision = "follows"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pool_type == "lp" and self.p_value not in (1, 2, 3):
            raise EngineError(f"pool_type='lp' needs a p_value of 1, 2 or 3, not {self.p_value}.")
        if self.pooling_convention == "same" and any(self.pad):
            raise EngineError("pooling_convention='same' cannot be combined with pad.")

    def windows(self, data: Shape) -> Windows:
        """`data` has its channels first."""
        lengths = data[2:]
        if self.global_pool:
            if not 1 <= len(lengths) <= 3:
                raise EngineError(f"data must have 3, 4 or 5 dimensions, but its shape is {data}.")
            return Windows.over(lengths, lengths, (), (), ())
        pad = () if self.pooling_convention == "same" else self.pad
        windows = Windows.over(lengths, self.kernel, self.stride, (), pad, self.pooling_convention == "full")
        if self.pooling_convention == "same":
            return dataclasses.replace(windows, counts=tuple(-(-n // s) for n, s in zip(lengths, windows.stride)))
        return windows

    def shares(self, xp: Any, windows: Windows) -> Array:
        """For "avg" and "sum", the factor on each window's sum. Padding counts unless `count_include_pad` is false."""
        sizes = xp.ones((), np.float64)
        for length, count, kernel, stride, pad in zip(
            windows.lengths, windows.counts, windows.kernel, windows.stride, windows.pad
        ):
            margin = 0 if self.count_include_pad is False else pad
            starts = xp.arange(count) * stride - pad
            inside = xp.minimum(starts + kernel, length + margin) - xp.maximum(starts, -margin)
            sizes = sizes[..., None] * xp.maximum(inside, 1)
        return 1 / sizes if self.pool_type == "avg" else xp.ones_like(sizes)

    def has_long_sums(self, data: Shape) -> bool:
        """Whether it is too much for the tuned kernels, which add in float32: along a window's rows, and then down."""
        windows = self.windows(data)
        rows, width = math.prod(windows.kernel[:-1]), windows.kernel[-1]
        return self.pool_type != "max" and max(rows, width, windows.overlap) > _LONGEST_TUNED_SUM

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data = self.inner_shape(shapes[0])
        return [self.outer_shape(data[:2] + self.windows(data).counts)]

    def backward_reads(self) -> BackwardReads:
        return self._reading("grad", *{"max": ["data"], "lp": ["data", "output"]}.get(self.pool_type, []))

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return self.outer(self._pooled(call, self.inner(inputs)))

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return self.outer(self._gradient(call, self.inner(grads), self.inner(inputs), self.inner(outputs)))

    def _pooled(self, call: Call, inputs: Arrays) -> Arrays:
        data, windows = inputs[0], self.windows(inputs[0].shape)
        taps = tuple(range(-len(windows.kernel), 0))
        if self.pool_type == "max":
            return [windows.gather(call.xp, data, _lowest(data.dtype)).max(axis=taps)]
        if self.p_value and self.pool_type == "lp":
            sums = total(windows.gather(call.xp, data**self.p_value), taps)
            return [call.xp.sign(sums) * abs(sums) ** (1 / self.p_value)]
        sums = total(windows.gather(call.xp, data), taps)
        return [sums if self.pool_type == "sum" else sums * self.shares(call.xp, windows)]

    def _gradient(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp, grad, data = call.xp, grads[0], inputs[0]
        windows = self.windows(self.inner_shape(call.inputs[0].shape))
        each_tap = grad.shape + windows.kernel

        def spread(per_window: Array) -> Array:
            per_window = per_window.reshape(grad.shape + (1,) * len(windows.kernel))
            return windows.scatter(xp, xp.broadcast_to(per_window, each_tap))

        if self.pool_type == "max":
            winners = windows.gather(xp, data, -math.inf).reshape(*grad.shape, -1).argmax(axis=-1)
            chosen = winners[..., None] == xp.arange(math.prod(windows.kernel))
            return [windows.scatter(xp, xp.where(chosen, grad[..., None], 0).reshape(each_tap))]
        if self.p_value and self.pool_type == "lp":
            slopes = xp.where(outputs[0] == 0, 0, grad / outputs[0] ** (self.p_value - 1))
            return [spread(grad) if self.p_value == 1 else spread(slopes) * data ** (self.p_value - 1)]
        return [spread(grad * self.shares(xp, windows).astype(grad.dtype))]


def _lowest(dtype: np.dtype[Any]) -> Any:
    return np.finfo(dtype).min if dtype.kind == "f" else np.iinfo(dtype).min
