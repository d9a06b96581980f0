"""The compiled loops of convolution: a few channels-last images at a time, padded into memory that stays in cache."""

import numpy as np

from oarlock_engine.arrays import Array
from oarlock_engine.kernels.cpu.compiling import compiled
from oarlock_engine.kernels.cpu.lanes import WIDTH, load, multiply_add, splat, store
from oarlock_engine.kernels.cpu.products import multiply, multiply_lanewise, pack_panels

PIXELS_AT_A_TIME = 256
"""The depth of one product of the weight's gradient. Its strip of the image should stay in the first-level cache."""


@compiled
def stage(images: Array, first: int, count: int, places: Array, staged: Array, staged_size: int) -> None:
    """Copy pixel p of each (pixels, channels) image to `places[p]` in its padded copy. The padding is left alone."""
    pixels, channels = images.shape[1:]
    for image in range(count):
        for pixel in range(pixels):
            origin, target = ((first + image) * pixels + pixel) * channels, image * staged_size + places[pixel]
            for channel in range(0, channels, WIDTH):
                # A whole vector is stored even past the pixel's end: the excess is zeros, and the next pixel follows.
                store(staged, target + channel, WIDTH, load(images, origin + channel, channels - channel))


@compiled
def filter_images(
    images: Array,
    results: Array,
    staged: Array,
    places: Array,
    staged_size: int,
    chunk: int,
    sections: Array,
    rows: Array,
    result_rows: Array,
    columns: Array,
    groups: int,
    depthwise: bool,
    packed: Array,
    bias: Array,
    accumulate: bool,
) -> None:
    """Each row of `sections` is a product of its own: its first row, rows per image, columns, and packed weights."""
    channels, width = images.shape[2] // groups, results.shape[2] // groups
    flat, target = images.reshape(images.size), results.reshape(results.size)
    staged[:] = 0
    for first in range(0, len(images), chunk):
        count = min(chunk, len(images) - first)
        if len(staged):
            stage(images, first, count, places, staged, staged_size)
        source, origin = (staged, 0) if len(staged) else (flat, first * staged_size)
        start = first * results.shape[1] * results.shape[2]
        for section in range(len(sections)):
            row, per_image, column, depth, weights = sections[section]
            reads, writes = rows[row : row + count * per_image], result_rows[row : row + count * per_image]
            taps = columns[column : column + depth]
            if depthwise:
                multiply_lanewise(
                    source, origin, reads, taps, packed, weights, groups, bias, target, start, writes, accumulate
                )
                continue
            for group in range(groups):
                group_weights = weights + group * depth * (-(-width // WIDTH) * WIDTH)
                multiply(
                    source, origin + group * channels, reads, taps, packed, group_weights, width,
                    bias, group * width, target, start + group * width, writes, accumulate,
                )  # fmt: skip


@compiled
def pack_weights(
    weight: Array, packed: Array, sections: Array, offsets: Array, groups: int, width: int, step: int
) -> None:
    for section in range(len(sections)):
        _, _, column, depth, start = sections[section]
        for group in range(groups):
            target = start + group * depth * (-(-width // WIDTH) * WIDTH)
            pack_panels(
                weight, group * (len(weight) // groups), offsets[column : column + depth], width, step, packed, target
            )


@compiled
def weigh_images(
    images: Array,
    responses: Array,
    staged: Array,
    packed: Array,
    sums: Array,
    places: Array,
    staged_size: int,
    chunk: int,
    pixels: Array,
    response_rows: Array,
    taps: Array,
    sum_rows: Array,
    groups: int,
    depthwise: bool,
) -> None:
    """Fill `sums`, (taps and channels of a group, responses), with the products of these images and responses."""
    per_image, filters = responses.shape[1:]
    channels, width = images.shape[2] // groups, filters // groups
    flat = responses.reshape(responses.size)
    staged[:] = 0
    sums[:] = 0
    for first in range(0, len(images), chunk):
        count = min(chunk, len(images) - first)
        stage(images, first, count, places, staged, staged_size)
        total = count * per_image
        depth = -(-total // -(-total // PIXELS_AT_A_TIME))
        for pixel in range(0, total, depth):
            block, start = pixels[pixel : min(pixel + depth, total)], (first * per_image + pixel) * filters
            if depthwise:
                _weigh_lanewise(staged, taps, block, flat, start, filters, sums)
                continue
            for group in range(groups):
                pack_panels(flat, start + group * width, response_rows[: len(block)], width, 1, packed, np.int64(0))
                zero = np.int64(0)
                multiply(
                    staged,
                    group * channels,
                    taps,
                    block,
                    packed,
                    zero,
                    width,
                    sums[:0],
                    zero,
                    sums,
                    group * width,
                    sum_rows,
                    len(block) > 0,
                )


@compiled
def _weigh_lanewise(
    staged: Array, taps: Array, pixels: Array, responses: Array, start: int, width: int, sums: Array
) -> None:
    for panel in range(0, width, WIDTH):
        count = width - panel
        for tap in range(len(taps)):
            total = splat(0)
            for pixel in range(len(pixels)):
                value = load(staged, taps[tap] + pixels[pixel] + panel, count)
                total = multiply_add(value, load(responses, start + pixel * width + panel, count), total)
            store(sums, tap * width + panel, count, total + load(sums, tap * width + panel, count))


@compiled
def unpack_weights(sums: Array, weight: Array, offsets: Array, accumulate: bool) -> None:
    """Add up the threads' (k, filters) `sums` into `weight[filter, offsets[k]]`."""
    parts, depth, filters = sums.shape
    for panel in range(0, filters, WIDTH):
        for k in range(depth):
            offset = np.uint64(offsets[k])
            for column in range(panel, min(panel + WIDTH, filters)):
                total = weight[column, offset] if accumulate else np.float32(0)
                for part in range(parts):
                    total += sums[part, k, column]
                weight[column, offset] = total
