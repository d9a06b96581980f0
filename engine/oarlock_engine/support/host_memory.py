"""Keeping freed host memory in a process that trains."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
"""glibc's numbers for them."""


def keep_freed_memory() -> None:
    """Imperative code frees every activation at each step. glibc would give the pages back, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        # A thread's heap is 64 MiB, and is kept only if the padding is as large. 32 MiB is the highest threshold.
        for option, size in ((_TRIM_THRESHOLD, 2**30), (_TOP_PAD, 2**26), (_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)
