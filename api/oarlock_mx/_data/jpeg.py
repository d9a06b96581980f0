"""The quick way through an ordinary JPEG. It gives Pillow's pixels, without the parsing and copies that hold the GIL.

file    = ffd8, segment..., the first scan's segment, coded rows from the top down, ffd9
segment = ff, marker, u16 length (big-endian, counting itself), contents
"""

import struct
from typing import NamedTuple

import numpy as np
import simplejpeg

_START = b"\xff\xd8"
_SEGMENT, _FRAME = struct.Struct(">HH"), struct.Struct(">BHHB")
_BASELINE_FRAME, _PROGRESSIVE_FRAME, _RESTARTS, _SCAN = 0xFFC0, 0xFFC2, 0xFFDD, 0xFFDA
# EXIF and XMP, either of which may say that an image lies on its side.
_METADATA = 0xFFE1
_UNUSED_ROWS = "extraneous bytes before marker 0xd9"
# Pillow is left to refuse what is absurdly large.
_MOST_PIXELS = 2**26
# Colour is stored for every few rows and interpolated, so a row depends on some below it.
_ROWS_OF_CONTEXT = 8


class Layout(NamedTuple):
    shape: tuple[int, int, int]
    height_offset: int
    top_down: bool
    """Whether one unbroken scan holds everything, so that the upper rows can be decoded alone."""


def read_layout(data: bytes, channels: int | None) -> Layout | None:
    """None for whatever is not an upright JPEG that converts simply to `channels`."""
    if data[:2] != _START or channels not in (1, 3):
        return None
    end, marker, starts = len(_START), 0, {}
    try:
        while marker != _SCAN:
            marker, length = _SEGMENT.unpack_from(data, end)
            if not 0xFFC0 <= marker < 0xFFFF:
                return None
            starts[marker] = end + _SEGMENT.size
            end += 2 + length
        frame = starts.get(_BASELINE_FRAME) or starts[_PROGRESSIVE_FRAME]
        bits, height, width, stored = _FRAME.unpack_from(data, frame)
        top_down = _BASELINE_FRAME in starts and _RESTARTS not in starts and data[starts[_SCAN]] == stored
    except (struct.error, LookupError):
        return None
    if _METADATA in starts or bits != 8 or stored not in (1, channels) or not 0 < height * width <= _MOST_PIXELS:
        return None
    return Layout((height, width, channels), frame + 1, top_down)


def decode(data: bytes, layout: Layout, rows: int) -> np.ndarray | None:
    """At least the upper `rows`, or None if the decoder has any doubt about the file."""
    height, width, channels = layout.shape
    rows = min(rows + _ROWS_OF_CONTEXT, height) if layout.top_down else height
    if rows < height:
        # Told that the image is shorter, the decoder stops early, and only looks for the end in what is left.
        at, view = layout.height_offset, memoryview(data)
        data = b"".join([view[:at], rows.to_bytes(2, "big"), view[at + 2 :]])
    pixels = np.empty((rows, width, channels), np.uint8)
    try:
        simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY", buffer=pixels)
    except ValueError as doubt:
        return pixels if rows < height and str(doubt).endswith(_UNUSED_ROWS) else None
    return pixels
