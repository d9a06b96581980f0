"""The three products of a 3x3 convolution of stride 1 as passes of Winograd's algorithm, and when that pays."""

import functools
import math

import numpy as np

from oarlock_engine.backends.cpu import winograd_loops
from oarlock_engine.backends.cpu.compiling import PRODUCTS_PER_ELEMENT, spans, together
from oarlock_engine.backends.cpu.lanes import WIDTH, whole_lanes
from oarlock_engine.backends.cpu.matrices import NO_BIAS
from oarlock_engine.backends.cpu.panels import pitch_of
from oarlock_engine.backends.cpu.tiles import STRIP_ROWS
from oarlock_engine.backends.cpu.winograd_loops import KERNEL, POINTS, TAPS, TILE
from oarlock_engine.backends.kernel import Work, in_turn
from oarlock_engine.ir.arrays import FLOAT32, Array, Shape, Spec, channels_last
from oarlock_engine.operators.nn.convolution import Filtering

FILTER_TILES, WEIGHT_TILES = 48, 96
"""How many tiles are at their points at a time."""
_FILTER_COST, _TILE_COST = 48, 12
"""In multiplications for each point: of transforming one filter's channel, and one channel of a tile."""


def _tiles(shape: Shape) -> int:
    return shape[0] * math.prod(-(-length // TILE) for length in shape[2:])


def pays(filtering: Filtering, image: Shape, responses: Shape) -> bool:
    windows = filtering.windows
    if (windows.kernel, windows.stride, windows.dilate, filtering.groups) != ((KERNEL, KERNEL), (1, 1), (1, 1), 1):
        return False
    pairs, tiles = image[1] * responses[1], _tiles(responses)
    transforms = _FILTER_COST * pairs + _TILE_COST * tiles * (whole_lanes(image[1]) + whole_lanes(responses[1]))
    return POINTS * (tiles * pairs + transforms) < TAPS * pairs * math.prod(responses) // responses[1]


def _planes(floats: int, *copies: int) -> Spec:
    """One for each point, an odd number of vectors apart, so that they do not share their cache sets."""
    return Spec((*copies, POINTS, (floats // WIDTH | 1) * WIDTH), FLOAT32)


class _Tiling:
    """Which thread takes which tiles, and how many at a time."""

    def __init__(self, source: Shape, result: Shape, at_a_time: int, least_share: int) -> None:
        tiles, channels, width = _tiles(result), source[1], result[1]
        elements = tiles * POINTS * (channels * width // PRODUCTS_PER_ELEMENT + channels + width)
        threads = len(spans(max(1, tiles // least_share), elements))
        self.shares = [(tiles * thread // threads, tiles * (thread + 1) // threads) for thread in range(threads)]
        most = -(-tiles // threads)
        count = min(most, -(-most // (max(1, most // at_a_time) * STRIP_ROWS)) * STRIP_ROWS)
        self.pitches = pitch_of(whole_lanes(channels)), pitch_of(whole_lanes(width))
        self.rows = [np.arange(count) * pitch for pitch in self.pitches]
        self.scratch = [_planes(count * pitch, threads) for pitch in self.pitches]
        panels = -(-width // WIDTH)
        self.filter_floats = panels * channels * WIDTH
        self.panel_shares = spans(panels, POINTS * self.filter_floats)
        self.scratch.append(Spec((len(self.panel_shares), channels * TAPS * WIDTH), FLOAT32))


class WinogradFilterPass:
    """From images to their responses or, if `transposed`, back: the same with the filters upside down."""

    def __init__(self, filtering: Filtering, source: Shape, result: Shape, transposed: bool) -> None:
        self._tiling = tiling = _Tiling(source, result, FILTER_TILES, STRIP_ROWS // 2)
        channels, width = source[1], result[1]
        pad = tuple(KERNEL - 1 - each if transposed else each for each in filtering.windows.pad)
        self._tables = (pad, tiling.pitches, *tiling.rows, np.arange(channels))
        places = np.arange(channels * TAPS).reshape(channels, TAPS) * WIDTH
        if transposed:
            self._packing = (places[:, ::-1].copy(), width, TAPS, width * TAPS)
        else:
            self._packing = (places.reshape(1, -1), width, channels * TAPS, 0)
        self.scratch = [*tiling.scratch, _planes(tiling.filter_floats)]

    def bind(self, source: Array, weight: Array, bias: Array, result: Array, scratch: list[Array], adds: bool) -> Work:
        inputs, outputs, taps, filters = scratch
        packing = [
            functools.partial(winograd_loops.evaluate_filters, weight.reshape(-1), filters, own, share, *self._packing)
            for share, own in zip(self._tiling.panel_shares, taps)
        ]
        sides = channels_last(source), channels_last(result)
        parts = [
            functools.partial(winograd_loops.filter_tiles, *sides, *own, share, *self._tables, filters, bias, adds)
            for share, *own in zip(self._tiling.shares, inputs, outputs)
        ]
        return in_turn(together(packing), together(parts))


class WinogradWeightPass:
    """From images and the gradient of their responses to the gradient of the weight."""

    def __init__(self, filtering: Filtering, image: Shape, responses: Shape) -> None:
        # Each thread has sums for every filter, so it must have the tiles to be worth that memory.
        self._tiling = tiling = _Tiling(image, responses, WEIGHT_TILES, max(STRIP_ROWS, responses[1] // 8))
        channels = np.arange(image[1])
        self._tables = (filtering.windows.pad, tiling.pitches, tiling.rows[0], channels * WIDTH, channels, NO_BIAS)
        self._places = np.arange(image[1] * TAPS) * WIDTH
        self.scratch = [*tiling.scratch, _planes(tiling.filter_floats, len(tiling.shares))]

    def bind(self, image: Array, responses: Array, weight: Array, scratch: list[Array], adds: bool) -> Work:
        inputs, outputs, taps, sums = scratch
        sides = channels_last(image), channels_last(responses)
        parts = [
            functools.partial(winograd_loops.weigh_tiles, *sides, *own, share, *self._tables)
            for share, *own in zip(self._tiling.shares, inputs, outputs, sums)
        ]
        arrays = sums.reshape(len(sums), -1), weight.reshape(len(weight), -1)
        unpacking = [
            functools.partial(winograd_loops.interpolate_filters, *arrays, own, share, self._places, adds)
            for share, own in zip(self._tiling.panel_shares, taps)
        ]
        return in_turn(together(parts), together(unpacking))
