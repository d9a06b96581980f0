"""Values that pass between processes in shared memory. The socket carries only each memory's descriptor.

    memory = u64 count, (u64 offset, u64 length)..., the pickle, the buffer of each array...

The memory has no name, so it goes with its last user however that ends, and /dev/shm's size does not limit it.
"""

import ctypes
import io
import mmap
import os
import pickle
import socket
import struct
import tempfile
import weakref
from typing import Any, BinaryIO

import numpy as np

from oarlock_mx.context import cpu
from oarlock_mx.ndarray.ndarray import NDArray

_LEAST_MAPPED = 2**18
"""Smaller buffers are copied out, so that labels which a program keeps do not hold their images' memory."""
_COUNT, _EXTENT = struct.Struct("<Q"), struct.Struct("<QQ")

# Python's mmap keeps a descriptor open, so a program that kept a thousand batches would run out of them.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, NDArray) or type(value) is not value._kind or not isinstance(value._data, np.ndarray):
            return NotImplemented
        # Programs ask for cpu_shared to get a batch across, and then use it with weights that are on cpu().
        return value._kind, (value._data, cpu() if value.context.device_type == "cpu_shared" else value.context)


def send(channel: socket.socket, value: Any) -> None:
    pickled, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(pickled, 5, buffer_callback=buffers.append).dump(value)
    parts = [pickled.getbuffer(), *(buffer.raw() for buffer in buffers)]
    with _new_memory() as memory:
        table = [_COUNT.pack(len(parts))]
        memory.seek(_COUNT.size + _EXTENT.size * len(parts))
        for part in parts:
            if len(part) >= _LEAST_MAPPED:
                memory.seek(-memory.tell() % mmap.ALLOCATIONGRANULARITY, os.SEEK_CUR)
            table.append(_EXTENT.pack(memory.tell(), len(part)))
            memory.write(part)
        memory.seek(0)
        memory.write(b"".join(table))
        memory.flush()
        socket.send_fds(channel, [b"."], [memory.fileno()])


def receive(channel: socket.socket) -> Any:
    mark, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    if not mark:
        raise EOFError("The other process has ended.")
    if not descriptors:
        raise OSError("A batch cannot be received, since this process has too many open files. Raise `ulimit -n`.")
    with open(descriptors[0], "rb") as memory:
        memory.seek(0)
        (count,) = _COUNT.unpack(memory.read(_COUNT.size))
        pickled, *buffers = [_part(memory, *at) for at in _EXTENT.iter_unpack(memory.read(_EXTENT.size * count))]
    return pickle.loads(pickled, buffers=buffers)


def _new_memory() -> BinaryIO:
    return open(os.memfd_create("oarlock-batch"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


def _part(memory: io.BufferedReader, offset: int, length: int) -> Any:
    if length < _LEAST_MAPPED:
        memory.seek(offset)
        return bytearray(memory.read(length))
    address = _libc.mmap(None, length, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE, memory.fileno(), offset)
    if address == -1:
        raise MemoryError(f"A batch's {length} bytes cannot be mapped: {os.strerror(ctypes.get_errno())}.")
    mapped = (ctypes.c_char * length).from_address(address)
    weakref.finalize(mapped, _libc.munmap, address, length).atexit = False
    return mapped
