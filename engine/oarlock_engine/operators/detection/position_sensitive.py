"""R-FCN's pooling, in which each bin of a region of interest averages its own map, and the deformable form of it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.detection.regions import Bins, Boxes, RegionAverage, divided, rounded
from oarlock_engine.operators.nn.taps import Line, Taps, as_table, between, parts, slope
from oarlock_engine.support.errors import EngineError

_LEAST_EXTENT = 0.1


class PositionSensitive(RegionAverage):
    output_dim: int
    pooled_size: int
    group_size: int

    def _require_at_least(self, **floors: int) -> None:
        for name, least in floors.items():
            if getattr(self, name) < least:
                raise EngineError(f"{name} must be at least {least}, not {getattr(self, name)}.")

    def map_grid(self) -> Shape:
        return (self.group_size or self.pooled_size,) * 2

    def output_shapes(self, shapes: Shapes) -> Shapes:
        data, rois, side = shapes[0], shapes[1], self.map_grid()[0]
        self.check_shapes(data, rois)
        if data[1] != self.output_dim * side**2:
            raise EngineError(
                f"output_dim={self.output_dim} with {side} x {side} groups needs {self.output_dim * side**2} channels,"
                f" but data has {data[1]}."
            )
        return [(rois[0], self.output_dim, self.pooled_size, self.pooled_size)]

    def _span(self, xp: Any, corners: Array, shift: float = 0) -> tuple[Array, Array]:
        """Along one axis, each roi's start and extent: (rois, 1)."""
        corners = rounded(xp, corners)
        start, end = (corner * self.spatial_scale - shift for corner in (corners[:, :1], corners[:, 1:] + 1))
        return start, xp.maximum(end - start, _LEAST_EXTENT)


@register("_contrib_PSROIPooling")
class PSROIPooling(PositionSensitive):
    """The mean of each bin of each roi, taken from that bin's own of `group_size` squared maps for each channel."""

    spatial_scale: float
    output_dim: int
    pooled_size: int
    group_size: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_at_least(output_dim=1, pooled_size=1, group_size=0)

    def bins(self, call: Call, boxes: Boxes, inputs: Arrays) -> Iterator[Bins]:
        xp, bounds = call.xp, []
        for corners, length in zip((boxes.down, boxes.across), call.inputs[0].shape[2:]):
            start, extent = self._span(xp, corners)
            edges = xp.arange(self.pooled_size + 1, dtype=start.dtype) * divided(xp, extent, self.pooled_size) + start
            first, stop = (xp.clip(edge, 0, length) for edge in (xp.floor(edges[:, :-1]), xp.ceil(edges[:, 1:])))
            counts = (stop - first) * boxes.real[:, None]
            bounds.append((first, counts, max(int(counts.max()), 1) if len(counts) else 1, length))
        size = max(bounds[0][2] * bounds[1][2], self.output_dim)
        for rois in parts(len(boxes.real), self.pooled_size**2 * size):
            yield Bins.crossing(rois, *(_run(xp, first[rois], counts[rois], *rest) for first, counts, *rest in bounds))


def _run(xp: Any, first: Array, counts: Array, longest: int, length: int) -> Line:
    """The mean of `counts` pixels in a row."""
    steps, counts = xp.arange(longest), counts[..., None]
    pixels = xp.minimum(first.astype(np.int64)[..., None] + steps, length - 1)
    return Line(pixels, (steps < counts) / xp.maximum(counts, 1))


class _Axis(NamedTuple):
    """The samples of moved bins along one axis."""

    line: Line
    positions: Array
    shares: Array
    extent: Array
    length: int

    def change(self, xp: Any) -> Line:
        """The derivative by a bin's shift. As in MXNet, a sample that is exactly on a pixel has none."""
        positions = self.positions
        is_sloped = (positions > 0) & (positions < self.length - 1) & (positions != xp.floor(positions))
        return slope(xp, self.line, self.shares * is_sloped * self.extent)


