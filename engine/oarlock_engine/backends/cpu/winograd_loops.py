"""The compiled loops of Winograd's F(4x4, 3x3), which multiplies 36 times for a tile of 16 pixels, not 144 times.

A tile and a filter are each evaluated at 6 x 6 points. At each point the channels then meet in one matrix product, and
the tile's responses are interpolated from the 36 results. Tiles are numbered through the whole batch.
"""

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, internal
from oarlock_engine.backends.cpu.lanes import WIDTH, at, load, patch, prefetch, splat, store
from oarlock_engine.backends.cpu.panels import add_to_first, pack_weights, unpack_weights
from oarlock_engine.backends.cpu.products import multiply
from oarlock_engine.backends.cpu.tiles import two_sided
from oarlock_engine.ir.arrays import Array

TILE, KERNEL = 4, 3
SIDE = TILE + KERNEL - 1
POINTS, TAPS = SIDE * SIDE, KERNEL * KERNEL
_NODES = np.array([0, 0.75, -0.75, 1.5, -1.5])
"""With infinity, the points along one axis. They round less than the customary 0, 1, -1, 2, -2."""


def _matrices() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom and Cook's, which take a line of pixels, of taps, and of responses' gradients to the points."""
    others = [np.delete(_NODES, index) for index in range(len(_NODES))]
    pixels = np.array([*(np.append(np.poly(rest)[::-1], 0) for rest in others), np.poly(_NODES)[::-1]])
    taps, responses = (np.vstack([np.vander(_NODES, n, increasing=True), np.eye(n)[-1]]) for n in (KERNEL, TILE))
    taps[:-1] /= [[np.prod(node - rest)] for node, rest in zip(_NODES, others)]
    return pixels, taps, responses


_PIXELS, _TAPS, _RESPONSES = _matrices()
_from_pixels, _from_taps, _from_responses = map(two_sided, (_PIXELS, _TAPS, _RESPONSES))
_to_taps, _to_responses = two_sided(_TAPS.T), two_sided(_RESPONSES.T)


@internal
def _corner(tile: int, results: Array) -> tuple[int, int, int]:
    down, across = -(-results.shape[1] // TILE), -(-results.shape[2] // TILE)
    return tile // (down * across), tile // across % down * TILE, tile % across * TILE


@internal
def _prefetch_share(images: Array, image: int, row: int, left: int, channel: int) -> None:
    """One tile's share of the band that starts at `row`, in the order of memory. The CPU cannot foresee tiles."""
    _, height, width, channels = images.shape
    start = ((image * height + row) * width + left * TILE) * channels + channel * TILE * TILE
    for vector in range(TILE * TILE):
        prefetch(images, start + vector * WIDTH)


@internal
def _evaluate(
    images: Array, results: Array, pad: tuple[int, int], side: int, first: int, count: int, points: Array, pitch: int
) -> None:
    """Take `count` tiles of pixels or, if their `side` is `TILE`, of gradients, to `points[point, tile * pitch]`."""
    _, height, width, channels = images.shape
    square, plane = patch(), points.shape[1]
    for tile in range(count):
        image, top, left = _corner(first + tile, results)
        top, left = top - pad[0], left - pad[1]
        inside = top >= 0 and top + side <= height and left >= 0 and left + side <= width
        for channel in range(0, channels, WIDTH):
            _prefetch_share(images, image, min(top + side, height), left + pad[1], channel)
            source = at(images, ((image * height + top) * width + left) * channels + channel)
            down, across = width * channels, channels
            if not inside or channel + WIDTH > channels:
                for place in range(side * side):
                    store(square, place * WIDTH, WIDTH, splat(0))
                for y in range(max(0, -top), min(side, height - top)):
                    for x in range(max(0, -left), min(side, width - left)):
                        value = load(source, y * down + x * across, channels - channel)
                        store(square, (y * side + x) * WIDTH, WIDTH, value)
                source, down, across = square, side * WIDTH, WIDTH
            if side == TILE:
                _from_responses(source, down, across, at(points, tile * pitch + channel), SIDE * plane, plane)
            else:
                _from_pixels(source, down, across, at(points, tile * pitch + channel), SIDE * plane, plane)


