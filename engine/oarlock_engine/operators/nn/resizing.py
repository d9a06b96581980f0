"""Changing the height and width of NCHW images."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from oarlock_engine.ir.arrays import FLOAT64, Array, Shape
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Operator, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.ir.rules import require_rank
from oarlock_engine.operators.math.sums import product, total
from oarlock_engine.operators.nn.convolution import Deconvolution
from oarlock_engine.operators.shape.slicing import Window, Windowed
from oarlock_engine.support.errors import EngineError

_LONGEST_BY_SLICES = 8
"""NumPy adds so few slices far sooner than it sums along as short an axis."""


@register("UpSampling")
class UpSampling(Operator):
    """Images `scale` times as large: by repeating pixels, or for "bilinear" by a Deconvolution of each channel.

    With "nearest", further inputs are brought to the same size, and joined or added.
    """

    scale: int
    num_filter: int = 0
    sample_type: Literal["nearest", "bilinear"]
    multi_input_mode: Literal["concat", "sum"] = "concat"
    num_args: int

    variadic = keeps_layout = True
    hints = ("workspace",)
    initializers = {"weight": '["bilinear", {}]'}

    def __post_init__(self) -> None:
        if min(self.scale, self.num_args) < 1:
            raise EngineError(f"it needs an input and a positive scale, but got {self.num_args} and {self.scale}.")

    def input_names(self) -> Sequence[str]:
        return ("data", "weight") if self.sample_type == "bilinear" else super().input_names()

    def backward_reads(self) -> BackwardReads:
        return self._reading("grad", "data", "weight")

    def deconvolution(self, data: Shape) -> Deconvolution:
        require_rank(data, 4)
        if self.num_filter not in (0, data[1]):
            raise EngineError(f"num_filter={self.num_filter} must be the number of channels, {data[1]}.")
        kernel, stride, pad = ((n, n) for n in (2 * self.scale - self.scale % 2, self.scale, self.scale // 2))
        return Deconvolution(kernel=kernel, stride=stride, pad=pad, num_filter=data[1], num_group=data[1])

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        if self.sample_type == "nearest" or shapes[0] is None:
            return shapes
        return self.deconvolution(shapes[0]).expected_shapes(shapes)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_rank(shapes[0], 4)
        count, channels, height, width = shapes[0]
        height, width = height * self.scale, width * self.scale
        if self.sample_type == "bilinear":
            return [(count, channels, height, width)]
        for shape in shapes:
            require_rank(shape, 4)
            if shape[0] != count or height % shape[2] or height // shape[2] * shape[3] != width:
                raise EngineError(f"no whole scale turns {shape} into {count} images of {height} by {width}.")
            if self.multi_input_mode == "sum" and shape[1] != channels:
                raise EngineError(f"inputs that are added must all have {channels} channels, but one is {shape}.")
        return [(count, channels if self.multi_input_mode == "sum" else sum(s[1] for s in shapes), height, width)]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        if self.sample_type == "bilinear":
            return self.deconvolution(inputs[0].shape).forward(call, inputs)
        xp, height = call.xp, call.outputs[0].shape[2]
        grown = [xp.repeat(xp.repeat(x, height // x.shape[2], axis=3), height // x.shape[2], axis=2) for x in inputs]
        return [sum(grown) if self.multi_input_mode == "sum" else xp.concatenate(grown, axis=1)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        if self.sample_type == "bilinear":
            return self.deconvolution(inputs[0].shape).backward(call, grads, inputs, outputs)
        gradients, start = [], 0
        for spec in call.inputs:
            count, channels, height, width = spec.shape
            scale, part = grads[0].shape[2] // height, grads[0][:, start : start + channels]
            squares = part.reshape(count, channels, height, scale, width, scale)
            if call.xp is np and scale <= _LONGEST_BY_SLICES:
                rows = functools.reduce(np.add, np.moveaxis(squares, 3, 0))
                gradients.append(functools.reduce(np.add, np.moveaxis(rows, 4, 0)))
            else:
                gradients.append(total(squares, (3, 5)))
            start += channels if self.multi_input_mode == "concat" else 0
        return gradients


@register("Crop")
class Crop(Windowed):
    """The part of each image at `offset`, or in the centre, of size `h_w` or of a second input's."""

    num_args: int
    offset: Shape = (0, 0)
    h_w: Shape = (0, 0)
    center_crop: bool = False

    variadic = True
    no_gradient = ("crop_like",)

    def __post_init__(self) -> None:
        if self.num_args not in (1, 2):
            raise EngineError(f"it takes 1 or 2 inputs, but got {self.num_args}.")
        if len(self.offset) != 2 or len(self.h_w) != 2:
            raise EngineError(f"offset={self.offset} and h_w={self.h_w} must each have two values.")

    def input_names(self) -> Sequence[str]:
        return ("data", "crop_like")[: self.num_args]

    def window(self, shapes: Shapes) -> Window:
        for shape in shapes:
            require_rank(shape, 4)
        whole, size = shapes[0][2:], self.h_w if len(shapes) == 1 else shapes[1][2:]
        offset = tuple((n - kept) // 2 for n, kept in zip(whole, size)) if self.center_crop else self.offset
        if any(start < 0 or kept < 1 or start + kept > n for start, kept, n in zip(offset, size, whole)):
            raise EngineError(f"a crop of size {size} at {offset} does not fit in an image of size {whole}.")
        return (slice(None), slice(None), *(slice(start, start + kept) for start, kept in zip(offset, size)))


class Separable(Operator):
    """It mixes rows with one matrix and columns with another."""

    reads = ("grad",)
    keeps_layout = True

    def _lengths(self, shapes: Shapes) -> Shape:
        raise NotImplementedError

    def _mixture(self, xp: Any, old: int, new: int) -> Array:
        """(new, old): each old pixel's share in each new one."""
        raise NotImplementedError

    def output_shapes(self, shapes: Shapes) -> Shapes:
        for shape in shapes:
            require_rank(shape, 4)
        lengths = self._lengths(shapes)
        if len(lengths) != 2 or min(lengths) < 1:
            raise EngineError(f"the output must have a positive height and width, not {lengths}.")
        return [shapes[0][:2] + lengths]

    def _mixtures(self, call: Call, like: Array) -> Arrays:
        pairs = zip(call.inputs[0].shape[2:], call.outputs[0].shape[2:])
        return [self._mixture(call.xp, *pair).astype(np.promote_types(like.dtype, "float32")) for pair in pairs]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        rows, columns = self._mixtures(call, inputs[0])
        return [product(product(rows, inputs[0]), columns.T)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        rows, columns = self._mixtures(call, grads[0])
        return [product(product(rows.T, grads[0]), columns)]


@register("_contrib_AdaptiveAvgPooling2D")
class AdaptiveAveragePooling(Separable):
    """Averages over windows that are chosen to give `output_size`."""

    output_size: Shape = ()

    def _lengths(self, shapes: Shapes) -> Shape:
        return self.output_size * 2 if len(self.output_size) == 1 else self.output_size or (1, 1)

    def _mixture(self, xp: Any, old: int, new: int) -> Array:
        window, pixel = xp.arange(new)[:, None], xp.arange(old)
        inside = (pixel >= window * old // new) & (pixel * new < (window + 1) * old)
        return inside / inside.sum(axis=1, keepdims=True)


@register("_contrib_BilinearResize2D")
class BilinearResize(Separable):
    """Images interpolated to the size that `mode` chooses."""

    height: int = 1
    width: int = 1
    scale_height: float | None = None
    scale_width: float | None = None
    mode: Literal["size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"] = "size"
    align_corners: bool = True

    inputs = ("data", "like")
    no_gradient = ("like",)

    def __post_init__(self) -> None:
        if self.mode == "odd_scale" and None in (self.scale_height, self.scale_width):
            raise EngineError("mode='odd_scale' needs scale_height and scale_width.")

    def input_names(self) -> Sequence[str]:
        return self.inputs if self.mode == "like" else ("data",)

    def _lengths(self, shapes: Shapes) -> Shape:
        if self.mode == "like":
            return shapes[1][2:]
        return tuple(map(self._length, shapes[0][2:], (self.height, self.width), (self.scale_height, self.scale_width)))

    def _length(self, old: int, given: int, scale: float | None) -> int:
        if self.mode.startswith("to_"):
            is_right = old % 2 == ("odd" in self.mode)
            return old if is_right else old + 1 if self.mode.endswith("up") else old - 1
        if scale is None:
            return given
        # The product is rounded to float32 first, as MXNet's is, so that 0.7 of 10 is 7.
        if self.mode == "odd_scale" and old % 2:
            return int(np.float32(scale) * (int(old) - 1)) + 1
        return int(np.float32(scale) * int(old))

    def _mixture(self, xp: Any, old: int, new: int) -> Array:
        index = xp.arange(new, dtype=FLOAT64)[:, None]
        source = index * ((old - 1) / max(new - 1, 1)) if self.align_corners else (index + 0.5) * (old / new) - 0.5
        return xp.maximum(1 - xp.abs(xp.clip(source, 0, old - 1) - xp.arange(old)), 0)
