"""Geometry and colour, on host arrays of (height, width, channels). The caller supplies the random numbers."""

import functools
import math
from typing import Any, NamedTuple, Protocol

import numpy as np

NEAREST, LINEAR, CUBIC, AREA, LANCZOS, BY_SIZE, AT_RANDOM = 0, 1, 2, 3, 4, 9, 10
INTERPOLATIONS = (NEAREST, LINEAR, CUBIC, AREA, LANCZOS, BY_SIZE, AT_RANDOM)

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# The principal components of ImageNet's colours, one in each column, and their standard deviations.
IMAGENET_EIGENVALUES = np.array([55.46, 4.794, 1.148])
IMAGENET_EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.814], [-0.5836, -0.6948, 0.4203]])
_YIQ_OF_RGB = np.array([LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_CROP_ATTEMPTS = 10


class Chance(Protocol):
    """A NumPy generator, or the module `random`."""

    def random(self) -> Any: ...

    def uniform(self, low: float, high: float, /) -> Any: ...


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class FilterTaps(NamedTuple):
    """For each tap of a filter: the row that each new row reads, and its weight."""

    sources: np.ndarray
    weights: np.ndarray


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


def resize(image: np.ndarray, width: int, height: int, interpolation: int, chance: Chance) -> np.ndarray:
    """As OpenCV does it. Pillow's filters blur when they shrink, which changes what a trained model sees."""
    old_height, old_width, channels = image.shape
    if interpolation not in INTERPOLATIONS:
        raise ValueError(f"There is no interpolation {interpolation!r}; use one of {INTERPOLATIONS}.")
    if min(width, height, old_width, old_height) < 1:
        raise ValueError(f"An image of {old_width}x{old_height} cannot be resized to {width}x{height}.")
    if (width, height) == (old_width, old_height):
        return image
    if interpolation == AT_RANDOM:
        interpolation = whole_number(chance, NEAREST, LANCZOS)
    elif interpolation == BY_SIZE:
        grows, shrinks = width > old_width and height > old_height, width < old_width and height < old_height
        interpolation = CUBIC if grows else AREA if shrinks else LINEAR
    if image.dtype == np.uint8:
        taps = _taps(old_height, height, interpolation), _taps(old_width, width, interpolation)
        return for_bytes().resampled(image, *taps)
    rows = _resampled(image, height, interpolation)
    # Whole rows are far quicker to gather than single pixels.
    columns = _resampled(_transposed(rows), width, interpolation)
    return _transposed(saturated(columns, image.dtype)).reshape(height, width, channels)


def _transposed(image: np.ndarray) -> np.ndarray:
    whole_pixels = np.ascontiguousarray(image).view(f"V{image.shape[2] * image.itemsize}")
    return np.ascontiguousarray(whole_pixels.swapaxes(0, 1)).view(image.dtype)


def _resampled(image: np.ndarray, length: int, interpolation: int) -> np.ndarray:
    taps = _taps(len(image), length, interpolation)
    if len(taps.sources) == 1:
        return image[taps.sources[0]]
    terms = (image[sources] * weights[:, None, None] for sources, weights in zip(*taps))
    return functools.reduce(np.ndarray.__iadd__, terms)


@functools.lru_cache(maxsize=512)
def _taps(old: int, new: int, interpolation: int) -> FilterTaps:
    if interpolation == NEAREST or old == new:
        return FilterTaps((np.arange(new)[None] * (1 / (new / old))).astype(np.intp), np.ones((1, new), np.float32))
    step = old / new
    if interpolation == AREA:
        starts = np.arange(new) * step
        sources = np.floor(starts) + np.arange(math.ceil(step) + 1)[:, None]
        weights = np.maximum(np.minimum(sources + 1, starts + step) - np.maximum(sources, starts), 0)
    else:
        reach = {LINEAR: 1, CUBIC: 2, LANCZOS: 4}[interpolation]
        centres = (np.arange(new) + 0.5) * step - 0.5
        sources = np.floor(centres) + np.arange(1 - reach, reach + 1)[:, None]
        gap = np.abs(sources - centres)
        if interpolation == CUBIC:
            weights = np.where(gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2)
        else:
            weights = 1 - gap if interpolation == LINEAR else np.sinc(gap) * np.sinc(gap / reach)
    weights = (weights / weights.sum(axis=0)).astype(np.float32)
    return FilterTaps(sources.clip(0, old - 1).astype(np.intp), weights)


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
    from PIL import Image

    inverse = np.linalg.inv(matrix)
    # OpenCV counts from the centre of the first pixel, and Pillow from its corner.
    shift = np.array([image.shape[1] + 1, image.shape[0] + 1]) / 2 - inverse @ [(width + 1) / 2, (height + 1) / 2]
    coefficients = np.column_stack([inverse, shift]).ravel().tolist()
    filters = {NEAREST: Image.Resampling.NEAREST, CUBIC: Image.Resampling.BICUBIC, LANCZOS: Image.Resampling.BICUBIC}
    channels = image.shape[2]
    # As CMYK, four channels are treated alike; as RGBA, the colours would be weighed by alpha.
    source = Image.frombytes({1: "L", 3: "RGB", 4: "CMYK"}[channels], image.shape[1::-1], image.tobytes())
    resample = filters.get(interpolation, Image.Resampling.BILINEAR)
    warped = source.transform(
        (width, height), Image.Transform.AFFINE, coefficients, resample, fillcolor=(fill,) * channels
    )
    return np.atleast_3d(np.asarray(warped))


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


def lighting(amounts: np.ndarray, eigenvalues: Any, eigenvectors: Any) -> np.ndarray:
    return (np.asarray(eigenvectors) @ (amounts * eigenvalues)).astype(np.float32)


def add_lighting(image: np.ndarray, amounts: np.ndarray, eigenvalues: Any, eigenvectors: Any) -> np.ndarray:
    return image + lighting(amounts, eigenvalues, eigenvectors)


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
