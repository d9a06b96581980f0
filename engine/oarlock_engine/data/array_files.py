"""`.npy` and `.npz` files as memory maps. Nothing is ever unpickled."""

import math
import os
import shutil
import struct
import tempfile
import tokenize
import zipfile
import zlib
from typing import IO, Any

import numpy as np

from oarlock_engine.data.files import PathName
from oarlock_engine.formats.pointers import refuse_lfs_pointer
from oarlock_engine.support.errors import FormatError

_LOCAL_HEADER = struct.Struct("<26xHH")
_DAMAGE = (ValueError, TypeError, SyntaxError, EOFError, RuntimeError, OverflowError, struct.error, zlib.error)


class ArrayFile:
    """One array: an `.npy` file, or the `member` of an `.npz`. A compressed one is unpacked into a temporary file."""

    def __init__(self, path: PathName, member: str | None = None) -> None:
        self.path, self._member = os.path.abspath(path), member
        self._values: np.ndarray | None = None
        self.shape = self.values.shape

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_values": None}

    def rows(self, indices: np.ndarray) -> np.ndarray:
        if self.values.shape != self.shape:
            raise FormatError(f"{self.path} had the shape {self.shape}, but has {self.values.shape} here.")
        return np.asarray(self.values[indices], self.values.dtype.newbyteorder("="))

    @property
    def values(self) -> np.ndarray:
        if self._values is None:
            with open(self.path, "rb") as file:
                refuse_lfs_pointer(file.peek(64), self.path)
                try:
                    self._values = self._opened(file)
                except (*_DAMAGE, OSError, zipfile.BadZipFile, tokenize.TokenError) as error:
                    raise FormatError(f"{self.path} cannot be read as a NumPy file: {error}") from error
        return self._values

    def _opened(self, file: IO[bytes]) -> np.ndarray:
        if self._member is None:
            return _mapped(file, 0)
        archive = zipfile.ZipFile(file)
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if self._member not in names:
            raise ValueError(f"it has no array {self._member!r}, only {names}")
        entry = archive.infolist()[names.index(self._member)]
        if entry.compress_type == zipfile.ZIP_STORED:
            file.seek(entry.header_offset)
            start = entry.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
            return _mapped(file, start, start + entry.file_size)
        if entry.file_size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise ValueError(f"{self._member!r} unpacks to {entry.file_size} bytes, more than the temporary folder has")
        with tempfile.TemporaryFile() as unpacked, archive.open(entry) as packed:
            shutil.copyfileobj(packed, unpacked)
            return _mapped(unpacked, 0)


def member_names(path: PathName) -> list[str]:
    with open(path, "rb") as file:
        refuse_lfs_pointer(file.peek(64), os.fspath(path))
        try:
            return [name.removesuffix(".npy") for name in zipfile.ZipFile(file).namelist()]
        except (*_DAMAGE, OSError, zipfile.BadZipFile) as error:
            raise FormatError(f"{os.fspath(path)} cannot be read as an .npz file: {error}") from error


def _mapped(file: IO[bytes], start: int, stop: float = math.inf) -> np.ndarray:
    stop = min(stop, file.seek(0, os.SEEK_END))
    file.seek(start)
    if file.read(2) == b"PK":
        raise ValueError("it is an .npz file, so give it as the first argument and name its arrays")
    file.seek(start)
    old = np.lib.format.read_magic(file) == (1, 0)
    shape, by_column, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
        file
    )
    if dtype.kind not in "fiub" or not shape or min(shape) < 1:
        raise ValueError(f"it must hold rows of real numbers, but has dtype {dtype} and shape {shape}")
    if (size := math.prod(shape) * dtype.itemsize) > stop - file.tell():
        raise ValueError(f"it is truncated: {size} bytes are needed at offset {file.tell()}, but it ends at {stop}")
    return np.memmap(file, dtype, "r", file.tell(), shape, "F" if by_column else "C")
