"""What a worker prints, kept in a file so that compiled code's output, and a crash's message, are caught too."""

import contextlib
import io
import mmap
import os
import sys
from pathlib import Path
from typing import NamedTuple

_MOST_AT_A_TIME = 2**19


class LogPiece(NamedTuple):
    data: bytes
    end: int
    """The offset to go on from."""
    size: int
    """The size of the whole log."""


def capture_output(path: Path) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(descriptor, number)
        raw = io.FileIO(number, "w", closefd=False)
        setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", line_buffering=True))


def read_output(path: Path, offset: int, limit: int, final: bool) -> LogPiece:
    """The next whole lines after `offset`, or if `final` whatever there is.

    A log that nears its `limit` is held back from there on. A `final` read then gives its end, where errors are.
    """
    tail = min(limit // 4, _MOST_AT_A_TIME)
    head, size = limit - tail, path.stat().st_size
    with path.open("r+b") as file:
        if offset >= head:
            start = max(offset, size - tail)
            punch_hole(file.fileno(), offset, start)
            data = os.pread(file.fileno(), size - start, start) if final else b""
            if final and start > offset:
                data = data[data.find(b"\n", 0, 4096) + 1 :]
                data = b"[%d bytes of the log are left out here.]\n%s" % (size - len(data) - offset, data)
            return LogPiece(data, size if final else offset, size)
        data = os.pread(file.fileno(), min(_MOST_AT_A_TIME, head - offset), offset)
    end, whole = offset + len(data), data[: data.rfind(b"\n") + 1]
    if end >= head:
        notice = b"\n[The log is cut here: a worker of this job may print %d bytes. Its end follows.]\n" % limit
        return LogPiece(data + notice, end, size)
    data = (whole or data) if len(data) == _MOST_AT_A_TIME else data if final else whole
    return LogPiece(data, offset + len(data), size)


def punch_hole(descriptor: int, start: int, stop: int) -> None:
    """Free the disk under these bytes. Unlike truncating, this cannot lose what is being appended."""
    start, stop = -(-start // mmap.PAGESIZE) * mmap.PAGESIZE, stop // mmap.PAGESIZE * mmap.PAGESIZE
    if stop > start:
        with contextlib.suppress(OSError), mmap.mmap(descriptor, stop - start, offset=start) as unwanted:
            unwanted.madvise(mmap.MADV_REMOVE)
