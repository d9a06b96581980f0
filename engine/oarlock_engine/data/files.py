"""A file that threads and forks read at once, and that can be pickled."""

import os
import weakref
from typing import Any

import numpy as np

PathName = str | os.PathLike[str]


class SharedFile:
    """It has no position: each read names its offset. A copy made by pickle opens the file at its first read."""

    def __init__(self, path: PathName) -> None:
        self.path = os.path.abspath(path)
        self._descriptor: int | None = None
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise OSError(f"{self.path} is not a regular file.")
        self._opened()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_descriptor": None}

    @property
    def size(self) -> int:
        return os.fstat(self._opened()).st_size

    def read(self, offset: int, count: int) -> bytes:
        """Fewer than `count` bytes only at the end of the file."""
        data = os.pread(self._opened(), count, offset)
        while len(data) < count and (more := os.pread(self._opened(), count - len(data), offset + len(data))):
            data += more
        return data

    def read_joined(self, offsets: np.ndarray, lengths: np.ndarray) -> bytearray | None:
        """The pieces, one after another. None if any did not come whole, and then `read` shows why."""
        from oarlock_engine.data.spans import read_spans

        joined = bytearray(int(lengths.sum()))
        return joined if read_spans(self._opened(), offsets, lengths, np.frombuffer(joined, np.uint8)) else None

    def _opened(self) -> int:
        # Two threads may both open it. Each descriptor is closed when nothing can be using it.
        if self._descriptor is None:
            descriptor = os.open(self.path, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor).atexit = False
            self._descriptor = descriptor
        return self._descriptor
