"""Sliding windows over the spatial axes of NC... arrays: the geometry of convolution and pooling."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

from oarlock_engine.ir.arrays import Array, Shape, channels_last
from oarlock_engine.ir.operator import Arrays, Operator
from oarlock_engine.operators.math.sums import accumulator
from oarlock_engine.support.errors import EngineError

_CHANNELS_FIRST = {1: "NCW", 2: "NCHW", 3: "NCDHW"}
_CHANNELS_LAST = ("NWC", "NHWC", "NDHWC")


def per_axis(name: str, values: Shape, rank: int, default: int) -> Shape:
    """An attribute with one value for each spatial axis. `default` is also the least that a value may be."""
    if values and (len(values) != rank or min(values) < default):
        raise EngineError(
            f"{name}={values} must have {rank} value(s), one for each spatial axis, of {default} or more."
        )
    return values or (default,) * rank


def require_channels_first(layout: str | None) -> None:
    if layout not in (None, *_CHANNELS_FIRST.values()):
        raise EngineError(f"layout={layout!r} is not supported. Use NCHW: kernels turn it channels-last themselves.")


def channels_first(array: Array) -> Array:
    """An N...C array seen as NC..."""
    return array.transpose(0, array.ndim - 1, *range(1, array.ndim - 1))


class LaidOutOperator(Operator):
    """Its `layout` may put the channels last, in its data, its weight and its output. It computes with them first."""

    layout: str | None

    def __post_init__(self) -> None:
        if self.layout not in (None, *(known := (*_CHANNELS_FIRST.values(), *_CHANNELS_LAST))):
            raise EngineError(f"layout={self.layout!r} is not supported. Use one of {', '.join(known)}.")

    @property
    def has_channels_last(self) -> bool:
        return self.layout in _CHANNELS_LAST

    def inner_shape(self, shape: Shape) -> Shape:
        """With the channels first."""
        if not self.has_channels_last:
            return shape
        if len(shape) != len(str(self.layout)):
            raise EngineError(f"layout={self.layout!r} does not describe an input of shape {shape}.")
        return (shape[0], shape[-1], *shape[1:-1])

    def outer_shape(self, shape: Shape) -> Shape:
        return (shape[0], *shape[2:], shape[1]) if self.has_channels_last else shape

    def inner(self, arrays: Arrays) -> Arrays:
        """Views with the channels first."""
        return self._turned(arrays, channels_first)

    def outer(self, arrays: Arrays) -> Arrays:
        return self._turned(arrays, channels_last)

    def _turned(self, arrays: Arrays, turn: Callable[[Array], Array]) -> Arrays:
        if not self.has_channels_last:
            return arrays
        return [array if array is None or array.ndim < 3 else turn(array) for array in arrays]


@dataclasses.dataclass(frozen=True)
class Windows:
    """`counts` windows along each axis of an image of `lengths`. The first starts `pad` before the image."""

    lengths: Shape
    counts: Shape
    kernel: Shape
    stride: Shape
    dilate: Shape
    pad: Shape

    @classmethod
    def over(
        cls, lengths: Shape, kernel: Shape, stride: Shape, dilate: Shape, pad: Shape, round_up: bool = False
    ) -> "Windows":
        """As many windows as fit. With `round_up`, a last one may hang over the padding's end."""
        rank = len(kernel)
        if rank not in _CHANNELS_FIRST or min(kernel) < 1:
            raise EngineError(f"kernel={kernel} must have 1, 2 or 3 positive lengths.")
        if len(lengths) != rank:
            raise EngineError(
                f"kernel={kernel} needs {_CHANNELS_FIRST[rank]} data, but the input has {len(lengths)} spatial axes."
            )
        stride, dilate = per_axis("stride", stride, rank, 1), per_axis("dilate", dilate, rank, 1)
        pad = per_axis("pad", pad, rank, 0)
        slack = [n + 2 * p - d * (k - 1) - 1 for n, p, d, k in zip(lengths, pad, dilate, kernel)]
        if min(slack) < 0:
            raise EngineError(f"kernel={kernel} does not fit in an input of size {lengths} with pad={pad}.")
        counts = tuple(1 + (-(-room // step) if round_up else room // step) for room, step in zip(slack, stride))
        return cls(lengths, counts, kernel, stride, dilate, pad)

    @property
    def spans(self) -> Shape:
        return tuple(d * (k - 1) + 1 for d, k in zip(self.dilate, self.kernel))

    @property
    def overlap(self) -> int:
        """The most windows that can hold one pixel."""
        return math.prod(
            min(count, taps, -(-span // step))
            for count, taps, span, step in zip(self.counts, self.kernel, self.spans, self.stride)
        )

    @property
    def padded_lengths(self) -> Shape:
        """Enough for the image and for every window."""
        axes = zip(self.lengths, self.pad, self.counts, self.stride, self.spans)
        return tuple(max(n + p, (count - 1) * step + span) for n, p, count, step, span in axes)

    @property
    def _interior(self) -> tuple[Any, ...]:
        return (..., *(slice(p, p + n) for p, n in zip(self.pad, self.lengths)))

    def gather(self, xp: Any, image: Array, fill: float = 0) -> Array:
        """A read-only view of shape (N, C, *counts, *kernel)."""
        if self.padded_lengths != self.lengths:
            padded = xp.full(image.shape[:2] + self.padded_lengths, fill, image.dtype)
            padded[self._interior] = image
            image = padded
        spatial = image.strides[2:]
        strides = [s * step for s, step in zip(spatial, self.stride)] + [s * d for s, d in zip(spatial, self.dilate)]
        shape = image.shape[:2] + self.counts + self.kernel
        return xp.lib.stride_tricks.as_strided(image, shape, (*image.strides[:2], *strides))

    def scatter(self, xp: Any, values: Array) -> Array:
        """The transpose of `gather`: each value is added to the place in the image that it stands for."""
        padded = xp.zeros(values.shape[:2] + self.padded_lengths, accumulator(values.dtype, self.overlap))
        whole = (slice(None),) * len(self.kernel)
        # One addition for each tap or for each window, whichever are fewer.
        if math.prod(self.kernel) <= math.prod(self.counts):
            for tap in itertools.product(*map(range, self.kernel)):
                padded[_comb(tap, self.dilate, self.counts, self.stride)] += values[_ending_in(*tap)]
        else:
            for window in itertools.product(*map(range, self.counts)):
                padded[_comb(window, self.stride, self.kernel, self.dilate)] += values[_ending_in(*window, *whole)]
        return padded[self._interior].astype(values.dtype, copy=False)


def _ending_in(*index: int | slice) -> Any:
    return (..., *index)


def _comb(position: Shape, spacing: Shape, counts: Shape, steps: Shape) -> tuple[Any, ...]:
    """The index of `counts` elements, `steps` apart, that start at `position` times `spacing`."""
    axes = zip(position, spacing, counts, steps)
    return (..., *(slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, count, step in axes))
