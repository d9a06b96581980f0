"""Turning images of (channels, height, width), or batches of them, about their centres."""

from typing import Any

import numpy as np

from oarlock_mx import ndarray as nd
from oarlock_mx.ndarray import NDArray


def imrotate(src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> NDArray:
    """Anticlockwise, by one angle or by one for each image of a batch. What no pixel reaches is zero.

    `zoom_in` enlarges the image until it fills the frame, and `zoom_out` shrinks it until all of it fits.
    """
    if zoom_in and zoom_out:
        raise ValueError("Choose zoom_in or zoom_out, not both.")
    if src.dtype != np.float32:
        raise TypeError(f"Only float32 images can be rotated, not {np.dtype(src.dtype)}. Call ToTensor first.")
    if src.ndim not in (3, 4):
        raise ValueError(f"Expected an image of (channels, height, width) or a batch of them, not {src.shape}.")
    images = src if src.ndim == 4 else src.expand_dims(0)
    count, _, height, width = images.shape
    degrees = rotation_degrees.asnumpy() if isinstance(rotation_degrees, NDArray) else np.asarray(rotation_degrees)
    if degrees.ndim and src.ndim == 3:
        raise TypeError("The angle for a single image must be a number.")
    if degrees.ndim and degrees.shape != (count,):
        raise ValueError(f"{count} images need one angle or {count}, not an array of {degrees.shape}.")
    radians = np.broadcast_to(np.radians(degrees, dtype=np.float64), count)
    cos, sin = np.cos(radians), np.sin(radians)
    growth = np.maximum(abs(cos) + abs(sin) * height / width, abs(cos) + abs(sin) * width / height)
    zoom = growth if zoom_out else 1 / growth if zoom_in else 1
    # The sampler's coordinates run from -1 to 1 along both sides, whatever their lengths.
    aspect = max(height - 1, 1) / max(width - 1, 1)
    maps = zoom * np.stack([cos, -sin * aspect, 0 * cos, sin / aspect, cos, 0 * cos])
    grid = nd.GridGenerator(nd.array(maps.T, src.context), transform_type="affine", target_shape=(height, width))
    return nd.BilinearSampler(images, grid).reshape(src.shape)


def random_rotate(
    src: NDArray, angle_limits: tuple[float, float], zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """`imrotate` by an angle within the limits, drawn for each image."""
    degrees = nd.random.uniform(*angle_limits, shape=len(src) if src.ndim == 4 else 1)
    return imrotate(src, degrees if src.ndim == 4 else degrees.asscalar(), zoom_in, zoom_out)
