"""Memory that the kvstore shares with the workers on its host."""

import mmap
import os
import tempfile
from typing import NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import DType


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

    def release_name(self) -> None:
        if not self.path.startswith("/proc/") and os.path.exists(self.path):
            os.unlink(self.path)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
