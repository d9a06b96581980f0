"""The quick way through an ordinary JPEG. Pillow's pixels, without the parsing and copies that hold the GIL."""

import numpy as np
import simplejpeg

_START = b"\xff\xd8"
_PLAIN_COLOURS = ("Gray", "YCbCr", "RGB")
# Pillow is left to refuse what is absurdly large.
_MOST_PIXELS = 2**26


def decode(data: bytes, channels: int | None) -> np.ndarray | None:
    """None for whatever is not a sound JPEG that converts simply to `channels`."""
    if data[:2] != _START or channels not in (1, 3):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if colours not in _PLAIN_COLOURS or height * width > _MOST_PIXELS:
            return None
        return simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY")
    except (ValueError, KeyError):  # The second is for a subsampling that simplejpeg has no name for.
        return None
