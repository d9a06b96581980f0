"""Bringing batches to a device while it is still busy with the one before."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array, CupyArray
from oarlock_engine.ir.byte_images import ByteImages
from oarlock_engine.ir.devices import Device

Parts = Sequence[Mapping[str, Array]]
"""The inputs of each shard."""
_ALIGNMENT = 256


class Inbox:
    """On the host, a batch is already where it is needed."""

    def stage(self, parts: Parts) -> AbstractContextManager[Parts]:
        """Start the transfer, on any thread. Use the arrays inside the context, and stage at most one batch ahead."""
        return contextlib.nullcontext(parts)


class _Slot:
    def __init__(self, cuda: Any) -> None:
        self.pinned: Array = np.empty(0, np.uint8)
        self.memory: CupyArray = None
        self.uploaded = cuda.Event(block=True, disable_timing=True)
        self.consumed = cuda.Event(block=True, disable_timing=True)


def _arrays_of(feed: Array) -> list[Array]:
    return [feed.pixels, feed.settings] if isinstance(feed, ByteImages) else [feed]


class PinnedInbox(Inbox):
    """Two pinned buffers and two on the GPU, filled in turn on a stream of their own."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._cuda = device.xp.cuda
        with device.active():
            self._stream = self._cuda.Stream(non_blocking=True)
            self._slots = itertools.cycle([_Slot(self._cuda), _Slot(self._cuda)])

    def stage(self, parts: Parts) -> AbstractContextManager[Parts]:
        slot = next(self._slots)
        arrays = [array for part in parts for feed in part.values() for array in _arrays_of(feed)]
        sizes = [-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in arrays]
        starts, total = iter([0, *itertools.accumulate(sizes)]), sum(sizes)

        def place(array: Array) -> Array:
            start = next(starts)
            span, dtype = slice(start, start + array.nbytes), array.dtype.newbyteorder("=")
            slot.pinned[span].view(dtype).reshape(array.shape)[...] = array
            return slot.memory[span].view(dtype).reshape(array.shape)

        def placed(feed: Array) -> Array:
            return ByteImages(*map(place, _arrays_of(feed))) if isinstance(feed, ByteImages) else place(feed)

        with self._device.active():
            slot.uploaded.synchronize()
            if total > slot.pinned.size:
                self._grow(slot, total)
            staged = [{name: placed(feed) for name, feed in part.items()} for part in parts]
            if total:
                self._stream.wait_event(slot.consumed)
                slot.memory[:total].set(slot.pinned[:total], stream=self._stream)
                slot.uploaded.record(self._stream)
        return self._using(slot, staged)

    def _grow(self, slot: _Slot, size: int) -> None:
        import cupyx

        slot.consumed.synchronize()
        # The pools keep outgrown blocks, so batches that vary in size must not outgrow many.
        size = max(size, slot.pinned.size * 3 // 2)
        slot.pinned = cupyx.empty_pinned((size,), np.uint8)
        # From the copy stream's own part of the pool: a block that the compute stream freed may still be in use there.
        with self._stream:
            slot.memory = self._device.xp.empty((size,), np.uint8)

    @contextlib.contextmanager
    def _using(self, slot: _Slot, staged: Parts) -> Iterator[Parts]:
        with self._device.active():
            self._cuda.get_current_stream().wait_event(slot.uploaded)
            try:
                yield staged
            finally:
                slot.consumed.record(self._cuda.get_current_stream())


def inbox_for(device: Device) -> Inbox:
    return PinnedInbox(device) if device.kind == "gpu" else Inbox()
