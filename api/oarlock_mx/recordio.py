"""`mx.recordio`: MXNet's files of records, and the packing of labels and images into them."""

import os
import threading
from collections.abc import Callable
from typing import Any, BinaryIO, Self

import numpy as np

from oarlock_engine.data import codec
from oarlock_engine.data.files import PathName
from oarlock_engine.data.records import IRHeader, RecordFile, framed, incomplete_index, pack, read_index, unpack
from oarlock_mx.base import MXNetError

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]


class MXRecordIO:
    """Reads (`flag` "r") or writes ("w") records in order. Threads may share it, and so may forks of a reader."""

    is_open = False

    def __init__(self, uri: PathName, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"flag must be 'r' or 'w', not {flag!r}.")
        self.uri = os.path.abspath(uri)
        self.flag = flag
        self.writable = flag == "w"
        self._reader: RecordFile | None = None
        self._writer: BinaryIO | None = None
        self._locks: dict[int, threading.RLock] = {}
        self.open()

    def open(self) -> None:
        self.close()
        if self.writable:
            self._writer = open(self.uri, "wb")  # noqa: SIM115
        else:
            self._reader = RecordFile(self.uri)
        self._position, self.pid, self.is_open = 0, os.getpid(), True

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._reader, self._writer, self.is_open = None, None, False

    def reset(self) -> None:
        """Go back to the first record. For a writer, that empties the file."""
        if self._reader is None:
            self.open()
        with self._lock:
            self._position = 0

    def write(self, buf: bytes) -> None:
        if self._writer is None:
            raise MXNetError(f"{self.uri} is not open for writing.")
        if self.pid != os.getpid():
            raise MXNetError(f"{self.uri} can only be written by the process that opened it.")
        if isinstance(buf, str):
            raise TypeError("A record is bytes, not str. Encode it first.")
        data = framed(memoryview(buf).tobytes())
        with self._lock:
            self._writer.write(data)
            # Otherwise a fork would write the buffer a second time.
            self._writer.flush()
            self._position += len(data)

    def read(self) -> bytes | None:
        """The next record, or None after the last."""
        with self._lock:
            if self._position == self._readable.size:
                return None
            record, self._position = self._readable.record_at(self._position)
        return record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self.is_open:
            self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self._writer is not None:
            raise TypeError(f"{self.uri} is open for writing, so it cannot be pickled or copied. Close it first.")
        return {**vars(self), "_locks": {}}

    @property
    def _readable(self) -> RecordFile:
        if self._reader is None:
            raise MXNetError(f"{self.uri} is not open for reading.")
        return self._reader

    @property
    def _lock(self) -> threading.RLock:
        # A fork may inherit a lock that another thread holds, so each process has its own.
        return self._locks.setdefault(os.getpid(), threading.RLock())


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. The text file `idx_path` has each key's offset."""

    def __init__(self, idx_path: PathName, uri: PathName, flag: str, key_type: Callable[[Any], Any] = int) -> None:
        self.idx_path = os.path.abspath(idx_path)
        self.key_type = key_type
        self.idx: dict[Any, int] = {}
        self.keys: list[Any] = []
        self._index_writer: BinaryIO | None = None
        super().__init__(uri, flag)

    def open(self) -> None:
        super().open()
        if self.writable:
            self._index_writer = open(self.idx_path, "wb")  # noqa: SIM115
        entries = [] if self.writable else read_index(self.idx_path, self.key_type)
        self.idx, self.keys = dict(entries), [key for key, _ in entries]

    def close(self) -> None:
        super().close()
        if self._index_writer is not None:
            self._index_writer.close()
        self._index_writer = None

    def seek(self, idx: Any) -> None:
        """Make `read` give this key's record next. Threads share that position, so they use `read_idx`."""
        if self.writable:
            raise MXNetError(f"{self.uri} is not open for reading.")
        with self._lock:
            self._position = self._offset(idx)

    def tell(self) -> int:
        return self._position

    def read_idx(self, idx: Any) -> bytes:
        record, end = self._readable.record_at(self._offset(idx))
        with self._lock:
            self._position = end
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        if self._index_writer is None:
            raise MXNetError(f"{self.uri} is not open for writing.")
        key = self.key_type(idx)
        if not str(key).strip() or set(str(key)) & set("\t\r\n"):
            raise ValueError(f"The key {key!r} cannot be kept in an index: it is blank, or has a tab or a line break.")
        with self._lock:
            offset = self._position
            self.write(buf)
            self._index_writer.write(f"{key}\t{offset}\n".encode())
            self._index_writer.flush()
            self.idx[key] = offset
            self.keys.append(key)

    def _require_whole_index(self) -> None:
        """For a reader that takes `keys` to be the whole file."""
        offsets = np.unique(np.array(list(self.idx.values()), np.int64))
        if not self._readable.is_covered_by(offsets):
            raise incomplete_index(self._readable, self.idx_path)

    def _offset(self, key: Any) -> int:
        if key not in self.idx:
            raise KeyError(f"{self.idx_path} has no key {key!r}.")
        return self.idx[key]


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """`pack` for a grey, BGR or BGRA image. For ".png", `quality` is the level of compression, up to 9."""
    pixels = np.asarray(img)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    return pack(header, codec.encode(codec.swap_red_and_blue(pixels), img_fmt, quality))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, np.ndarray]:
    """The header and a NumPy image: BGR for an `iscolor` of 1, grey for 0, and as it is stored for -1."""
    if iscolor not in (-1, 0, 1):
        raise ValueError(f"iscolor must be -1, 0 or 1, not {iscolor!r}.")
    header, encoded = unpack(s)
    pixels = codec.decode(encoded, {-1: None, 0: 1, 1: 3}[iscolor], f"The image of the record with id {header.id}")
    return header, pixels[..., 0] if pixels.shape[2] == 1 else codec.swap_red_and_blue(pixels)
