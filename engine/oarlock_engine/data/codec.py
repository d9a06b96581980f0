"""Between image files and arrays of (height, width, channels). Pillow is loaded at the first use."""

import io
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from oarlock_engine.data import deep_colour, grey, jpeg, png
from oarlock_engine.data.pixels import saturated
from oarlock_engine.formats.pointers import refuse_lfs_pointer
from oarlock_engine.support.errors import FormatError

# Not all that Pillow knows: for some formats it starts other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_ORIENTATION = 0x0112
# For each orientation, what takes an upright image back to how it is stored.
_TURNS_BACK: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}

# MXNet's scripts log at DEBUG, where Pillow writes lines for every image.
if logging.getLogger("PIL").level == logging.NOTSET:
    logging.getLogger("PIL").setLevel(logging.INFO)


def decode(data: bytes, channels: int | None, source: str = "The image") -> np.ndarray:
    """Grey, RGB or RGBA bytes. With `channels` of None, the channels and the depth are those of the file.

    An EXIF orientation is not applied: sizes and boxes in a dataset's labels refer to the pixels as they are stored.
    """
    return next(decode_each([data], channels, lambda position: source))


def decode_each(files: Iterable[Any], channels: int | None, source: Callable[[int], str]) -> Iterator[np.ndarray]:
    """`decode` for each of `files`. `source` gives what an error calls the one at a position."""
    decode_jpeg = jpeg.Decoder(channels).decode
    for position, data in enumerate(files):
        if (image := decode_jpeg(data)) is None and (image := png.decode(data, channels)) is None:
            image = _through_pillow(bytes(data), channels, source(position))
        yield image


def _through_pillow(data: bytes, channels: int | None, source: str) -> np.ndarray:
    from PIL import Image

    refuse_lfs_pointer(data, source)
    try:
        image = _opened(data)
        # Pillow turns a TIFF upright as it loads it.
        turn = _TURNS_BACK.get(image.getexif().get(_ORIENTATION, 1)) if image.format == "TIFF" else None
        pixels = _converted(image, data, channels)
    except Image.UnidentifiedImageError:
        raise FormatError(f"{source} cannot be decoded: it is not in any of {', '.join(_FORMATS)}.") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise FormatError(f"{source} cannot be decoded: {error}.") from error
    return pixels if turn is None else np.ascontiguousarray(turn(pixels))


def _opened(data: bytes) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(data), formats=_FORMATS)


def _converted(image: Any, data: bytes, channels: int | None) -> np.ndarray:
    if image.mode.startswith("I") or (image.mode == "F" and channels is None):
        levels = np.array(image)[..., None]
        if channels is None:
            return levels if image.mode == "F" else levels.astype(np.uint16)
        levels = (levels.astype(np.uint16) >> 8).astype(np.uint8)
        return np.dstack([levels, levels, levels, np.full_like(levels, 255)][:channels])
    deep = deep_colour.read(image, lambda: _opened(data)) if channels in (None, 1) else None
    if deep is not None and deep.shape[2] == 2:
        return deep[..., [0, 0, 0, 1]] if channels is None else (deep[..., :1] >> 8).astype(np.uint8)
    if channels is None:
        if deep is not None:
            return deep
        channels = 1 if image.mode in ("1", "L") else 4 if image.has_transparency_data else 3
    if channels == 1:
        # A JPEG stores its grey, which is not quite that of its decoded colours.
        image.draft("L", None)
    if image.mode == "L" or (channels > 1 and image.mode != "CMYK"):
        return np.atleast_3d(np.array(image if image.mode == _MODES[channels] else image.convert(_MODES[channels])))
    rgb = _without_ink(np.array(image)) if image.mode == "CMYK" else np.array(image.convert("RGBA"))[..., :3]
    if channels == 1 and image.format == "PNG":
        return grey.of_png(rgb if deep is None else deep[..., :3], image.info)
    if channels == 1:
        return grey.of_colours(rgb)
    return rgb if channels == 3 else np.dstack([rgb, np.full_like(rgb[..., 0], 255)])


def _without_ink(cmyk: np.ndarray) -> np.ndarray:
    """RGB, rounded as under MXNet."""
    white = 255 - cmyk[..., 3:].astype(np.uint16)
    return (white - (cmyk[..., :3] * white >> 8)).astype(np.uint8)


def encode(pixels: np.ndarray, extension: str, quality: int) -> bytes:
    """`quality` is from 1 to 100 for JPEG, and for PNG the level of compression."""
    from PIL import Image

    kind = Image.registered_extensions().get(extension.lower())
    if kind not in _FORMATS:
        raise ValueError(f"There is no image format {extension!r}; use '.jpg' or '.png'.")
    if pixels.ndim != 3 or pixels.shape[2] not in _MODES or not pixels.size:
        raise ValueError(f"An image is (height, width) or (height, width, 1, 3 or 4 channels), not {pixels.shape}.")
    level, is_deep = min(max(quality, 0), 9), pixels.dtype == np.uint16 and kind in ("PNG", "TIFF", "PPM", "JPEG2000")
    if is_deep and pixels.shape[2] > 1:
        if kind != "PNG":
            raise ValueError(f"Colours of 16 bits can be written as '.png', but not as {extension!r}.")
        return deep_colour.png(pixels, level)
    if not is_deep:
        pixels = saturated(pixels[..., :3] if kind == "JPEG" else pixels, np.dtype(np.uint8))
    options = {"compress_level": level} if kind == "PNG" else {"quality": quality}
    stream = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(stream, kind, **options)
    return stream.getvalue()


def swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    """Between RGB and OpenCV's BGR. Alpha stays last."""
    channels = pixels.shape[-1]
    return pixels.take([2, 1, 0, 3][:channels], axis=-1) if channels in (3, 4) else pixels
