"""Convolution whose taps are moved by learned offsets, and weighed by a learned mask."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import Array, MaybeArray, Shape, is_float
from oarlock_engine.ir.operator import Arrays, Call, PartialDTypes, PartialShapes, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.math.sums import product, total
from oarlock_engine.operators.nn.taps import Line, TapOperator, Taps, as_image, as_table, between, parts, slope
from oarlock_engine.operators.nn.windows import Windows, require_channels_first
from oarlock_engine.support.errors import EngineError


class _Samples(NamedTuple):
    """Those of some windows, which are numbered through the whole batch. Arrays start (windows, taps, groups)."""

    windows: slice
    planes: Array
    down: Line
    across: Line
    down_slope: Line
    across_slope: Line
    mask: MaybeArray

    def masked(self, line: Line) -> Line:
        return line if self.mask is None else Line(line.pixels, line.weights * self.mask[..., None])


class Deformable(TapOperator):
    """`offset` has a (y, x) for each deformable group and tap, and `mask` has a factor.

    The samples of a window are a row (taps, channels) of a matrix, which is built and multiplied a part at a time.
    """

    kernel: Shape
    stride: Shape
    dilate: Shape
    pad: Shape
    num_filter: int
    num_group: int
    num_deformable_group: int
    no_bias: bool
    layout: str | None

    is_modulated: ClassVar[bool] = False
    reads = ("grad", "data", "offset", "mask", "weight")

    def __post_init__(self) -> None:
        require_channels_first(self.layout)
        if len(self.kernel) != 2:
            raise EngineError(f"kernel={self.kernel} must be a height and a width.")
        if min(self.num_filter, self.num_group) < 1 or self.num_filter % self.num_group:
            raise EngineError(
                f"num_filter={self.num_filter} must be a positive multiple of num_group={self.num_group}."
            )
        if self.num_deformable_group < 1:
            raise EngineError(f"num_deformable_group must be positive, not {self.num_deformable_group}.")

    @property
    def weight_index(self) -> int:
        return self.inputs.index("weight")

    def input_names(self) -> Sequence[str]:
        return self.inputs[:-1] if self.no_bias else self.inputs

    def windows(self, data: Shape) -> Windows:
        return Windows.over(data[2:], self.kernel, self.stride, self.dilate, self.pad)

    def expected_dtypes(self, dtypes: PartialDTypes) -> PartialDTypes:
        if dtypes[0] is not None and not is_float(dtypes[0]):
            raise EngineError(f"data must have a floating-point dtype, not {dtypes[0]}.")
        return super().expected_dtypes(dtypes)

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        data = shapes[0]
        expected = {"data": data, "bias": (self.num_filter,)}
        if data is not None:
            counts, samples = self.windows(data).counts, self.num_deformable_group * math.prod(self.kernel)
            for name in ("num_group", "num_deformable_group"):
                if not data[1] or data[1] % getattr(self, name):
                    raise EngineError(
                        f"input has {data[1]} channels, which {name}={getattr(self, name)} does not divide."
                    )
            expected["offset"], expected["mask"] = (data[0], 2 * samples, *counts), (data[0], samples, *counts)
            expected["weight"] = (self.num_filter, data[1] // self.num_group, *self.kernel)
        return [expected.get(name) for name in self.input_names()]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [(shapes[0][0], self.num_filter, *self.windows(shapes[0]).counts)]

    def forward(self, call: Call, inputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        xp, shape, lengths = call.xp, call.outputs[0].shape, inputs[0].shape[2:]
        table, filters = self._table(xp, inputs[0]), self._filters(inputs[self.weight_index])
        output = xp.empty((shape[0] * shape[2] * shape[3], self.num_filter), table.dtype)
        for samples in self._samples(xp, inputs):
            patches = sums(xp, samples.planes, samples.masked(samples.down), samples.across, lengths).read(table)
            responses = product(self._by_group(patches, samples), filters.swapaxes(1, 2))
            output[samples.windows] = responses.swapaxes(0, 1).reshape(-1, self.num_filter)
        if not self.no_bias:
            output += inputs[-1]
        return [as_image(xp, output, shape)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        xp, names, lengths = call.xp, self.input_names(), inputs[0].shape[2:]
        wanted = {name for name, needed in zip(names, call.needs_grad) if needed}
        table, filters = self._table(xp, inputs[0]), self._filters(inputs[self.weight_index])
        grad, (taps, groups) = as_table(xp, grads[0]), (math.prod(self.kernel), self.num_deformable_group)
        table_grad, filters_grad = xp.zeros_like(table), xp.zeros(filters.shape, table.dtype)
        # For each sample: by its y, its x, and its factor.
        sample_grads = xp.zeros((len(grad), taps, groups, 3), table.dtype)
        for samples in self._samples(xp, inputs):
            planes, down, across = samples.planes, samples.masked(samples.down), samples.across
            reading = sums(xp, planes, down, across, lengths)
            responses = grad[samples.windows].reshape(-1, *filters.shape[:2]).swapaxes(0, 1)
            if "weight" in wanted:
                filters_grad += product(responses.swapaxes(1, 2), self._by_group(reading.read(table), samples))
            if wanted <= {"weight", "bias"}:
                continue
            patches = product(responses, filters).reshape(*responses.shape[:2], taps, -1)
            patches = xp.ascontiguousarray(patches.transpose(1, 2, 0, 3))
            if "data" in wanted:
                reading.spread(patches, table_grad)
            derivatives = [
                ("offset", samples.masked(samples.down_slope), across),
                ("offset", down, samples.across_slope),
                ("mask", samples.down, across),
            ]
            for at, (name, *lines) in enumerate(derivatives):
                if name in wanted:
                    changes = sums(xp, planes, lines[0], lines[1], lengths).project(patches, table)
                    sample_grads[samples.windows, ..., at] = changes.reshape(-1, taps, groups)
        images, channels = inputs[0].shape[:2]
        sample_grads = sample_grads.reshape(images, *grads[0].shape[2:], taps, groups, 3).transpose(0, 4, 3, 5, 1, 2)
        results = {
            "data": as_image(xp, table_grad, (images, groups, channels // groups, *lengths)),
            "offset": sample_grads[:, :, :, :2],
            "mask": sample_grads[:, :, :, 2],
            "weight": filters_grad.reshape(self.num_filter, taps, -1).swapaxes(1, 2),
            "bias": total(grad, 0),
        }
        return [results[name].reshape(spec.shape) if name in wanted else None for name, spec in zip(names, call.inputs)]

    def _table(self, xp: Any, data: Array) -> Array:
        """With a plane for each image and deformable group."""
        groups = self.num_deformable_group
        return as_table(xp, data.reshape(len(data), groups, data.shape[1] // groups, *data.shape[2:]))

    def _filters(self, weight: Array) -> Array:
        """(groups, filters of a group, taps and channels of a group)"""
        return weight.transpose(0, 2, 3, 1).reshape(self.num_group, self.num_filter // self.num_group, -1)

    def _by_group(self, patches: Array, samples: _Samples) -> Array:
        """(groups, windows, taps and channels of a group)"""
        count = len(samples.planes)
        patches = patches.reshape(count, math.prod(self.kernel), self.num_group, -1)
        return patches.transpose(2, 0, 1, 3).reshape(self.num_group, count, -1)

    def _samples(self, xp: Any, inputs: Arrays) -> Iterator[_Samples]:
        windows, taps, groups = self.windows(inputs[0].shape), math.prod(self.kernel), self.num_deformable_group
        offsets = as_table(xp, inputs[1]).reshape(-1, groups, taps, 2).swapaxes(1, 2)
        masks = as_table(xp, inputs[2]).reshape(-1, groups, taps).swapaxes(1, 2) if self.is_modulated else None
        (rows, columns), tap = windows.counts, xp.arange(taps)[:, None]
        tap_places = (tap // self.kernel[1], tap % self.kernel[1])
        for part in parts(len(offsets), taps * max(inputs[0].shape[1], 16 * groups)):
            window = xp.arange(part.start, part.stop)[:, None, None]
            lines = []
            for axis, place in enumerate((window // columns % rows, window % columns)):
                grid = place * windows.stride[axis] - windows.pad[axis] + tap_places[axis] * windows.dilate[axis]
                positions = grid.astype(offsets.dtype) + offsets[part, ..., axis]
                lines.append(self._interpolation(xp, positions[..., None], windows.lengths[axis]))
            (down, down_slope), (across, across_slope) = lines
            planes = window // (rows * columns) * groups + xp.arange(groups)
            yield _Samples(part, planes, down, across, down_slope, across_slope, None if masks is None else masks[part])

    def _interpolation(self, xp: Any, positions: Array, length: int) -> tuple[Line, Line]:
        """The taps for `positions`, and their derivative from the right. A NaN lies outside the image."""
        raise NotImplementedError


@register("_contrib_DeformableConvolution")
class DeformableConvolution(Deformable):
    """2-D Convolution with each tap moved by a (y, x) of `offset`: (N, num_deformable_group * taps * 2, *output)."""

    kernel: Shape
    stride: Shape = ()
    dilate: Shape = ()
    pad: Shape = ()
    num_filter: int
    num_group: int = 1
    num_deformable_group: int = 1
    no_bias: bool = False
    layout: str | None = None

    inputs = ("data", "offset", "weight", "bias")
    hints = ("workspace",)

    def _interpolation(self, xp: Any, positions: Array, length: int) -> tuple[Line, Line]:
        """The image starts abruptly at its first pixel, and keeps its last one's value for one pixel more."""
        inside = ((positions >= 0) & (positions < length)).astype(positions.dtype)
        line = between(xp, positions, inside, length)
        return line, slope(xp, line, inside * (positions < length - 1))


