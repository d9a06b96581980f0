"""The quick way through an ordinary JPEG. Pillow's pixels, without the parsing and copies that hold the GIL."""

import struct

import numpy as np
import simplejpeg

_START = b"\xff\xd8"
_PLAIN_COLOURS = ("Gray", "YCbCr", "RGB")
# Pillow is left to refuse what is absurdly large.
_MOST_PIXELS = 2**26
_SEGMENT = struct.Struct(">HH")
_FRAMES = (0xFFC0, 0xFFC1, 0xFFC2)
_BEFORE_FRAMES = {0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, *range(0xFFE0, 0xFFF0)}
"""Tables, comments and applications' segments."""
_MOST_SEGMENTS = 8


class Decoder:
    """A dataset's images often begin alike as far as their size and colours, and then those are checked once."""

    def __init__(self, channels: int | None) -> None:
        self._colours = {1: "GRAY", 3: "RGB", None: None}.get(channels)
        self._checked: tuple[bytes, ...] = ()

    def decode(self, data: bytes) -> np.ndarray | None:
        """None for whatever is not a sound JPEG that converts simply to the channels."""
        try:
            if data.startswith(self._checked) or self._accepts(data):
                return simplejpeg.decode_jpeg(data, self._colours)
        except (ValueError, KeyError):  # The second is for a subsampling that simplejpeg has no name for.
            pass
        return None

    def _accepts(self, data: bytes) -> bool:
        if self._colours is None or not data.startswith(_START):
            return False
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours not in _PLAIN_COLOURS or height * width > _MOST_PIXELS:
            return False
        end = len(_START)
        for _ in range(_MOST_SEGMENTS):
            if end + _SEGMENT.size > len(data):
                break
            marker, length = _SEGMENT.unpack_from(data, end)
            end += 2 + length
            if marker in _FRAMES:
                self._checked = (bytes(data[:end]),)
            if marker not in _BEFORE_FRAMES:
                break
        return True
