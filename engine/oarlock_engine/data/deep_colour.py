"""Colour images of 16 bits a channel, for which Pillow has no mode."""

import struct
import sys
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read(image: Any, reopen: Callable[[], Any]) -> np.ndarray | None:
    """The 2, 3 or 4 channels of a PNG or TIFF that is not yet loaded, or None if it is not such an image.

    Pillow keeps the upper byte of each value. Told that the bytes are in the other order, it keeps the lower.
    """
    layout = _raw_mode(image.tile[0].args) if image.format in ("PNG", "TIFF") and image.tile else ""
    if layout == "LA;16B":
        return _decoded_as("RGBA", reopen()).view(">u2").astype(np.uint16)
    if layout[:-1] not in ("RGB;16", "RGBA;16"):
        return None
    lower = _decoded_as(layout[:-1] + _OTHER_BYTE[layout[-1]], reopen())
    return np.array(reopen()).astype(np.uint16) << 8 | lower


def png(pixels: np.ndarray, level: int) -> bytes:
    """Of RGB or RGBA values. Each row starts with a zero, which says that it is not filtered."""
    height, width, channels = pixels.shape
    rows = np.pad(pixels.astype(">u2", order="C").reshape(height, -1).view(np.uint8), ((0, 0), (1, 0)))
    header = struct.pack(">IIBB3x", width, height, 16, 2 if channels == 3 else 6)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes(), level), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def _raw_mode(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else arguments[0]


def _decoded_as(raw_mode: str, image: Any) -> np.ndarray:
    image.tile = [
        tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
        for tile in image.tile
    ]
    return np.array(image)
