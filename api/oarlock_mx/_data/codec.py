"""Between image files and arrays of (height, width, channels). Pillow is loaded at the first use."""

import io
import logging

import numpy as np

from oarlock_engine.errors import FormatError
from oarlock_mx._data import jpeg
from oarlock_mx._data.pixels import saturated

# Not all that Pillow knows: for some formats it starts other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

# MXNet's scripts log at DEBUG, where Pillow writes lines for every image.
if logging.getLogger("PIL").level == logging.NOTSET:
    logging.getLogger("PIL").setLevel(logging.INFO)


class Picture:
    """An image whose shape can be known before it is decoded, so that rows below a crop need not be."""

    def __init__(self, data: bytes, channels: int | None, source: str) -> None:
        self._data, self._channels, self._source = data, channels, source
        self._layout = jpeg.read_layout(data, channels)
        self._pixels: np.ndarray | None = None
        self.shape = self._layout.shape if self._layout else self._whole().shape

    def decoded(self, rows: int | None = None) -> np.ndarray:
        """All of it, or at least the upper `rows`."""
        quick = jpeg.decode(self._data, self._layout, rows or self.shape[0]) if self._layout else None
        return self._whole() if quick is None else quick

    def _whole(self) -> np.ndarray:
        if self._pixels is None:
            self._pixels = _through_pillow(self._data, self._channels, self._source)
        return self._pixels


def decode(data: bytes, channels: int | None, source: str = "The image") -> np.ndarray:
    """Grey, RGB or RGBA bytes, turned upright. With `channels` of None, the image is given as it is stored."""
    return Picture(data, channels, source).decoded()


def _through_pillow(data: bytes, channels: int | None, source: str) -> np.ndarray:
    from PIL import Image, ImageOps

    stream = io.BytesIO(data)
    try:
        image: Image.Image = Image.open(stream, formats=_FORMATS)
        if channels is not None:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            deep = np.array(image).astype(np.uint16)
            if channels is None:
                return deep[..., None]
            image = Image.fromarray((deep >> 8).astype(np.uint8))
        if channels is None:
            channels = 1 if image.mode in ("1", "L", "F") else 4 if image.has_transparency_data else 3
        mode = _MODES[channels]
        return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))
    except Image.UnidentifiedImageError:
        raise FormatError(f"{source} cannot be decoded: it is not in any of {', '.join(_FORMATS)}.") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise FormatError(f"{source} cannot be decoded: {error}.") from error


def encode(pixels: np.ndarray, extension: str, quality: int) -> bytes:
    """`quality` is from 1 to 100 for JPEG, and for PNG the level of compression."""
    from PIL import Image

    kind = Image.registered_extensions().get(extension.lower())
    if kind not in _FORMATS:
        raise ValueError(f"There is no image format {extension!r}; use '.jpg' or '.png'.")
    if pixels.ndim != 3 or pixels.shape[2] not in _MODES or not pixels.size:
        raise ValueError(f"An image is (height, width) or (height, width, 1, 3 or 4 channels), not {pixels.shape}.")
    if not (kind == "PNG" and pixels.dtype == np.uint16 and pixels.shape[2] == 1):
        pixels = saturated(pixels[..., :3] if kind == "JPEG" else pixels, np.dtype(np.uint8))
    options = {"compress_level": min(max(quality, 0), 9)} if kind == "PNG" else {"quality": quality}
    stream = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(stream, kind, **options)
    return stream.getvalue()


def swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    """Between RGB and OpenCV's BGR. Alpha stays last."""
    channels = pixels.shape[-1]
    return pixels.take([2, 1, 0, 3][:channels], axis=-1) if channels in (3, 4) else pixels