@register("_contrib_DeformablePSROIPooling")
class DeformablePSROIPooling(PositionSensitive):
    """PSROIPooling by bilinear samples, with each bin moved by `trans` (rois, 2 * classes, part_size, part_size)."""

    spatial_scale: float
    output_dim: int
    group_size: int
    pooled_size: int
    part_size: int = 0
    sample_per_part: int = 1
    trans_std: float = 0
    no_trans: bool = False

    inputs = ("data", "rois", "trans")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_at_least(output_dim=1, group_size=1, pooled_size=1, part_size=0, sample_per_part=1)
        if not 0 <= self.trans_std <= 1:
            raise EngineError(f"trans_std={self.trans_std} must lie between 0 and 1.")

    @property
    def part_count(self) -> int:
        return self.part_size or self.pooled_size

    def input_names(self) -> Sequence[str]:
        return self.inputs[:2] if self.no_trans else self.inputs

    def backward_reads(self) -> BackwardReads:
        return self._reading("grad", "rois" if self.no_trans else "inputs")

    def classes(self, shapes: Shapes) -> int:
        return 1 if self.no_trans else shapes[2][1] // 2

    def output_shapes(self, shapes: Shapes) -> Shapes:
        outputs, side = super().output_shapes(shapes), self.part_count
        for trans in shapes[2:]:
            classes = trans[1] // 2 if len(trans) == 4 else 0
            if not classes or trans != (shapes[1][0], 2 * classes, side, side) or self.output_dim % classes:
                raise EngineError(
                    f"trans must have shape ({shapes[1][0]}, 2 * classes, {side}, {side}), for a number of classes that"
                    f" divides output_dim={self.output_dim}, not {trans}."
                )
        return outputs

    def bins(self, call: Call, boxes: Boxes, inputs: Arrays) -> Iterator[Bins]:
        return (Bins(rois, down.line, across.line) for rois, down, across in self._samples(call, boxes, inputs))

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays, sums: type[Taps] = Taps) -> Arrays:
        data_grad = super().backward(call, grads, inputs, outputs, sums)[0] if call.needs_grad[0] else None
        if self.no_trans:
            return [data_grad, None]
        return [data_grad, None, self._trans_gradient(call, grads[0], inputs, sums) if call.needs_grad[2] else None]

    def _trans_gradient(self, call: Call, grad: Array, inputs: Arrays, sums: type[Taps]) -> Array:
        xp, boxes, table = call.xp, self.boxes(call, inputs[1]), self._table(call, inputs[0])
        planes = self._planes(call, boxes)
        by_bin = xp.empty((*planes.shape, 2), grad.dtype)
        for rois, down, across in self._samples(call, boxes, inputs):
            values = as_table(xp, grad[rois])
            for coordinate, lines in enumerate([(down.line, across.change(xp)), (down.change(xp), across.line)]):
                taps = sums(xp, planes[rois], *lines, inputs[0].shape[2:])
                by_bin[rois, ..., coordinate] = taps.project(values, table).reshape(-1, *planes.shape[1:])
        total, part = xp.zeros((self.part_count,) * 2 + inputs[2].shape[:2], grad.dtype), self._part_of_bin(xp, grad)
        by_bin = by_bin.reshape(*planes.shape[:3], inputs[2].shape[1]).transpose(1, 2, 0, 3)
        xp.add.at(total, (part[:, None], part[None]), by_bin)
        return total.transpose(2, 3, 0, 1) * self.trans_std

    def _part_of_bin(self, xp: Any, like: Array) -> Array:
        """In floating point, as MXNet finds it: for some sizes that is not the exact quotient."""
        fractions = divided(xp, xp.arange(self.pooled_size, dtype=like.dtype), self.pooled_size)
        return xp.floor(fractions * self.part_count).astype(np.int64)

    def _samples(self, call: Call, boxes: Boxes, inputs: Arrays) -> Iterator[tuple[slice, _Axis, _Axis]]:
        xp, side, (height, width) = call.xp, self.pooled_size, call.inputs[0].shape[2:]
        classes, steps = self.classes([spec.shape for spec in call.inputs]), xp.arange(side, dtype=boxes.down.dtype)
        for rois in parts(len(boxes.real), side**2 * max(classes * 4 * self.sample_per_part**2, self.output_dim)):
            shift_x = shift_y = xp.zeros(1, steps.dtype)
            if not self.no_trans:
                part = self._part_of_bin(xp, inputs[2])
                shifts = xp.moveaxis(inputs[2][rois].take(part, axis=2).take(part, axis=3), 1, -1) * self.trans_std
                shift_x, shift_y = shifts[..., ::2], shifts[..., 1::2]
            down = self._axis(xp, boxes.down[rois], boxes.real[rois], steps[:, None, None], shift_y, height)
            yield rois, down, self._axis(xp, boxes.across[rois], boxes.real[rois], steps[:, None], shift_x, width)

    def _axis(self, xp: Any, corners: Array, real: Array, steps: Array, shifts: Array, length: int) -> _Axis:
        start, extent = (values[..., None, None] for values in self._span(xp, corners, 0.5))
        size, count = divided(xp, extent, self.pooled_size), self.sample_per_part
        # The samples' axis is first in memory, since NumPy is slow along a short last one.
        samples = xp.arange(count, dtype=size.dtype).reshape(-1, 1, 1, 1, 1) * divided(xp, size, count)
        positions = xp.moveaxis(xp.ascontiguousarray(steps * size + start + shifts * extent) + samples, 0, -1)
        counted = real[:, None, None, None, None] & (positions >= -0.5) & (positions <= length - 0.5)
        shares = counted / xp.maximum(counted.sum(axis=-1, keepdims=True, dtype=size.dtype), 1)
        return _Axis(between(xp, positions, shares, length), positions, shares, extent[..., None], length)