@register("_contrib_ModulatedDeformableConvolution")
class ModulatedDeformableConvolution(Deformable):
    """DeformableConvolution with each tap also multiplied by `mask`: (N, num_deformable_group * taps, *output)."""

    kernel: Shape
    stride: Shape = ()
    dilate: Shape = ()
    pad: Shape = ()
    num_filter: int
    num_group: int = 1
    num_deformable_group: int = 1
    no_bias: bool = False
    layout: str | None = None

    inputs = ("data", "offset", "mask", "weight", "bias")
    hints = ("workspace", "im2col_step")
    is_modulated = True

    def _interpolation(self, xp: Any, positions: Array, length: int) -> tuple[Line, Line]:
        """The image lies among zeros, and fades into them."""
        inside = (positions > -1) & (positions < length)
        positions = xp.where(inside, positions, 0)
        below = xp.floor(positions)
        pixels = xp.concatenate([below, below + 1], axis=-1).astype(np.int64)
        exists = inside & (pixels >= 0) & (pixels < length)
        weights = xp.concatenate([1 - (positions - below), positions - below], axis=-1)
        line = Line(xp.clip(pixels, 0, length - 1), weights * exists)
        return line, Line(line.pixels, slope(xp, line, xp.ones_like(positions)).weights * exists)
