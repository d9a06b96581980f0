"""`.params` files: a list of arrays, with or without names. All numbers are little-endian.

    file   = u64 0x112, u64 0, u64 count, array..., u64 count of names, (u64 length, bytes)...
    array  = u32 version, i32 storage type, u32 rank, i64 length..., i32 device type, i32 device, i32 dtype, values

A sparse array has the shape of its values before its own, and after its dtype the dtype and shape of each array of
indices. Those arrays follow the values: a csr array's `indptr`, and then `indices`.

Version 3 is that of `np_shape`: a rank of 0 is a scalar's.
Version 1 has no storage type. Before it there was no version either:
an array starts with its rank, and its lengths are u32.

A `.safetensors` file is read in its place, whatever it is called, and written if the path ends so.
"""

import io
import math
import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from oarlock_engine.formats.pointers import refuse_lfs_pointer
from oarlock_engine.formats.safetensors import SUFFIX, is_safetensors, read_safetensors, write_safetensors
from oarlock_engine.ir.arrays import DTYPE_OF_FLAG, FLAG_OF_DTYPE, INT64, DType, Shape, as_dtype
from oarlock_engine.ir.devices import HOST
from oarlock_engine.runtime.sparse import CSR, STYPES, Sparse
from oarlock_engine.support.atomic import replacing
from oarlock_engine.support.errors import FormatError

Contents = list[np.ndarray] | dict[str, np.ndarray]

_LIST_MAGIC = 0x112
_VERSION_1, _VERSION_2, _VERSION_3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE = 0
_CPU = 1
_HIGHEST_RANK = 32


def write_params(
    file: BinaryIO, contents: Sequence[np.ndarray] | Mapping[str, np.ndarray], numpy_shapes: bool = False
) -> None:
    names = list(contents) if isinstance(contents, Mapping) else []
    if odd := [name for name in names if not isinstance(name, str)]:
        raise TypeError(f"An array's name must be a string, not {odd[0]!r}.")
    arrays = list(contents.values()) if isinstance(contents, Mapping) else contents
    file.write(struct.pack("<QQQ", _LIST_MAGIC, 0, len(arrays)))
    version = _VERSION_3 if numpy_shapes else _VERSION_2
    for given in arrays:
        if isinstance(given, Sparse):
            _write_sparse(file, given)
            continue
        array = np.array(given, copy=None, order="C", ndmin=0 if numpy_shapes else 1)
        flag = FLAG_OF_DTYPE[as_dtype(array.dtype)]
        file.write(struct.pack(f"<IiI{array.ndim}qiii", version, _DENSE, array.ndim, *array.shape, _CPU, 0, flag))
        file.write(array.reshape(-1).view(np.uint8).data)
    file.write(struct.pack("<Q", len(names)))
    for name in map(str.encode, names):
        file.write(struct.pack("<Q", len(name)) + name)


def _write_sparse(file: BinaryIO, array: Sparse) -> None:
    def packed(shape: Shape) -> bytes:
        return struct.pack(f"<I{len(shape)}q", len(shape), *shape)

    values = np.ascontiguousarray(HOST.take(array.values))
    indices = [array.indptr, array.indices] if array.stype == CSR else [array.indices]
    file.write(struct.pack("<Ii", _VERSION_2, STYPES.index(array.stype)) + packed(values.shape) + packed(array.shape))
    file.write(struct.pack("<iii", _CPU, 0, FLAG_OF_DTYPE[values.dtype]))
    for each in indices:
        file.write(struct.pack("<i", FLAG_OF_DTYPE[INT64]) + packed(each.shape))
    for each in (values, *(np.ascontiguousarray(each, INT64) for each in indices)):
        file.write(each.reshape(-1).view(np.uint8).data)


def save_params(
    path: str | os.PathLike[str], contents: Sequence[np.ndarray] | Mapping[str, np.ndarray], numpy_shapes: bool = False
) -> None:
    with replacing(path) as file:
        if os.fspath(path).lower().endswith(SUFFIX):
            if isinstance(contents, Mapping):
                contents = {name: np.asarray(values) for name, values in contents.items()}
            write_safetensors(file, contents)
        else:
            write_params(file, contents, numpy_shapes)


def load_params(path: str | os.PathLike[str], numpy_shapes: bool = False, keeps_sparse: bool = False) -> Contents:
    with open(path, "rb") as file:
        return read_params(file, os.fspath(path), numpy_shapes, keeps_sparse)


