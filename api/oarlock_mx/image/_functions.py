"""Decoding, resizing and cropping NDArrays of (height, width, channels). The work is done on the host."""

import numbers
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_engine.data import codec, pixels
from oarlock_engine.data.files import PathName
from oarlock_engine.support.errors import refusal
from oarlock_mx._shape_mode import of_current_kind
from oarlock_mx.base import MXNetError
from oarlock_mx.context import cpu
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray

Size = Sequence[int]
"""Width, then height."""
Cropped = tuple[NDArray, tuple[int, int, int, int]]

_BORDERS: dict[int, Any] = {1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}


def on_host(src: Any) -> np.ndarray:
    image = src.asnumpy() if isinstance(src, NDArray) else np.asarray(src)
    if image.ndim != 3 or not image.size:
        raise MXNetError(f"An image has the shape (height, width, channels), not {image.shape}.")
    return image


def beside(src: Any, image: np.ndarray, out: NDArray | None = None) -> NDArray:
    """`image` on the context of `src`, or written to `out`."""
    result = array(image, src.context if isinstance(src, NDArray) else cpu(), image.dtype)
    if out is not None:
        return result.copyto(out)
    return result._as_kind(src._kind) if isinstance(src, NDArray) else of_current_kind(result)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """Bytes in RGB, or in BGR without `to_rgb`. A `flag` of 0 gives one grey channel."""
    if isinstance(buf, NDArray):
        buf = buf.asnumpy().astype(np.uint8)
    if not isinstance(buf, bytes | bytearray | memoryview | np.ndarray):
        raise ValueError(f"imdecode takes the bytes of an image file, not {type(buf).__name__}.")
    return _decoded(bytes(buf), "The buffer", flag, to_rgb, out)


def imread(filename: PathName, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    try:
        encoded = Path(filename).read_bytes()
    except OSError as error:
        raise MXNetError(f"Cannot read {filename}: {error.strerror}.") from error
    return _decoded(encoded, str(filename), flag, to_rgb, out)


def _decoded(encoded: bytes, source: str, flag: int, to_rgb: bool, out: NDArray | None) -> NDArray:
    if flag not in (0, 1):
        raise MXNetError(refusal(f"Decoding with flag={flag!r}"))
    image = codec.decode(encoded, 3 if flag else 1, source)
    return beside(None, image if to_rgb else codec.swap_red_and_blue(image), out)


def imresize(src: NDArray, w: int, h: int, interp: int = 1, out: NDArray | None = None) -> NDArray:
    """`interp` is 0 for nearest, 1 linear, 2 cubic, 3 area, 4 Lanczos, 9 chosen by the sizes, or 10 at random."""
    return beside(src, pixels.resize(on_host(src), int(w), int(h), interp, random), out)


def resize_short(src: NDArray, size: int, interp: int = 2) -> NDArray:
    """Resized so that the shorter side is `size`."""
    return beside(src, pixels.resize_short(on_host(src), size, interp, random))


def copyMakeBorder(
    src: NDArray,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Sequence[float] = (),
    out: NDArray | None = None,
) -> NDArray:
    """`type` is OpenCV's: 0 fills with `values` by channel, 1 repeats the edge, 2 and 4 mirror, and 3 wraps."""
    image, widths = on_host(src), ((top, bot), (left, right), (0, 0))
    if type in _BORDERS:
        return beside(src, np.pad(image, widths, _BORDERS[type]), out)
    if type != 0:
        raise MXNetError(refusal(f"The border type {type!r}"))
    height, width, channels = image.shape
    padded = np.pad(image, widths)
    fill = [*values, *[0] * channels][:channels] if len(values) else [value]
    padded[:] = pixels.saturated(np.array(fill, np.float64), image.dtype)
    padded[top : top + height, left : left + width] = image
    return beside(src, padded, out)


def scale_down(src_size: Size, size: Size) -> tuple[int, int]:
    """`size`, shrunk in proportion if it does not fit in `src_size`."""
    (room_x, room_y), (width, height) = src_size, size
    if width <= room_x and height <= room_y:
        return int(width), int(height)
    if width * room_y > height * room_x:
        return int(room_x), max(1, int(height * room_x / width))
    return max(1, int(width * room_y / height)), int(room_y)


def fixed_crop(src: NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2) -> NDArray:
    return _cropped(src, on_host(src), pixels.Box(x0, y0, w, h), (w, h) if size is None else size, interp)[0]


def center_crop(src: NDArray, size: Size, interp: int = 2) -> Cropped:
    """The crop and its (x, y, width, height). From an image that is too small, a smaller crop is enlarged."""
    image = on_host(src)
    return _cropped(src, image, pixels.placed_box(image, *scale_down(image.shape[1::-1], size), None), size, interp)


def random_crop(src: NDArray, size: Size, interp: int = 2) -> Cropped:
    image = on_host(src)
    return _cropped(src, image, pixels.placed_box(image, *scale_down(image.shape[1::-1], size), random), size, interp)


def random_size_crop(
    src: NDArray, size: Size, area: Any = None, ratio: Any = None, interp: int = 2, min_area: float | None = None
) -> Cropped:
    """A crop with a share `area` of the image (a range, or its low end) and a shape in `ratio`, resized to `size`."""
    area = area if min_area is None else min_area
    if area is None or ratio is None:
        raise TypeError("random_size_crop needs area and ratio.")
    image = on_host(src)
    box = pixels.random_sized_box(image, (float(area), 1) if isinstance(area, numbers.Real) else area, ratio, random)
    return center_crop(src, size, interp) if box is None else _cropped(src, image, box, size, interp)


def _cropped(src: NDArray, image: np.ndarray, box: pixels.Box, size: Size, interp: int) -> Cropped:
    return beside(src, pixels.resize(pixels.crop(image, box), size[0], size[1], interp, random)), box


def color_normalize(src: NDArray, mean: Any, std: Any = None) -> NDArray:
    """(`src` - `mean`) / `std`, either of which may be None. Integers become float32."""
    if not isinstance(src, NDArray):
        src = array(src, cpu())
    result: Any = src.astype(np.float32) if np.dtype(src.dtype).kind in "iu" else src
    if mean is not None:
        result = result - array(mean, src.context, result.dtype)
    return result if std is None else result / array(std, src.context, result.dtype)
