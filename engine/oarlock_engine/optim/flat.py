"""Many named arrays in one flat buffer."""

import math
from collections.abc import Mapping

from oarlock_engine.ir.arrays import Array, DType, Shape

ALIGNMENT = 64
"""Each array starts at a multiple of this many elements."""
BUCKET_BYTES = 16 * 2**20


class FlatLayout:
    def __init__(self, shapes: Mapping[str, Shape], dtype: DType) -> None:
        self.shapes = dict(shapes)
        self.dtype = dtype
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, shape in shapes.items():
            self.slices[name] = slice(self.size, self.size + math.prod(shape))
            self.size += -(-math.prod(shape) // ALIGNMENT) * ALIGNMENT

    def views(self, buffer: Array) -> dict[str, Array]:
        return {name: buffer[part].reshape(self.shapes[name]) for name, part in self.slices.items()}

    def buckets(self) -> list[slice]:
        """The buffer in runs of whole arrays, the last first: that is the order in which a backward finishes them."""
        buckets, stop = [], self.size
        for part in reversed(self.slices.values()):
            if part.start == 0 or (stop - part.start) * self.dtype.itemsize >= BUCKET_BYTES:
                buckets.append(slice(part.start, stop))
                stop = part.start
        return buckets
