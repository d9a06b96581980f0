"""The compiled loops of direct convolution: a block of channels-last images at a time, padded into the cache."""

from typing import NamedTuple

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled, internal
from oarlock_engine.backends.cpu.lanes import WIDTH, at, load, prefetch, splat, store
from oarlock_engine.backends.cpu.panels import FLOATS_AHEAD, add_to_first, pack_rows, pack_weights, unpack_weights
from oarlock_engine.backends.cpu.products import MOST_PARTS, even_part, multiply, multiply_lanewise
from oarlock_engine.ir.arrays import Array

PIXELS_AT_A_TIME = 256
"""The depth of one product of the weight's gradient. Its strip of the image should stay in the first-level cache."""


class Blocks(NamedTuple):
    """How images of three axes are cut up. A block is several whole images, or a band of lines of the first axis."""

    images: int
    bands: int
    """In each image."""
    lines: int
    """Of windows, in a band."""
    advance: int
    """How many of the source's lines one band starts after the last."""
    before: tuple[int, int, int]
    padded: tuple[int, int, int]
    pitch: int


@internal
def _stage(images: Array, first: int, count: int, band: int, blocks: Blocks, staged: Array) -> None:
    """Copy a block into its padding. Only that of the first axis moves, so the rest is left alone."""
    _, lines, height, width, channels = images.shape
    before, padded, pitch = blocks.before, blocks.padded, blocks.pitch
    pieces, length = (1, width * channels) if pitch == channels else (width, channels)
    for image in range(count):
        for z in range(padded[0]):
            line = band * blocks.advance + z - before[0]
            inside = 0 <= line < lines
            for y in range(height if inside or blocks.bands > 1 else 0):
                origin = (((first + image) * lines + line) * height + y) * width * channels
                target = (((image * padded[0] + z) * padded[1] + y + before[1]) * padded[2] + before[2]) * pitch
                for piece in range(pieces):
                    for place in range(0, length, WIDTH):
                        prefetch(images, origin + piece * channels + place + FLOATS_AHEAD)
                        value = load(images, origin + piece * channels + place, length - place) if inside else splat(0)
                        store(staged, target + piece * pitch + place, length - place, value)


@compiled
def filter_images(
    images: Array, results: Array, staged: Array, share: tuple[int, int], blocks: Blocks,
    sections: Array, rows: Array, result_rows: Array, result_advance: int, columns: Array,
    groups: int, depthwise: bool, packed: Array, bias: Array, accumulate: bool,
) -> None:  # fmt: skip
    """Each row of `sections` is a product of its own: its first row, lines, rows in a line, first column and depth."""
    channels, width, lanes = images.shape[4] // groups, results.shape[4] // groups, np.int64(WIDTH)
    panel, image_floats = packed.shape[1], results.size // len(results)
    staged[:] = 0
    for block in range(share[0], share[1]):
        first, band = block // blocks.bands * blocks.images, block % blocks.bands
        count = min(blocks.images, len(images) - first)
        _stage(images, first, count, band, blocks, staged)
        target = at(results, first * image_floats + band * result_advance)
        for section in range(len(sections)):
            row, lines, per_line, column, depth = sections[section]
            if depth == 0 and accumulate:
                continue
            stop = row + count * max(0, min(blocks.lines, lines - band * blocks.lines)) * per_line
            reads, writes, taps = rows[row:stop], result_rows[row:stop], columns[column : column + depth]
            if depthwise:
                right = at(packed, column * WIDTH)
                multiply_lanewise(
                    at(staged, 0), reads, taps, right, lanes, panel, groups, bias, target, writes, lanes, accumulate
                )
                continue
            for group in range(groups):
                right = at(packed, group * (packed.size // groups) + column * WIDTH)
                multiply(
                    at(staged, group * channels), reads, taps, right, lanes, panel, width, bias[group * width :],
                    at(target, group * width), writes, lanes, accumulate,
                )  # fmt: skip


@compiled
def pack_filters(
    weight: Array, packed: Array, share: tuple[int, int], places: Array,
    groups: int, width: int, step: int, run_step: int,
) -> None:  # fmt: skip
    """Some of the panels of `packed`, in which each group has its own."""
    panels = len(packed) // groups
    for panel in range(share[0], share[1]):
        group, column = panel // panels, panel % panels * WIDTH
        source = at(weight, group * (weight.size // groups) + column * step)
        pack_weights(source, step, width - column, places, run_step, at(packed, panel * packed.shape[1]))


@compiled
def weigh_images(
    images: Array, responses: Array, staged: Array, packed: Array, sums: Array, share: tuple[int, int], blocks: Blocks,
    pixels: Array, taps: Array, sum_rows: Array, groups: int, depthwise: bool,
) -> None:  # fmt: skip
    """Fill `sums`, panels of (taps and channels of a group, filters), with the products of images and responses."""
    _, lines, height, line_width, filters = responses.shape
    channels, width, per_line = images.shape[4] // groups, filters // groups, height * line_width
    right, panel, sum_panel, lanes = at(packed, 0), packed.shape[1], sums.shape[1], np.int64(WIDTH)
    no_bias, flat_sums, carried, parts = staged[:0], sums.reshape(-1), np.zeros(0), 0
    staged[:] = 0
    for block in range(share[0], share[1]):
        first, band = block // blocks.bands * blocks.images, block % blocks.bands
        count = min(blocks.images, len(images) - first)
        _stage(images, first, count, band, blocks, staged)
        total = count * min(blocks.lines, lines - band * blocks.lines) * per_line
        depth = even_part(total, PIXELS_AT_A_TIME)
        for pixel in range(0, total, depth):
            if parts == MOST_PARTS:
                carried, parts = np.zeros(sums.size) if len(carried) == 0 else carried, 0
                for place in range(len(carried)):
                    carried[place] += flat_sums[place]
            part, adds = pixels[pixel : min(pixel + depth, total)], parts > 0
            parts += 1
            start = ((first * lines + band * blocks.lines) * per_line + pixel) * filters
            if depthwise:
                pack_rows(at(responses, start), filters, len(part), filters, right, panel)
                multiply_lanewise(
                    at(staged, 0), taps, part, right, lanes, panel, filters, no_bias,
                    at(sums, 0), sum_rows, sum_panel, adds,
                )  # fmt: skip
                continue
            for group in range(groups):
                pack_rows(at(responses, start + group * width), filters, len(part), width, right, panel)
                multiply(
                    at(staged, group * channels), taps, part, right, lanes, panel, width, no_bias,
                    at(sums, group * (sums.size // groups)), sum_rows, sum_panel, adds,
                )  # fmt: skip
    for place in range(len(carried)):
        flat_sums[place] += carried[place]


@compiled
def unpack_filters(
    sums: Array, weight: Array, share: tuple[int, int], places: Array, groups: int, panel_size: int, accumulate: bool
) -> None:
    """Add up some panels of the threads' `sums`, into the rows of `weight`."""
    width = len(weight) // groups
    panels = -(-width // WIDTH)
    for panel in range(share[0], share[1]):
        group, column = panel // panels, panel % panels * WIDTH
        add_to_first(sums, panel * panel_size, len(places) * WIDTH)
        target = at(weight, (group * width + column) * len(places))
        unpack_weights(at(sums, panel * panel_size), places, width - column, target, accumulate)