def read_params(file: BinaryIO, source: str, numpy_shapes: bool = False, keeps_sparse: bool = False) -> Contents:
    """The arrays in a seekable `file`, which errors call `source`. A scalar has shape (1,) without `numpy_shapes`.

    Sparse arrays are made dense, unless it `keeps_sparse` and gives a `Sparse` for each.
    """
    reader = _Reader(file, source)
    start, _ = file.read(9), file.seek(0)
    if is_safetensors(start):
        found = read_safetensors(file, source)
        return found if numpy_shapes else {name: np.atleast_1d(values) for name, values in found.items()}
    magic, _, count = reader.numbers("QQQ")
    if magic != _LIST_MAGIC:
        file.seek(0)
        refuse_lfs_pointer(file.read(64), source)
        raise FormatError(f"{source} is not an MXNet array file: it starts with the wrong bytes.")
    reader.require(4 * count)
    arrays = [reader.array() for _ in range(count)]
    arrays = [each.dense() if isinstance(each, Sparse) and not keeps_sparse else each for each in arrays]
    arrays = [each if numpy_shapes or each.ndim else each.reshape(1) for each in arrays]
    (name_count,) = reader.numbers("Q")
    if name_count not in (0, count):
        raise reader.damaged(f"it has {count} arrays and {name_count} names")
    named = {reader.text(): array for array in arrays[:name_count]}
    if len(named) != name_count:
        raise reader.damaged("two arrays have the same name")
    # The format has no checksum, so a wrong length may show only in where the reading ends.
    reader.require_end()
    return named or arrays


class _Reader:
    """Checks each length against the bytes that are left, before anything is allocated for it."""

    def __init__(self, file: BinaryIO, source: str) -> None:
        self._file = file
        self._source = source
        self._size = file.seek(0, io.SEEK_END)
        file.seek(0)

    def damaged(self, reason: str) -> FormatError:
        return FormatError(f"{self._source} is damaged: {reason}.")

    def require(self, size: int) -> None:
        position = self._file.tell()
        if size > self._size - position:
            raise FormatError(
                f"{self._source} is truncated or damaged: {size} bytes are needed at offset {position}, "
                f"but it ends at {self._size}."
            )

    def require_end(self) -> None:
        if left := self._size - self._file.tell():
            raise self.damaged(f"{left} bytes are left over at its end")

    def numbers(self, codes: str) -> tuple[Any, ...]:
        layout = struct.Struct("<" + codes)
        self.require(layout.size)
        return layout.unpack(self._file.read(layout.size))

    def text(self) -> str:
        (length,) = self.numbers("Q")
        self.require(length)
        try:
            return self._file.read(length).decode()
        except UnicodeDecodeError:
            raise self.damaged("a name is not UTF-8") from None

    def array(self) -> Any:
        (version,) = self.numbers("I")
        if version in (_VERSION_2, _VERSION_3) and (stype := self.numbers("i")[0]) != _DENSE:
            return self._sparse(stype)
        versioned = version in (_VERSION_1, _VERSION_2, _VERSION_3)
        rank = self.numbers("I")[0] if versioned else version
        if rank > _HIGHEST_RANK:
            raise self.damaged(f"an array claims {rank} dimensions")
        if rank == 0 and version != _VERSION_3:
            return np.empty((0,), np.float32)
        shape = self.numbers(f"{rank}{'q' if versioned else 'I'}")
        return self._values(self._dtype(self.numbers("iii")[2], shape), shape)

    def _sparse(self, number: int) -> Sparse:
        if not 0 < number < len(STYPES):
            raise self.damaged(f"an array claims storage type {number}")
        stored, shape = self._shape(), self._shape()
        parts = [(self._dtype(self.numbers("iii")[2], shape), stored)]
        for _ in range(1 + (STYPES[number] == CSR)):
            (flag,), own = self.numbers("i"), self._shape()
            parts.append((self._dtype(flag, own), own))
        values, *indptr, indices = (self._values(self._dtype(FLAG_OF_DTYPE[dtype], own), own) for dtype, own in parts)
        try:
            # MXNet may leave out the `indptr` of an array with no entries.
            if not indices.size:
                return Sparse.zeros(STYPES[number], shape, values.dtype, HOST)
            pointers = indptr[0].astype(INT64, copy=False) if indptr else None
            array = Sparse.of_indices(shape, values, indices.astype(INT64, copy=False), pointers, HOST)
        except ValueError as error:
            raise self.damaged(str(error).rstrip(".")) from None
        if array._keys is None:
            raise self.damaged(f"in a sparse array, {array.flaw}")
        return array

    def _shape(self) -> Shape:
        if (rank := self.numbers("I")[0]) > _HIGHEST_RANK:
            raise self.damaged(f"an array claims {rank} dimensions")
        return self.numbers(f"{rank}q")

    def _dtype(self, flag: int, shape: Shape) -> DType:
        if flag not in DTYPE_OF_FLAG or not all(0 <= length < 2**48 for length in shape):
            raise self.damaged(f"an array claims dtype number {flag} and shape {shape}")
        return DTYPE_OF_FLAG[flag]

    def _values(self, dtype: DType, shape: Shape) -> np.ndarray:
        self.require(math.prod(shape) * dtype.itemsize)
        if math.prod(length or 1 for length in shape) >= 2**56:
            raise self.damaged(f"an array claims shape {shape}")
        array = np.empty(shape, dtype)
        self._file.readinto(array.reshape(-1).view(np.uint8))  # type: ignore[attr-defined]
        return array


def read_lone_array(raw: bytes, source: str, keeps_sparse: bool = False, numpy_shapes: bool = False) -> Any:
    """From the bytes that MXNet pickles an array as: those that it has in a file."""
    file = io.BytesIO(struct.pack("<QQQ", _LIST_MAGIC, 0, 1) + raw + struct.pack("<Q", 0))
    (values,) = read_params(file, source, numpy_shapes, keeps_sparse=keeps_sparse)
    return values
