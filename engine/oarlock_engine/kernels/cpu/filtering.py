"""The three products of a convolution as passes over channels-last images, with the tables that steer them."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oarlock_engine.arrays import FLOAT32, Array, Shape, Spec, channels_last
from oarlock_engine.kernels.base import Work, in_turn
from oarlock_engine.kernels.cpu import filter_loops
from oarlock_engine.kernels.cpu.compiling import shares, together
from oarlock_engine.kernels.cpu.lanes import WIDTH
from oarlock_engine.operators.convolution import Filtering

STAGED_FLOATS = 32 * 1024
"""How much of the images is padded at a time, unless that gives too few pixels to pay for reading the weights."""
LEAST_PIXELS = 256
_ELEMENTS_PER_PRODUCT = 32
"""How many multiplications take as long as touching one element of memory."""
NO_BIAS = np.empty(0, FLOAT32)


class AxisMap(NamedTuple):
    """Along one axis, result `targets[i]` is the sum over t of source `origins[i] + shifts[t]` times tap `taps[t]`."""

    targets: np.ndarray
    origins: np.ndarray
    shifts: np.ndarray
    taps: np.ndarray


def grid(positions: Sequence[np.ndarray], steps: Sequence[int]) -> np.ndarray:
    """The offset of every combination of positions, the last varying fastest."""
    offsets = np.zeros(1, np.int64)
    for along, step in zip(positions, steps, strict=True):
        offsets = np.add.outer(offsets, along * step).reshape(-1)
    return offsets


def steps_of(lengths: Shape, innermost: int) -> list[int]:
    return [innermost * math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]


def pixels_of(array: Array) -> Array:
    """A channels-last NC... array as (N, pixels, C)."""
    return channels_last(array).reshape(len(array), -1, array.shape[1])


def _whole_panels(width: int) -> int:
    return -(-width // WIDTH) * WIDTH


class Staging:
    """Where each pixel of a chunk of images lies once it is padded."""

    def __init__(self, image: Shape, before: Shape, padded: Shape, pitch: int, results_per_image: int) -> None:
        self.steps = steps_of(padded, pitch)
        self.size = math.prod(padded) * pitch
        self.places = grid([np.arange(length) + pad for length, pad in zip(image[2:], before)], self.steps)
        self.chunk = min(image[0], max(STAGED_FLOATS // self.size, -(-LEAST_PIXELS // results_per_image)))
        self.floats = _whole_panels(self.chunk * self.size) + WIDTH

    def origins(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        return grid([np.arange(self.chunk), *positions], [self.size, *self.steps])


class FilterPass:
    """From images to their responses or, if `transposed`, from responses back to images."""

    def __init__(self, filtering: Filtering, source: Shape, result: Shape, transposed: bool) -> None:
        windows, self._groups = filtering.windows, filtering.groups
        channels, width = source[1] // self._groups, result[1] // self._groups
        self._depthwise = channels == width == 1
        tap_count = math.prod(windows.kernel)
        geometry = zip(windows.lengths, windows.counts, windows.kernel, windows.stride, windows.dilate, windows.pad)
        axes = [(_transposed_maps if transposed else _forward_maps)(*axis) for axis in geometry]

        reach = [
            np.concatenate([[0, length - 1], *(grid([m.origins, m.shifts], [1, 1]) for m in maps)])
            for length, maps in zip(source[2:], axes)
        ]
        before = tuple(-int(touched.min()) for touched in reach)
        padded = tuple(int(touched.max() - touched.min()) + 1 for touched in reach)
        self._staging = staging = Staging(source, before, padded, source[1], math.prod(result[2:]))

        # The weight is (filters, channels of a group, taps). Transposing swaps the roles of the first two.
        filter_step = (width if transposed else channels) * tap_count
        channel_step, step = (filter_step, tap_count) if transposed else (tap_count, filter_step)
        self._packing = (1, self._groups, tap_count) if self._depthwise else (self._groups, width, step)
        packed_width = self._packing[0] * _whole_panels(self._packing[1])

        rows, result_rows, columns, offsets, sections = [], [], [], [], []
        row = column = 0
        for maps in itertools.product(*axes):
            rows.append(staging.origins([m.origins + pad for m, pad in zip(maps, before)]))
            targets = [np.arange(staging.chunk), *(m.targets for m in maps)]
            result_rows.append(grid(targets, steps_of((staging.chunk, *result[2:]), result[1])))
            columns.append(grid([*(m.shifts for m in maps), np.arange(channels)], [*staging.steps, 1]))
            offsets.append(
                grid([*(m.taps for m in maps), np.arange(channels)], [*steps_of(windows.kernel, 1), channel_step])
            )
            sections.append((row, len(rows[-1]) // staging.chunk, column, len(columns[-1]), column * packed_width))
            row, column = row + len(rows[-1]), column + len(columns[-1])
        self._sections = np.array(sections, np.int64)
        self._rows, self._result_rows, self._columns, self._offsets = map(
            np.concatenate, (rows, result_rows, columns, offsets)
        )

        self._shares = shares(source[0], math.prod(result) * channels * tap_count // _ELEMENTS_PER_PRODUCT)
        staged = staging.floats if padded != source[2:] else 0
        self.scratch = [Spec((column * packed_width,), FLOAT32), Spec((len(self._shares), staged), FLOAT32)]

    def bind(
        self, source: Array, weight: Array, bias: Array, result: Array, scratch: Sequence[Array], accumulate: bool
    ) -> Work:
        packed, staged = scratch
        staging = self._staging
        pack = functools.partial(
            filter_loops.pack_weights, weight.reshape(-1), packed, self._sections, self._offsets, *self._packing
        )
        shared = (
            staging.places,
            staging.size,
            staging.chunk,
            self._sections,
            self._rows,
            self._result_rows,
            self._columns,
        )
        parts = [
            functools.partial(
                filter_loops.filter_images, pixels_of(source)[share], pixels_of(result)[share], own,
                *shared, self._groups, self._depthwise, packed, bias, accumulate,
            )
            for share, own in zip(self._shares, staged)
        ]  # fmt: skip
        return in_turn(pack, together(parts))


def _forward_maps(length: int, count: int, kernel: int, stride: int, dilate: int, pad: int) -> list[AxisMap]:
    windows, taps = np.arange(count), np.arange(kernel)
    return [AxisMap(windows, windows * stride - pad, taps * dilate, taps)]


def _transposed_maps(length: int, count: int, kernel: int, stride: int, dilate: int, pad: int) -> list[AxisMap]:
    """Pixels that are a stride apart are touched by the same taps, so each such family is a convolution of stride 1."""
    maps = []
    for first in range(min(stride, length)):
        pixels, phase = np.arange(first, length, stride), (first + pad) % stride
        taps = np.flatnonzero(np.arange(kernel) * dilate % stride == phase)[::-1]
        maps.append(AxisMap(pixels, (pixels + pad) // stride, -(taps * dilate // stride), taps))
    return maps


class WeightPass:
    """From images and the gradient of their responses to the gradient of the weight."""

    def __init__(self, filtering: Filtering, image: Shape, responses: Shape) -> None:
        windows, self._groups = filtering.windows, filtering.groups
        channels, filters = image[1] // self._groups, responses[1]
        self._depthwise = channels == 1 and filters == self._groups
        # This product walks from pixel to pixel. At a power of two apart, they would all share a few cache sets.
        pitch = image[1] + WIDTH * (image[1] % (4 * WIDTH) == 0)
        self._staging = staging = Staging(image, windows.pad, windows.padded_lengths, pitch, math.prod(windows.counts))
        self._pixels = staging.origins([np.arange(count) * step for count, step in zip(windows.counts, windows.stride)])
        self._response_rows = np.arange(filter_loops.PIXELS_AT_A_TIME) * filters
        taps = [np.arange(length) for length in windows.kernel]
        self._taps = grid(
            [*(tap * gap for tap, gap in zip(taps, windows.dilate)), np.arange(channels)], [*staging.steps, 1]
        )
        self._offsets = grid([*taps, np.arange(channels)], [*steps_of(windows.kernel, 1), math.prod(windows.kernel)])
        self._sum_rows = np.arange(len(self._taps)) * filters

        self._shares = shares(image[0], math.prod(responses) * len(self._taps) // _ELEMENTS_PER_PRODUCT)
        packed = filter_loops.PIXELS_AT_A_TIME * _whole_panels(filters // self._groups)
        sizes = (staging.floats, packed, len(self._taps) * filters)
        self.scratch = [Spec((len(self._shares), size), FLOAT32) for size in sizes]

    def bind(self, image: Array, responses: Array, weight: Array, scratch: Sequence[Array], accumulate: bool) -> Work:
        staging = self._staging
        shared = (
            staging.places,
            staging.size,
            staging.chunk,
            self._pixels,
            self._response_rows,
            self._taps,
            self._sum_rows,
        )
        parts = [
            functools.partial(
                filter_loops.weigh_images, pixels_of(image)[share], pixels_of(responses)[share], *own,
                *shared, self._groups, self._depthwise,
            )
            for share, *own in zip(self._shares, *scratch)
        ]  # fmt: skip
        sums = scratch[2].reshape(len(parts), len(self._taps), -1)
        unpack = functools.partial(
            filter_loops.unpack_weights, sums, weight.reshape(len(weight), -1), self._offsets, accumulate
        )
        return in_turn(together(parts), unpack)
