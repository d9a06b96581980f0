"""Compiled loops over images of bytes. Each is one pass, and releases the GIL.

The changes of colour are twins of those in `pixels`. They take an image, or a batch with settings for each image.
Importing this loads Numba, so it is reached through `pixels.for_bytes()`.
"""

import math
from typing import Any

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled_exactly, inlined
from oarlock_engine.backends.cpu.lanes import at
from oarlock_engine.support.imaging import LUMA

_single = np.float32
_RED, _GREEN, _BLUE = LUMA
_ZERO, _ONE, _FULL = np.array([0, 1, 255], np.float32)


def scale_brightness(images: np.ndarray, factor: Any) -> np.ndarray:
    return _each_pixel(_scale, images, factor, 0)


def scale_contrast(images: np.ndarray, factor: Any) -> np.ndarray:
    rows = _rows(images)
    if images.shape[-1] == 1:
        grey = rows.mean(axis=1)
    else:
        _sum_channels(rows, sums := np.empty((len(rows), 3), np.int64))
        grey = (sums * LUMA).sum(axis=1) / (rows.shape[1] // 3)
    return _each_pixel(_scale, images, factor, (1 - factor) * grey)


def scale_saturation(images: np.ndarray, factor: Any) -> np.ndarray:
    return images if images.shape[-1] == 1 else _each_pixel(_mix, images, factor, 1 - factor, 0, 0, 0)


def add_lighting(images: np.ndarray, amounts: np.ndarray, eigenvalues: Any, eigenvectors: Any) -> np.ndarray:
    # Not a matrix product, whose rounding would depend on how many images there are.
    shifts = ((amounts * eigenvalues)[..., None, :] * eigenvectors).sum(axis=-1)
    return _each_pixel(_mix, images, 1, 0, *shifts.T)


def shift_hls(images: np.ndarray, hue: Any, lightness: Any, saturation: Any) -> np.ndarray:
    return _each_pixel(_shift_hls, images, hue / 30, lightness, saturation / 255)


def cut(images: list[Any], windows: np.ndarray, fill: int, out: np.ndarray) -> None:
    """Fill the contiguous batch `out` with a window of each contiguous image, and with `fill` beyond its edges.

    A row of `windows` has the image's height and width, the window's top and left, and whether it is mirrored.
    """
    joined = images[0] if len(images) == 1 else b"".join(images)
    _cut(_read_only(np.frombuffer(joined, np.uint8)), windows, fill, out)


def normalize(images: np.ndarray, mean: np.ndarray, lighting: np.ndarray, gains: np.ndarray, out: np.ndarray) -> None:
    """`out = ((images - mean) * contrast + light) * gains`, with a contrast and a light in each row of `lighting`.

    `images` have their channels last. `mean` and the contiguous `out` have them first.
    """
    _normalize(_rows(images), _read_only(mean.reshape(len(mean), -1)), lighting, gains, out)


def _read_only(array: np.ndarray) -> np.ndarray:
    """And contiguous, so that each loop is compiled for one type."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def _rows(images: np.ndarray) -> np.ndarray:
    return _read_only(images.reshape(-1, math.prod(images.shape[-3:])))


def _each_pixel(loop: Any, images: np.ndarray, *settings: Any) -> np.ndarray:
    rows = _rows(images)
    result, table = np.empty(rows.shape, np.uint8), np.empty((len(rows), len(settings)), np.float32)
    for column, setting in enumerate(settings):
        table[:, column] = setting
    loop(rows, result, table)
    return result.reshape(images.shape)


@compiled_exactly
def _cut(joined: Any, windows: Any, fill: Any, out: Any) -> None:
    count, height, width, channels = out.shape
    start = 0
    for image in range(count):
        rows, columns, top, left, mirrored = windows[image]
        first, stop = max(0, -left), min(width, columns - left)
        if first > 0 or stop < width or top < 0 or top + height > rows:
            target = at(out, image * height * width * channels)
            for place in range(height * width * channels):
                target[place] = fill
        length = (stop - first) * channels
        for y in range(max(0, -top), min(height, rows - top)):
            source = at(joined, start + ((top + y) * columns + left + first) * channels)
            target = at(out, ((image * height + y) * width + (width - stop if mirrored else first)) * channels)
            if not mirrored:
                for place in range(length):
                    target[place] = source[place]
            elif channels == 3:
                for place in range(0, length, 3):
                    for channel in range(3):
                        target[length - 3 - place + channel] = source[place + channel]
            else:
                for channel in range(channels):
                    for pixel in range(stop - first):
                        target[length - (pixel + 1) * channels + channel] = source[pixel * channels + channel]
        start += rows * columns * channels


@compiled_exactly
def _normalize(images: Any, mean: Any, lighting: Any, gains: Any, out: Any) -> None:
    channels, count = mean.shape
    means = at(mean, 0)
    for image in range(len(images)):
        source, target = at(images, image * channels * count), at(out, image * channels * count)
        contrast, light = lighting[image, 0], lighting[image, 1]
        # LLVM vectorises interleaved channels only if it sees all of them read.
        if channels == 3:
            known = gains[0], gains[1], gains[2]
            for pixel in range(count):
                colour = _colour(source, pixel)
                for channel in range(3):
                    place = channel * count + pixel
                    target[place] = ((colour[channel] - means[place]) * contrast + light) * known[channel]
            continue
        for channel in range(channels):
            gain = gains[channel]
            for pixel in range(count):
                place = channel * count + pixel
                target[place] = ((_single(source[pixel * channels + channel]) - means[place]) * contrast + light) * gain


@inlined
def _clipped(value: Any, low: Any, high: Any) -> Any:
    value = value if value > low else low
    return value if value < high else high


@inlined
def _byte(value: Any) -> Any:
    return np.uint8(np.int32(np.rint(_clipped(value, _ZERO, _FULL))))


@compiled_exactly
def _sum_channels(images: Any, sums: Any) -> None:
    for number in range(len(images)):
        image, red, green, blue = images[number], 0, 0, 0
        for pixel in range(len(image) // 3):
            red += image[3 * pixel]
            green += image[3 * pixel + 1]
            blue += image[3 * pixel + 2]
        sums[number, 0], sums[number, 1], sums[number, 2] = red, green, blue


@compiled_exactly
def _scale(images: Any, results: Any, settings: Any) -> None:
    for number in range(len(images)):
        image, out, (factor, offset) = images[number], results[number], settings[number]
        for place in range(len(image)):
            out[place] = _byte(_single(image[place]) * factor + offset)


@inlined
def _colour(image: Any, pixel: Any) -> Any:
    return _single(image[3 * pixel]), _single(image[3 * pixel + 1]), _single(image[3 * pixel + 2])


@compiled_exactly
def _mix(images: Any, results: Any, settings: Any) -> None:
    for number in range(len(images)):
        image, out = images[number], results[number]
        factor, greyness, more_red, more_green, more_blue = settings[number]
        for pixel in range(len(image) // 3):
            red, green, blue = _colour(image, pixel)
            grey = greyness * (red * _RED + green * _GREEN + blue * _BLUE)
            out[3 * pixel] = _byte(red * factor + grey + more_red)
            out[3 * pixel + 1] = _byte(green * factor + grey + more_green)
            out[3 * pixel + 2] = _byte(blue * factor + grey + more_blue)


@inlined
def _share_of_hue(sixths: Any, centre: int) -> Any:
    """From 1 at the hue `centre` to -1 opposite it."""
    distance = _single(3) - abs(abs(sixths - _single(centre)) - _single(3))
    return _clipped(_single(3) - _single(2) * distance, -_ONE, _ONE)


@compiled_exactly
def _shift_hls(images: Any, results: Any, settings: Any) -> None:
    for number in range(len(images)):
        image, out, (hue, lightness, saturation) = images[number], results[number], settings[number]
        for pixel in range(len(image) // 3):
            red, green, blue = _colour(image, pixel)
            high, low = max(red, green, blue), min(red, green, blue)
            lean = green - blue if high == red else blue - red if high == green else red - green
            centre = _ZERO if high == red else _single(2) if high == green else _single(4)
            sixths = lean / max(high - low, _ONE) + centre
            sixths = _clipped((sixths + _single(6) if sixths < _ZERO else sixths) + hue, _ZERO, _single(6))
            light = _clipped((high + low) * _single(0.5) + lightness, _ZERO, _FULL)
            vivid = _clipped((high - low) / max(_FULL - abs(high + low - _FULL), _ONE) + saturation, _ZERO, _ONE)
            reach = vivid * min(light, _FULL - light)
            out[3 * pixel] = _byte(light + reach * _share_of_hue(sixths, 0))
            out[3 * pixel + 1] = _byte(light + reach * _share_of_hue(sixths, 2))
            out[3 * pixel + 2] = _byte(light + reach * _share_of_hue(sixths, 4))
