"""Geometry and colour, on host arrays of (height, width, channels). The caller supplies the random numbers."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from oarlock_engine.support.errors import EngineError
from oarlock_engine.support.imaging import LUMA, opencv

NEAREST, LINEAR, CUBIC, AREA, LANCZOS, BY_SIZE, AT_RANDOM = 0, 1, 2, 3, 4, 9, 10
INTERPOLATIONS = (NEAREST, LINEAR, CUBIC, AREA, LANCZOS, BY_SIZE, AT_RANDOM)

_YIQ_OF_RGB = np.array([LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_CROP_ATTEMPTS = 10
_MOST_CHANNELS = 4
"""What every one of OpenCV's filters takes at a time."""


class Chance(Protocol):
    """A NumPy generator, or the module `random`."""

    def random(self) -> Any: ...

    def uniform(self, low: float, high: float, /) -> Any: ...


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


@functools.cache
def for_bytes() -> Any:
    """The module `byte_pixels`, which is loaded at its first use."""
    from oarlock_engine.data import byte_pixels

    return byte_pixels


def whole_number(chance: Chance, low: int, high: int) -> int:
    """Both ends are included."""
    return min(high, low + int(chance.random() * (high - low + 1)))


def saturated(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`values` in `dtype`; for integers, rounded and held within its range."""
    if dtype.kind in "iu" and values.dtype != dtype:
        values = np.rint(values if values.dtype.kind == "f" else values.astype(np.float64))
        np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max, out=values)
    return values.astype(dtype, copy=False)


class InterpolationError(EngineError, ValueError):
    """MXNet raises now one of these and now the other."""


def _check_interpolation(interpolation: int) -> None:
    if interpolation not in INTERPOLATIONS:
        raise InterpolationError(f"There is no interpolation {interpolation!r}; use one of {INTERPOLATIONS}.")


def chosen_filter(interpolation: int, sizes: Sequence[int], chance: Chance) -> int:
    """One of OpenCV's. `sizes` are the old height and width and the new, or none if they are not known."""
    _check_interpolation(interpolation)
    if interpolation == AT_RANDOM:
        return whole_number(chance, NEAREST, LANCZOS)
    if interpolation != BY_SIZE:
        return interpolation
    changes = [new - old for old, new in zip(sizes[:2], sizes[2:])]
    return CUBIC if all(change > 0 for change in changes) else AREA if max(changes) < 0 else LINEAR


def resize(image: np.ndarray, width: int, height: int, interpolation: int, chance: Chance) -> np.ndarray:
    """By OpenCV, as under MXNet. Pillow's filters blur when they shrink, which changes what a trained model sees."""
    old_height, old_width, channels = image.shape
    _check_interpolation(interpolation)
    if min(width, height, old_width, old_height) < 1:
        raise ValueError(f"An image of {old_width}x{old_height} cannot be resized to {width}x{height}.")
    if (width, height) == (old_width, old_height):
        return image
    interpolation = chosen_filter(interpolation, (old_height, old_width, height, width), chance)
    if channels > _MOST_CHANNELS:
        groups = (image[..., first : first + _MOST_CHANNELS] for first in range(0, channels, _MOST_CHANNELS))
        return np.concatenate([resize(group, width, height, interpolation, chance) for group in groups], axis=2)
    source = image if image.dtype in (np.uint8, np.float32) else image.astype(np.float64)
    resized = opencv().resize(source, (width, height), interpolation=interpolation)
    return saturated(resized, image.dtype).reshape(height, width, channels)


def flipped(image: np.ndarray) -> np.ndarray:
    return opencv().flip(image, 1).reshape(image.shape)


def resize_short(image: np.ndarray, size: int, interpolation: int, chance: Chance) -> np.ndarray:
    height, width = image.shape[:2]
    short = min(height, width)
    return resize(image, width * size // short, height * size // short, interpolation, chance)


def crop(image: np.ndarray, box: Box) -> np.ndarray:
    height, width = image.shape[:2]
    if not (0 <= box.x < box.x + box.width <= width and 0 <= box.y < box.y + box.height <= height):
        raise ValueError(f"{box} does not lie inside an image of {width}x{height}.")
    return image[box.y : box.y + box.height, box.x : box.x + box.width]


def surround(image: np.ndarray, canvas: Box, fill: Any) -> np.ndarray:
    """The opposite of `crop`: `canvas` holds the image, so its corner is at or before (0, 0)."""
    height, width, channels = image.shape
    result = np.full((canvas.height, canvas.width, channels), fill, image.dtype)
    result[-canvas.y : height - canvas.y, -canvas.x : width - canvas.x] = image
    return result


def placed_box(image: np.ndarray, width: int, height: int, chance: Chance | None) -> Box:
    """Anywhere in the image, or without `chance` in its centre."""
    spare_x, spare_y = image.shape[1] - width, image.shape[0] - height
    if chance is None:
        return Box(spare_x // 2, spare_y // 2, width, height)
    return Box(whole_number(chance, 0, spare_x), whole_number(chance, 0, spare_y), width, height)


def random_sized_box(
    image: np.ndarray, area: tuple[float, float], ratio: tuple[float, float], chance: Chance
) -> Box | None:
    """A box with a share of the image's area and a ratio of width to height in these ranges, if one is found."""
    for _ in range(_CROP_ATTEMPTS):
        pixels = chance.uniform(*area) * image.shape[0] * image.shape[1]
        shape = math.exp(chance.uniform(math.log(ratio[0]), math.log(ratio[1])))
        width, height = round(math.sqrt(pixels * shape)), round(math.sqrt(pixels / shape))
        if 0 < width <= image.shape[1] and 0 < height <= image.shape[0]:
            return placed_box(image, width, height, chance)
    return None


def warp(image: np.ndarray, matrix: np.ndarray, width: int, height: int, interpolation: int, fill: int) -> np.ndarray:
    """Bytes under the 2x2 `matrix`, which acts on (x, y) about the centre."""
    shift = (np.array([width, height]) - matrix @ image.shape[1::-1]) / 2
    flags = interpolation if interpolation <= LANCZOS else LINEAR
    warped = opencv().warpAffine(
        image, np.column_stack([matrix, shift]), (width, height), flags=flags, borderValue=(fill,) * _MOST_CHANNELS
    )
    return np.atleast_3d(warped)


def _grey(image: np.ndarray) -> np.ndarray:
    return image if image.shape[2] == 1 else (image @ LUMA)[..., None]


def scale_brightness(image: np.ndarray, factor: float) -> np.ndarray:
    return image * np.float32(factor)


def scale_contrast(image: np.ndarray, factor: float) -> np.ndarray:
    return image * np.float32(factor) + np.float32((1 - factor) * _grey(image).mean())


def scale_saturation(image: np.ndarray, factor: float) -> np.ndarray:
    return image * np.float32(factor) + np.float32(1 - factor) * _grey(image)


def turn_hue(image: np.ndarray, radians: float) -> np.ndarray:
    """A rotation about the grey axis of YIQ."""
    cos, sin = math.cos(radians), math.sin(radians)
    turn = np.linalg.solve(_YIQ_OF_RGB, np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _YIQ_OF_RGB)
    return image @ turn.T.astype(np.float32)


def add_lighting(image: np.ndarray, amounts: np.ndarray, eigenvalues: Any, eigenvectors: Any) -> np.ndarray:
    return image + (np.asarray(eigenvectors) @ (amounts * eigenvalues)).astype(np.float32)


def shift_hls(
    image: np.ndarray, hue: float, lightness: float, saturation: float, *, hue_wraps: bool = False
) -> np.ndarray:
    """In OpenCV's units for bytes: a hue from 0 to 180, and the others from 0 to 255."""
    red, green, blue = np.moveaxis(image, 2, 0).astype(np.float32, order="C") / 255
    high, low = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    spread = np.maximum(high - low, 1e-12)
    sixths = np.where(
        high == red,
        (green - blue) / spread,
        np.where(high == green, (blue - red) / spread + 2, (red - green) / spread + 4),
    )
    sixths = np.where(sixths < 0, sixths + 6, sixths) + hue / 30
    sixths = sixths % 6 if hue_wraps else np.clip(sixths, 0, 6)
    light = np.clip((high + low) / 2 + lightness / 255, 0, 1)
    vivid = np.clip((high - low) / np.maximum(1 - np.abs(high + low - 1), 1e-6) + saturation / 255, 0, 1)
    reach = vivid * np.minimum(light, 1 - light) * 255
    distances = (3 - np.abs(np.abs(sixths - centre) - 3) for centre in (0, 2, 4))
    return np.stack([light * 255 + reach * np.clip(3 - 2 * distance, -1, 1) for distance in distances], axis=2)
