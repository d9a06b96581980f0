"""The three products of a direct convolution as passes over channels-last images, with the tables that steer them.

Tables describe one block, so their size, and the time to make them, do not grow with the image.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oarlock_engine.backends.cpu import filter_loops
from oarlock_engine.backends.cpu.compiling import PRODUCTS_PER_ELEMENT, spans, together
from oarlock_engine.backends.cpu.filter_loops import Blocks
from oarlock_engine.backends.cpu.lanes import WIDTH, whole_lanes
from oarlock_engine.backends.cpu.panels import panel_floats, pitch_of
from oarlock_engine.backends.kernel import Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Shape, Spec, channels_last
from oarlock_engine.operators.nn.convolution import Filtering

STAGED_FLOATS = 48 * 1024
"""How much of the images is padded at a time, unless that gives too few pixels to pay for reading the weights."""
LEAST_PIXELS = 256


class AxisMap(NamedTuple):
    """Along one axis, result `targets[i]` is the sum over t of source `origins[i] + shifts[t]` times tap `taps[t]`."""

    targets: range
    origins: range
    shifts: Sequence[int]
    taps: Sequence[int]


def _forward_maps(length: int, count: int, kernel: int, stride: int, dilate: int, pad: int) -> list[AxisMap]:
    origins = range(-pad, count * stride - pad, stride)
    return [AxisMap(range(count), origins, range(0, kernel * dilate, dilate), range(kernel))]


def _transposed_maps(length: int, count: int, kernel: int, stride: int, dilate: int, pad: int) -> list[AxisMap]:
    """Pixels that are a stride apart are touched by the same taps, so each such family is a convolution of stride 1."""
    maps = []
    for first in range(min(stride, length)):
        pixels, (origin, phase) = range(first, length, stride), divmod(first + pad, stride)
        taps = [tap for tap in reversed(range(kernel)) if tap * dilate % stride == phase]
        shifts = [-(tap * dilate // stride) for tap in taps]
        maps.append(AxisMap(pixels, range(origin, origin + len(pixels)), shifts, taps))
    return maps


def three(values: Sequence[int], filler: int = 1) -> tuple[int, int, int]:
    """The loops know three axes. The first is the one that is cut into bands, and the last should be long."""
    first, second, third = values[0], *[filler] * (3 - len(values)), *values[1:]
    return first, second, third


def _axis_maps(filtering: Filtering, transposed: bool) -> list[list[AxisMap]]:
    w = filtering.windows
    geometry = zip(*map(three, (w.lengths, w.counts, w.kernel, w.stride, w.dilate)), three(w.pad, 0))
    return [(_transposed_maps if transposed else _forward_maps)(*axis) for axis in geometry]


def _grid(positions: Sequence[Sequence[int]], steps: Sequence[int], start: int = 0) -> np.ndarray:
    """The offset of every combination of positions, the last varying fastest."""
    offsets = np.array([start + sum(along[0] * step for along, step in zip(positions, steps) if len(along) == 1)])
    for along, step in zip(positions, steps, strict=True):
        if len(along) != 1:
            listed = (
                np.arange(along.start, along.stop, along.step) if isinstance(along, range) else np.array(along, int)
            )
            offsets = (offsets[:, None] + listed * step).reshape(-1)
    return offsets


def _steps_of(lengths: Shape, innermost: int) -> list[int]:
    return [innermost * math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]


def volumes(array: Array) -> Array:
    return channels_last(array).reshape(len(array), *three(array.shape[2:]), array.shape[1])


class Staging:
    """How the source is cut into blocks, which thread takes which, and where a block's pixels lie once padded."""

    def __init__(self, source: Shape, axes: list[list[AxisMap]], least_pixels: int, elements: int) -> None:
        images, pitch, lengths = source[0], pitch_of(source[1]), three(source[2:])
        before, padded = [], []
        for length, maps in zip(lengths, axes):
            ends = [m.origins[end] + shift for m in maps for end in (0, -1) for shift in m.shifts]
            before.append(-min([0, *ends]))
            padded.append(before[-1] + max([length - 1, *ends]) + 1)
        lines, per_line = len(axes[0][0].origins), len(axes[1][0].origins) * len(axes[2][0].origins)
        stride, line_floats = axes[0][0].origins.step, padded[1] * padded[2] * pitch

        threads = len(spans(images * lines, elements))
        wanted = max(STAGED_FLOATS // (stride * line_floats), -(-least_pixels // per_line), 1)
        count = -(-images * lines // (wanted * threads)) * threads
        chunk, band = -(-images // count), -(-lines // -(-count // images))
        if band < lines:
            reach = [m.origins[0] + shift for m in axes[0] for shift in m.shifts]
            padded[0] = before[0] + max([0, *reach]) + (band - 1) * stride + 1
        self.blocks = Blocks(chunk, -(-lines // band), band, band * stride, three(before), three(padded), pitch)
        self.shares = spans(-(-images // chunk) * self.blocks.bands, elements)
        self.floats = whole_lanes(chunk * math.prod(padded) * pitch) + WIDTH
        self._steps = _steps_of((chunk, *padded), pitch)

    def _in_block(self, positions: list[range]) -> list[range]:
        return [range(self.blocks.images), positions[0][: self.blocks.lines], *positions[1:]]

    def origins(self, maps: Sequence[AxisMap]) -> np.ndarray:
        corner = sum(pad * step for pad, step in zip(self.blocks.before, self._steps[1:]))
        return _grid(self._in_block([m.origins for m in maps]), self._steps, corner)

    def targets(self, maps: Sequence[AxisMap], steps: Sequence[int]) -> np.ndarray:
        return _grid(self._in_block([m.targets for m in maps]), steps)

    def shifts(self, maps: Sequence[AxisMap], channels: int) -> np.ndarray:
        return _grid([*(m.shifts for m in maps), range(channels)], [*self._steps[1:], 1])


class FilterPass:
    """From images to their responses or, if `transposed`, from responses back to images."""

    def __init__(self, filtering: Filtering, source: Shape, result: Shape, transposed: bool) -> None:
        groups, kernel = filtering.groups, three(filtering.windows.kernel)
        channels, width, tap_count = source[1] // groups, result[1] // groups, math.prod(kernel)
        depthwise, axes = channels == width == 1, _axis_maps(filtering, transposed)
        elements = math.prod(result) * (1 + channels * tap_count // PRODUCTS_PER_ELEMENT)
        self._staging = staging = Staging(source, axes, 0 if depthwise else LEAST_PIXELS, elements)

        result_steps = _steps_of((1, *three(result[2:])), result[1])
        rows, result_rows, columns, taps, sections = [], [], [], [], []
        row = column = 0
        for maps in itertools.product(*axes):
            rows.append(staging.origins(maps))
            result_rows.append(staging.targets(maps, result_steps))
            columns.append(staging.shifts(maps, channels))
            taps.append(_grid([m.taps for m in maps], _steps_of(kernel, 1)))
            lines, height, line_width = (len(m.targets) for m in maps)
            sections.append((row, lines, height * line_width, column, len(columns[-1])))
            row, column = row + len(rows[-1]), column + len(columns[-1])
        advance = staging.blocks.lines * axes[0][0].targets.step * result_steps[1]
        self._tables: tuple[object, ...] = (
            np.array(sections),
            np.concatenate(rows),
            np.concatenate(result_rows),
            advance,
        )
        self._tables += (np.concatenate(columns), groups, depthwise)

        # Taps are packed in the sections' order. Those that no pixel meets come last, and are never read.
        order = np.concatenate(taps).tolist()
        slots = np.argsort(order + sorted(set(range(tap_count)) - set(order)))
        places = (np.arange(channels)[:, None] + slots * channels) * WIDTH
        # The weight is (filters, channels of a group, taps). Transposing swaps the roles of the first two.
        if depthwise:
            self._packing = (places, 1, groups, tap_count, 0)
        elif transposed:
            self._packing = (places, groups, width, tap_count, width * tap_count)
        else:
            self._packing = (places.reshape(1, -1), groups, width, places.size, 0)
        packed = (self._packing[1] * -(-self._packing[2] // WIDTH), panel_floats(places.size))
        self.scratch = [Spec(packed, FLOAT32), Spec((len(staging.shares), staging.floats), FLOAT32)]

    def bind(self, source: Array, weight: Array, bias: Array, result: Array, scratch: list[Array], adds: bool) -> Work:
        (packed, staged), staging = scratch, self._staging
        packing = [
            functools.partial(filter_loops.pack_filters, weight.reshape(-1), packed, share, *self._packing)
            for share in spans(len(packed), packed.size)
        ]
        sides, shared = (volumes(source), volumes(result)), (staging.blocks, *self._tables, packed, bias, adds)
        parts = [
            functools.partial(filter_loops.filter_images, *sides, own, share, *shared)
            for share, own in zip(staging.shares, staged)
        ]
        return in_turn(together(packing), together(parts))


class WeightPass:
    """From images and the gradient of their responses to the gradient of the weight."""

    def __init__(self, filtering: Filtering, image: Shape, responses: Shape) -> None:
        groups, tap_count = filtering.groups, math.prod(filtering.windows.kernel)
        channels, filters = image[1] // groups, responses[1]
        depthwise, axes = channels == 1 and filters == groups, _axis_maps(filtering, False)
        elements = math.prod(responses) * (1 + channels * tap_count // PRODUCTS_PER_ELEMENT)
        self._staging = staging = Staging(image, axes, 0 if depthwise else LEAST_PIXELS, elements)

        maps = [only for (only,) in axes]
        pixels, sum_rows = staging.origins(maps), np.arange(channels * tap_count) * WIDTH
        self._tables = (pixels, staging.shifts(maps, channels), sum_rows, groups, depthwise)
        self._places = sum_rows.reshape(tap_count, channels).T.flatten()
        self._groups = 1 if depthwise else groups
        panels, threads = -(-filters // (self._groups * WIDTH)), len(staging.shares)
        self.scratch = [
            Spec((threads, staging.floats), FLOAT32),
            Spec((threads, panels, panel_floats(min(len(pixels), filter_loops.PIXELS_AT_A_TIME))), FLOAT32),
            Spec((threads, self._groups * panels, panel_floats(len(sum_rows))), FLOAT32),
        ]

    def bind(self, image: Array, responses: Array, weight: Array, scratch: list[Array], adds: bool) -> Work:
        sides, staging, sums = (volumes(image), volumes(responses)), self._staging, scratch[2]
        parts = [
            functools.partial(filter_loops.weigh_images, *sides, *own, share, staging.blocks, *self._tables)
            for share, *own in zip(staging.shares, *scratch)
        ]
        arrays = sums.reshape(len(sums), -1), weight.reshape(len(weight), -1)
        unpacking = [
            functools.partial(
                filter_loops.unpack_filters, *arrays, share, self._places, self._groups, sums.shape[2], adds
            )
            for share in spans(sums.shape[1], sums.size)
        ]
        return in_turn(together(parts), together(unpacking))