@internal
def _interpolate(
    points: Array, pitch: int, first: int, count: int, bias: Array, results: Array, accumulate: bool
) -> None:
    _, height, width, filters = results.shape
    square, plane = patch(), points.shape[1]
    for tile in range(count):
        image, top, left = _corner(first + tile, results)
        for column in range(0, filters, WIDTH):
            _prefetch_share(results, image, min(top + TILE, height), left, column)
            _to_responses(at(points, tile * pitch + column), SIDE * plane, plane, square, TILE * WIDTH, WIDTH)
            lanes, target = filters - column, at(results, ((image * height + top) * width + left) * filters + column)
            start = load(bias, column, lanes) if len(bias) else splat(0)
            for y in range(min(TILE, height - top)):
                for x in range(min(TILE, width - left)):
                    place, value = (y * width + x) * filters, start + load(square, (y * TILE + x) * WIDTH, WIDTH)
                    store(target, place, lanes, value + load(target, place, lanes) if accumulate else value)


@compiled
def evaluate_filters(
    weight: Array, filters: Array, taps: Array, share: tuple[int, int], places: Array,
    width: int, step: int, run_step: int,
) -> None:  # fmt: skip
    """Fill some panels of `filters`, which is (points, panels of (channels, WIDTH))."""
    channels, plane = places.size // TAPS, filters.shape[1]
    for panel in range(share[0], share[1]):
        pack_weights(at(weight, panel * WIDTH * step), step, width - panel * WIDTH, places, run_step, at(taps, 0))
        for channel in range(channels):
            target = at(filters, (panel * channels + channel) * WIDTH)
            _from_taps(at(taps, channel * TAPS * WIDTH), KERNEL * WIDTH, WIDTH, target, SIDE * plane, plane)


@compiled
def filter_tiles(
    images: Array, results: Array, inputs: Array, outputs: Array, share: tuple[int, int], pad: tuple[int, int],
    pitches: tuple[int, int], input_rows: Array, output_rows: Array, channels: Array,
    filters: Array, bias: Array, accumulate: bool,
) -> None:  # fmt: skip
    lanes, no_bias = np.int64(WIDTH), bias[:0]
    for first in range(share[0], share[1], len(input_rows)):
        count = min(len(input_rows), share[1] - first)
        _evaluate(images, results, pad, np.int64(SIDE), first, count, inputs, pitches[0])
        rows = input_rows[:count]
        for point in range(POINTS):
            multiply(
                at(inputs, point * inputs.shape[1]), rows, channels,
                at(filters, point * filters.shape[1]), lanes, len(channels) * WIDTH, results.shape[3], no_bias,
                at(outputs, point * outputs.shape[1]), output_rows, lanes, np.bool_(False),
            )  # fmt: skip
        _interpolate(outputs, pitches[1], first, count, bias, results, accumulate)


@compiled
def weigh_tiles(
    images: Array, responses: Array, inputs: Array, outputs: Array, sums: Array, share: tuple[int, int],
    pad: tuple[int, int], pitches: tuple[int, int], input_rows: Array, sum_rows: Array, channels: Array, no_bias: Array,
) -> None:  # fmt: skip
    """Fill `sums`, which is laid out as the filters of `evaluate_filters` are, with their gradient."""
    lanes, no_pad = np.int64(WIDTH), (np.int64(0), np.int64(0))
    for first in range(share[0], share[1], len(input_rows)):
        count = min(len(input_rows), share[1] - first)
        _evaluate(images, responses, pad, np.int64(SIDE), first, count, inputs, pitches[0])
        _evaluate(responses, responses, no_pad, np.int64(TILE), first, count, outputs, pitches[1])
        tiles = input_rows[:count]
        for point in range(POINTS):
            multiply(
                at(inputs, point * inputs.shape[1]), channels, tiles,
                at(outputs, point * outputs.shape[1]), pitches[1], lanes, responses.shape[3], no_bias,
                at(sums, point * sums.shape[1]), sum_rows, len(channels) * WIDTH, first > share[0],
            )  # fmt: skip


@compiled
def interpolate_filters(
    sums: Array, weight: Array, taps: Array, share: tuple[int, int], places: Array, accumulate: bool
) -> None:
    """Add up some panels of the threads' `sums`, into the rows of `weight`."""
    channels, plane = len(places) // TAPS, sums.shape[1] // POINTS
    for panel in range(share[0], share[1]):
        for point in range(POINTS):
            add_to_first(sums, point * plane + panel * channels * WIDTH, channels * WIDTH)
        for channel in range(channels):
            source = at(sums, (panel * channels + channel) * WIDTH)
            _to_taps(source, SIDE * plane, plane, at(taps, channel * TAPS * WIDTH), KERNEL * WIDTH, WIDTH)
        target = at(weight, panel * WIDTH * len(places))
        unpack_weights(at(taps, 0), places, len(weight) - panel * WIDTH, target, accumulate)
