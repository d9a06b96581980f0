"""MNIST's file format."""

import gzip
import math
import struct
import zlib

import numpy as np

from oarlock_engine.data.files import PathName
from oarlock_engine.formats.pointers import refuse_lfs_pointer
from oarlock_engine.support.errors import FormatError

_CHUNK = 2**22


def read_idx(path: PathName, rank: int) -> np.ndarray:
    """An IDX file of bytes, gzipped or not. It is read in pieces, so that a wrong header allocates nothing."""
    with open(path, "rb") as raw:
        refuse_lfs_pointer(raw.peek(64), str(path))
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        try:
            header = file.read(4 + 4 * rank)
            if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
                raise FormatError(f"{path} is not a file of MNIST {'labels' if rank == 1 else 'images'}.")
            shape, values = struct.unpack_from(f">{rank}I", header, 4), bytearray()
            while piece := file.read(min(_CHUNK, math.prod(shape) - len(values))):
                values += piece
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FormatError(f"{path} is truncated or damaged: {error}.") from None
    if not values or len(values) < math.prod(shape):
        raise FormatError(f"{path} is truncated or damaged: it claims the shape {shape}, but has {len(values)} values.")
    return np.frombuffer(values, np.uint8).reshape(shape)
