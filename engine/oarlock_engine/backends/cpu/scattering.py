"""From responses back to images, by adding each response's window in its place.

`FilterPass` gathers instead: each pixel tries every tap. That wastes most of its products where a kernel is nearly as
long as the image, as in a text CNN, and most of its lanes where the image has few channels.
"""

import functools
import math

import numpy as np

from oarlock_engine.backends.cpu.compiling import PRODUCTS_PER_ELEMENT, compiled, spans, together
from oarlock_engine.backends.cpu.filtering import three, volumes
from oarlock_engine.backends.cpu.lanes import WIDTH, at, whole_lanes
from oarlock_engine.backends.cpu.panels import pack_rows, panel_floats
from oarlock_engine.backends.cpu.products import RIGHT_FLOATS, multiply
from oarlock_engine.backends.cpu.tiles import MOST_PANELS
from oarlock_engine.backends.kernel import Work
from oarlock_engine.ir.arrays import FLOAT32, Array, Shape, Spec
from oarlock_engine.operators.nn.convolution import Filtering

RESPONSES_AT_A_TIME, MOST_COLUMNS = 48, 256
_ADDING_COST = 6 * WIDTH
"""In multiplications: of adding one product to its pixel."""

Triple = tuple[int, int, int]


def pays(filtering: Filtering, responses: Shape, image: Shape) -> bool:
    windows, groups = filtering.windows, filtering.groups
    filters, channels, taps = responses[1] // groups, image[1] // groups, math.prod(windows.kernel)
    lanes = whole_lanes(groups) if filters == channels == 1 else groups * whole_lanes(channels)
    gathering = math.prod(windows.lengths) * taps / math.prod(windows.stride) * filters * lanes
    scattering = math.prod(windows.counts) * groups * whole_lanes(channels * taps) * (filters + _ADDING_COST)
    # Windows overlap, so here a thread needs images of its own.
    elements = int(image[0] * gathering) // PRODUCTS_PER_ELEMENT
    return scattering / len(spans(image[0], elements)) < gathering / len(spans(image[0] * image[2], elements))


@compiled
def _scatter(
    responses: Array, weight: Array, bias: Array, images: Array, packed: Array, products: Array, share: tuple[int, int],
    rows: Array, columns: Array, product_rows: Array, shifts: Array, offsets: Array,
    stride: Triple, pad: Triple, reach: Triple, groups: int, accumulate: bool,
) -> None:  # fmt: skip
    """For each of a filter's weights, `shifts` has its tap's place in the window, and `offsets` its place in memory."""
    _, lines, height, width, channels = images.shape
    _, down, across, along, filters = responses.shape
    flat, lanes, panel, block = images.reshape(-1), np.int64(WIDTH), packed.shape[1], products.shape[1]
    if not accumulate:
        pixels = images[share[0] : share[1]].reshape(-1, channels)
        pixels[:] = 0
        for pixel in range(len(pixels) if len(bias) else 0):
            for channel in range(channels):
                pixels[pixel, channel] = bias[channel]
    depth, count, stop = len(columns), len(offsets), share[1] * down * across * along
    for group in range(groups):
        for start in range(0, count, block):
            taps, places = shifts[start : start + block], offsets[start : start + block]
            pack_rows(at(weight, group * depth * count + start), count, depth, len(places), at(packed, 0), panel)
            for first in range(share[0] * down * across * along, stop, len(rows)):
                some = rows[: stop - first]
                multiply(
                    at(responses, first * filters + group * depth), some, columns, at(packed, 0), lanes, panel,
                    len(places), bias[:0], at(products, 0), product_rows, lanes, False,
                )  # fmt: skip
                for row in range(len(some)):
                    rest, x = divmod(first + row, along)
                    rest, y = divmod(rest, across)
                    image, z = divmod(rest, down)
                    z, y, x = z * stride[0] - pad[0], y * stride[1] - pad[1], x * stride[2] - pad[2]
                    corner = (((image * lines + z) * height + y) * width + x) * channels + group * (channels // groups)
                    if min(z, y, x) >= 0 and z + reach[0] <= lines and y + reach[1] <= height and x + reach[2] <= width:
                        for column in range(len(places)):
                            flat[np.uint64(corner + places[column])] += products[row, column]
                        continue
                    for column in range(len(places)):
                        line, top, left = z + taps[column, 0], y + taps[column, 1], x + taps[column, 2]
                        if 0 <= line < lines and 0 <= top < height and 0 <= left < width:
                            flat[np.uint64(corner + places[column])] += products[row, column]


class ScatterPass:
    def __init__(self, filtering: Filtering, responses: Shape, image: Shape) -> None:
        windows, groups = filtering.windows, filtering.groups
        filters, channels = responses[1] // groups, image[1] // groups
        weights = np.indices((channels, *three(windows.kernel))).reshape(4, -1)
        shifts = np.ascontiguousarray(weights[1:].T * three(windows.dilate))
        _, height, width = three(windows.lengths)
        offsets = ((shifts[:, 0] * height + shifts[:, 1]) * width + shifts[:, 2]) * image[1] + weights[0]
        rows, tile = np.arange(RESPONSES_AT_A_TIME), MOST_PANELS * WIDTH
        block = min(max(1, RIGHT_FLOATS // (filters * tile)) * tile, MOST_COLUMNS, whole_lanes(len(offsets)))
        self._tables = (rows * responses[1], np.arange(filters), rows * block, shifts, offsets)
        self._geometry = (three(windows.stride), three(windows.pad, 0), three(windows.spans), groups)
        products = math.prod(responses) // filters * len(offsets)
        self._shares = spans(image[0], products * (1 + filters // PRODUCTS_PER_ELEMENT))
        self.scratch = [
            Spec((len(self._shares), -(-block // WIDTH), panel_floats(filters)), FLOAT32),
            Spec((len(self._shares), len(rows), block), FLOAT32),
        ]

    def bind(self, source: Array, weight: Array, bias: Array, result: Array, scratch: list[Array], adds: bool) -> Work:
        arrays = volumes(source), weight.reshape(-1), bias, volumes(result)
        return together([
            functools.partial(_scatter, *arrays, *own, share, *self._tables, *self._geometry, adds)
            for share, *own in zip(self._shares, *scratch)
        ])  # fmt: skip
