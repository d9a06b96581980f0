"""Compiled twins of the colour functions in `pixels`, for bytes. Each is one pass, and releases the GIL.

Importing this loads Numba, so it is reached through `pixels.for_bytes()`.
"""

from typing import Any

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled_exactly, inlined
from oarlock_engine.data.pixels import lighting
from oarlock_engine.support.imaging import LUMA

_single = np.float32
_RED, _GREEN, _BLUE = LUMA
_ZERO, _ONE, _FULL = np.array([0, 1, 255], np.float32)


def scale_brightness(image: np.ndarray, factor: float) -> np.ndarray:
    return _each_pixel(_scale, image, _single(factor), _ZERO)


def scale_contrast(image: np.ndarray, factor: float) -> np.ndarray:
    grey = image.mean() if image.shape[2] == 1 else LUMA @ _channel_sums(_flat(image)) / (image.size // 3)
    return _each_pixel(_scale, image, _single(factor), _single((1 - factor) * grey))


def scale_saturation(image: np.ndarray, factor: float) -> np.ndarray:
    if image.shape[2] == 1:
        return image
    return _each_pixel(_mix, image, _single(factor), _single(1 - factor), _ZERO, _ZERO, _ZERO)


def add_lighting(image: np.ndarray, amounts: np.ndarray, eigenvalues: Any, eigenvectors: Any) -> np.ndarray:
    return _each_pixel(_mix, image, _ONE, _ZERO, *lighting(amounts, eigenvalues, eigenvectors))


def shift_hls(image: np.ndarray, hue: float, lightness: float, saturation: float) -> np.ndarray:
    return _each_pixel(_shift_hls, image, _single(hue / 30), _single(lightness), _single(saturation / 255))


@compiled_exactly
def normalize(image: np.ndarray, mean: np.ndarray, contrast: Any, light: Any, gains: np.ndarray, out: Any) -> None:
    """`out = ((image - mean) * contrast + light) * gains`, with channels first. The arrays may have any strides."""
    channels, height, width = image.shape
    contrast, light = _single(contrast), _single(light)
    for y in range(height):
        for channel in range(channels):
            values, means, results, gain = image[channel, y], mean[channel, y], out[channel, y], gains[channel]
            for x in range(width):
                results[x] = ((_single(values[x]) - means[x]) * contrast + light) * gain


def _flat(image: np.ndarray) -> np.ndarray:
    """Contiguous and read-only, so that each loop is compiled for one type."""
    flat = image.ravel()
    flat.flags.writeable = False
    return flat


def _each_pixel(loop: Any, image: np.ndarray, *settings: np.float32) -> np.ndarray:
    result = np.empty(image.size, np.uint8)
    loop(_flat(image), result, *settings)
    return result.reshape(image.shape)


@inlined
def _clipped(value: Any, low: Any, high: Any) -> Any:
    value = value if value > low else low
    return value if value < high else high


@inlined
def _byte(value: Any) -> Any:
    return np.uint8(np.int32(np.rint(_clipped(value, _ZERO, _FULL))))


@compiled_exactly
def _channel_sums(image: Any) -> Any:
    red = green = blue = 0
    for pixel in range(len(image) // 3):
        red += image[3 * pixel]
        green += image[3 * pixel + 1]
        blue += image[3 * pixel + 2]
    return red, green, blue


@compiled_exactly
def _scale(image: Any, out: Any, factor: Any, offset: Any) -> None:
    for at in range(len(image)):
        out[at] = _byte(_single(image[at]) * factor + offset)


@inlined
def _colour(image: Any, pixel: Any) -> Any:
    return _single(image[3 * pixel]), _single(image[3 * pixel + 1]), _single(image[3 * pixel + 2])


@compiled_exactly
def _mix(image: Any, out: Any, factor: Any, greyness: Any, more_red: Any, more_green: Any, more_blue: Any) -> None:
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
def _shift_hls(image: Any, out: Any, hue: Any, lightness: Any, saturation: Any) -> None:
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
