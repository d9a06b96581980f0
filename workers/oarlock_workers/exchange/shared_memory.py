"""Memory that the kvstore shares with the workers on its host."""

import contextlib
import ctypes
import mmap
import os
import sys
import tempfile
from typing import NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import DType

_HUGE_PAGE = 2**21
_MAP_FIXED, _MADV_COLLAPSE = 0x10, 25
"""Linux's, which Python has no names for."""


class SharedRows(NamedTuple):
    """How another process finds a matrix that this one made."""

    path: str
    identity: tuple[int, int]
    shape: tuple[int, int]
    dtype: DType

    @classmethod
    def create(cls, shape: tuple[int, int], dtype: DType) -> "SharedRows":
        """On Linux the memory has no name, so it goes with its last process however that ends, and /dev/shm's size
        does not limit it. Elsewhere it is a file, which `release_name` removes.
        """
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("oarlock-gradients")
            path = f"/proc/{os.getpid()}/fd/{descriptor}"
        else:
            descriptor, path = tempfile.mkstemp(prefix="oarlock-gradients-")
        os.ftruncate(descriptor, max(shape[0] * shape[1] * dtype.itemsize, 1))
        return cls(path, _identity(os.fstat(descriptor)), shape, dtype)

    def open(self) -> np.ndarray | None:
        """The matrix, or None if this process cannot reach it, as in another container."""
        try:
            if _identity(os.stat(self.path)) != self.identity:
                return None
            with open(self.path, "r+b") as file:
                memory = mmap.mmap(file.fileno(), 0)
        except OSError:
            return None
        return np.frombuffer(memory, self.dtype, self.shape[0] * self.shape[1]).reshape(self.shape)

    def open_in_huge_pages(self) -> np.ndarray | None:
        """As `open`, and all of it is allocated now. Huge pages, where Linux grants them, go over a socket for a fifth
        less work. It does so only for a mapping that starts on one, and Python's `mmap` takes no address.
        """
        count = self.shape[0] * self.shape[1]
        if sys.platform != "linux" or (size := count * self.dtype.itemsize) < _HUGE_PAGE:
            return self.open()
        # The file is mapped over a part of this, and so is unmapped with it.
        room = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
        skip = -np.frombuffer(room, np.uint8).ctypes.data % _HUGE_PAGE
        values = np.frombuffer(room, self.dtype, count, skip)
        map_at = ctypes.CDLL(None).mmap
        map_at.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
        map_at.restype = ctypes.c_void_p
        with open(self.path, "r+b") as file:
            access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
            if map_at(values.ctypes.data, size, access, flags, file.fileno(), 0) != values.ctypes.data:
                return None
        # Linux passes over a huge page of which nothing has been touched.
        values.view(np.uint8)[::_HUGE_PAGE].max()
        with contextlib.suppress(OSError):
            room.madvise(_MADV_COLLAPSE, skip, size)
        return values.reshape(self.shape)

    def release_name(self) -> None:
        if not self.path.startswith("/proc/") and os.path.exists(self.path):
            os.unlink(self.path)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
