"""Device memory, which is host memory that is aligned, poisoned and accounted for, and pinned host memory."""

import collections
import contextlib
import weakref

import numpy as np

from cupy._devices import capacity, require_device, this_thread
from cupy.simulation import HazardError

ALIGNMENT = 256
POISON = 0xFF
"""Repeated, this byte is a NaN of every float type."""

live_blocks = {}
bytes_in_use = collections.Counter()
pinned_ranges = {}


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")
        self._arguments = size, total, limit

    def __reduce__(self):
        return type(self), self._arguments


class Block:
    """One allocation. A graph that refers to it can tell whether it has been given back."""

    def __init__(self, size, pool):
        padded = np.empty(size + ALIGNMENT, np.uint8)
        start = padded.ctypes.data
        skip = -start % ALIGNMENT
        self.bytes = padded[skip : skip + size]
        self.bytes.fill(POISON)
        self.address = start + skip
        self.device_id = this_thread.device
        self.pool = weakref.ref(pool)
        self.released_in = None
        """The pool's generation when the last array over the block went."""

    def is_reserved(self):
        """Whether nothing else can have been given this memory: it is in use, or rests in a private pool."""
        pool = self.pool()
        rests = pool is not None and pool is not default_pool and pool._generation == self.released_in
        return self.released_in is None or rests


class Lease:
    """Arrays hold this, and recorded work holds only its block, since a real graph keeps no memory alive."""

    def __init__(self, block):
        self.block = block
        self.ptr, self.size, self.device_id = block.address, block.bytes.size, block.device_id
        live_blocks[block.address] = block
        bytes_in_use[self.device_id] += self.size

    def __del__(self, live_blocks=live_blocks, bytes_in_use=bytes_in_use):
        del live_blocks[self.ptr]
        bytes_in_use[self.device_id] -= self.size
        pool = self.block.pool()
        self.block.released_in = -1 if pool is None else pool._generation
        if pool is not None:
            pool._used -= self.size


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem = mem
        self.ptr = mem.ptr + offset if mem.size else 0
        self.device_id = mem.device_id

    def __int__(self):
        return self.ptr


class MemoryPool:
    def __init__(self):
        self._used = self._held = self._generation = 0

    def malloc(self, size):
        require_device(this_thread.device)
        if bytes_in_use[this_thread.device] + size > capacity():
            raise OutOfMemoryError(size, bytes_in_use[this_thread.device])
        lease = Lease(Block(size, self))
        self._used += size
        self._held = max(self._held, self._used)
        return MemoryPointer(lease, 0)

    def free_all_blocks(self):
        self._generation += 1
        self._held = self._used

    def used_bytes(self):
        return self._used

    def total_bytes(self):
        return self._held

    def free_bytes(self):
        return self._held - self._used


default_pool = MemoryPool()


def get_default_memory_pool():
    return default_pool


def allocate(size):
    return (this_thread.allocator or default_pool.malloc)(size).mem


@contextlib.contextmanager
def using_allocator(allocator=None):
    outer, this_thread.allocator = this_thread.allocator, allocator
    try:
        yield
    finally:
        this_thread.allocator = outer


def view_at(pointer, shape, strides, dtype, role, alignment=None):
    """The block that holds a library's raw `pointer`, and a NumPy view from there. Strides count elements."""
    if type(pointer) is not int:
        raise TypeError(f"{role} must be an address, as a Python int, not {type(pointer).__name__}.")
    itemsize = np.dtype(dtype).itemsize
    span = itemsize * (1 + sum((length - 1) * stride for length, stride in zip(shape, strides)))
    for block in live_blocks.copy().values():
        offset = pointer - block.address
        if 0 <= offset < block.bytes.size:
            break
    else:
        raise HazardError(f"{role} is {pointer:#x}, which is not in any live device allocation.")
    if offset + span > block.bytes.size:
        raise HazardError(f"{role} spans {span} bytes, but its allocation ends after {block.bytes.size - offset}.")
    if block.device_id != this_thread.device:
        raise HazardError(f"{role} is on device {block.device_id}, but device {this_thread.device} is current.")
    if pointer % (alignment or itemsize):
        raise HazardError(f"{role} is not aligned to {alignment or itemsize} bytes.")
    return block, np.ndarray(shape, dtype, block.bytes, offset, [stride * itemsize for stride in strides])


def is_pinned(host):
    start = host.ctypes.data
    return any(base <= start and start + host.nbytes <= base + size for base, size in pinned_ranges.copy().items())


def empty_pinned(shape, dtype=float, order="C"):
    host = np.empty(shape, dtype, order)
    poison(host)
    pinned_ranges[host.ctypes.data] = host.nbytes
    weakref.finalize(host, pinned_ranges.pop, host.ctypes.data, None)
    return host


def poison(host):
    host.ravel("K").view(np.uint8).fill(POISON)
