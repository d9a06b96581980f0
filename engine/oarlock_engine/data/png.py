"""The quick way through a plain PNG. Pillow's pixels, without the parsing in Python that holds the GIL."""

import struct

import numpy as np

from oarlock_engine.support.imaging import opencv

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_END = b"\0\0\0\0IEND\xaeB`\x82"
_HEADER = struct.Struct(">16xIIBB11x4s")
"""The width, the height, the depth, the kind of colour, and the name of the second chunk."""
_GREY, _RGB, _RGBA = 0, 2, 6
_SIMPLE = {(_GREY, 1), (_GREY, 3), (_RGB, 3), (_RGBA, 4)}
# Pillow is left to refuse what is absurdly large.
_MOST_PIXELS = 2**26


def decode(data: bytes, channels: int | None) -> np.ndarray | None:
    """None for whatever is not a sound PNG of bytes that converts simply to `channels`."""
    if len(data) < _HEADER.size or not (data.startswith(_START) and data.endswith(_END)):
        return None
    width, height, depth, kind, second = _HEADER.unpack_from(data)
    # Other chunks may change the pixels, and libpng prints warnings about many that are harmless.
    if depth != 8 or (kind, channels) not in _SIMPLE or second != b"IDAT" or width * height > _MOST_PIXELS:
        return None
    cv2 = opencv()
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        return None
    if image is None or image.size != height * width * (1 if kind == _GREY else channels):
        return None
    if channels == 1:
        return image[..., None]
    return cv2.cvtColor(image, {_GREY: cv2.COLOR_GRAY2RGB, _RGB: cv2.COLOR_BGR2RGB, _RGBA: cv2.COLOR_BGRA2RGBA}[kind])
