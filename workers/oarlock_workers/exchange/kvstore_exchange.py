"""A worker's side of the kvstore."""

import contextlib
import pickle
import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cloudpickle
import numpy as np
import ray

from oarlock_engine.ir.arrays import Array, CupyArray
from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import Exchange
from oarlock_workers.exchange.direct_line import DirectLine
from oarlock_workers.exchange.host_store import BufferSpec
from oarlock_workers.exchange.kvstore import GRACE, ExchangeAbortedError


class Meetings:
    """Whatever way the gradients take, workers meet at the kvstore once a step, and it holds them to the deadline.

    The kvstore keeps count of the meetings, so a worker may come to them through several of these in turn.
    """

    def __init__(self, kvstore: Any, rank: int, buckets: Sequence[slice], deadline: float) -> None:
        self.rank = rank
        self._kvstore = kvstore
        self._timeout = deadline + GRACE
        self._buckets = buckets
        self._pushed = 0
        self._address = self.answer(kvstore.line.remote())
        with self._explaining():
            self._line = DirectLine(self._address, self._timeout)
        self.word: Any = None

    def gather(self, value: Any, to_all: bool = True) -> list[Any]:
        return self._meet(value, to_all or self.rank == 0)

    def _newly_finished(self, last: int) -> range:
        finished = range(self._pushed, last + 1)
        self._pushed = max(self._pushed, last + 1)
        return finished

    def _remaining(self) -> range:
        remaining, self._pushed = range(self._pushed, len(self._buckets)), 0
        return remaining

    def _meet(self, value: Any, wants_values: bool, summed: int = 0) -> list[Any]:
        value, word = _pickled(value), _pickled(self.word)
        with self._explaining():
            answer = self._line.call("meet", self.rank, value, word, wants_values, summed)
        self.word = _unpickled(answer.word)
        return [_unpickled(each) for each in answer.values]

    def answer(self, reference: Any) -> Any:
        with self._explaining():
            return ray.get(reference, timeout=self._timeout)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except TimeoutError:
            raise ExchangeAbortedError(f"The kvstore did not answer within {self._timeout:g} s.") from None
        except (ray.exceptions.RayError, OSError) as error:
            raise ExchangeAbortedError(f"The kvstore was lost: {str(error).splitlines()[0]}") from None


def _pickled(value: Any) -> bytes:
    return b"" if value is None else cloudpickle.dumps(value)


def _unpickled(data: bytes) -> Any:
    return pickle.loads(data) if data else None


class HostExchange(Meetings, Exchange):
    """Kernels write their gradients straight into memory that is shared with this host's part of the kvstore."""

    def __init__(self, kvstore: Any, rank: int, device: Device, layout: FlatLayout, deadline: float) -> None:
        super().__init__(kvstore, rank, layout.buckets() or [slice(0, 0)], deadline)
        self._device = device
        self._summed = 0
        """Buckets since the start, up to the last pull."""
        where = ray.get_runtime_context().get_node_id(), socket.gethostname()
        place = self.answer(kvstore.join.remote(rank, *where, BufferSpec(layout.size, layout.dtype, self._buckets)))
        with self._explaining():
            self._host = self._line if place.line == self._address else DirectLine(place.line, self._timeout)
        own, total = place.gradients.open(), place.total.open()
        self._is_shared = own is not None and total is not None
        if own is None or total is None:
            own = total = np.zeros((1, layout.size), layout.dtype)
        self.gradients, self._outgoing, self._total = own[0], own[0], total[0]
        self.route = "shared memory" if self._is_shared else "a socket"

    def push(self, bucket: int) -> None:
        if finished := self._newly_finished(bucket):
            self._announce(finished.stop)

    def pull(self, note: Any = None) -> tuple[Array, list[Any]]:
        self._remaining()
        return self._total, self._sum(note)

    def _announce(self, buckets: int) -> None:
        if self._is_shared:
            self._tell_host(self._summed + buckets)

    def _tell_host(self, *progress: Any) -> None:
        # If it has gone, the meeting says so, and names the host.
        with contextlib.suppress(OSError):
            self._host.tell("push", self.rank, *progress)

    def _sum(self, note: Any) -> list[Any]:
        self._summed += len(self._buckets)
        self._tell_host(self._summed, None if self._is_shared else self._outgoing)
        notes = self._meet(note, self.rank == 0, self._summed)
        if not self._is_shared:
            with self._explaining():
                self._total[:] = self._host.call("total")
        return notes


class GpuExchange(HostExchange):
    """Each bucket is copied to the host on a stream of its own, and announced by a thread, while backward goes on."""

    overlaps = True

    def __init__(self, kvstore: Any, rank: int, device: Device, layout: FlatLayout, deadline: float) -> None:
        super().__init__(kvstore, rank, device, layout, deadline)
        self._cuda = cuda = device.xp.cuda
        self._announcer = ThreadPoolExecutor(1, "buckets")
        self._under_way: list[Future[None]] = []
        self._pinned: list[np.ndarray] = []
        with device.active():
            self.gradients: CupyArray = device.zeros((layout.size,), layout.dtype)
            self._stream = cuda.Stream(non_blocking=True)
            for row in (self._outgoing, self._total) if self._is_shared else ():
                # Memory that cannot be pinned still works, but its copies block.
                with contextlib.suppress(cuda.runtime.CUDARuntimeError):
                    cuda.runtime.hostRegister(row.ctypes.data, row.nbytes, 0)
                    self._pinned.append(row)

    def push(self, bucket: int) -> None:
        if finished := self._newly_finished(bucket):
            arrived = self._download(finished)
            self._under_way.append(self._announcer.submit(self._announce_after, arrived, finished.stop))

    def pull(self, note: Any = None) -> tuple[Array, list[Any]]:
        self._download(self._remaining()).synchronize()
        while self._under_way:
            self._under_way.pop().result(self._timeout)
        notes = self._sum(note)
        with self._device.active():
            # The host's copy cannot change under this one: the next download waits for it, and the next sum for that.
            self.gradients.set(self._total)
        return self.gradients, notes

    def close(self) -> None:
        self._announcer.shutdown(wait=False)
        with self._device.active(), contextlib.suppress(self._cuda.runtime.CUDARuntimeError):
            self._device.synchronize()
            while self._pinned:
                self._cuda.runtime.hostUnregister(self._pinned[-1].ctypes.data)
                self._pinned.pop()

    def _download(self, buckets: range) -> Any:
        """The event that marks their arrival."""
        with self._device.active():
            self._stream.wait_event(self._cuda.get_current_stream().record())
            for part in (self._buckets[bucket] for bucket in buckets):
                self.gradients[part].get(stream=self._stream, out=self._outgoing[part], blocking=False)
            return self._stream.record()

    def _announce_after(self, arrived: Any, buckets: int) -> None:
        with self._device.active():
            arrived.synchronize()
        self._announce(buckets)


def kvstore_exchange(kvstore: Any, rank: int, device: Device, layout: FlatLayout, deadline: float) -> HostExchange:
    return (GpuExchange if device.kind == "gpu" else HostExchange)(kvstore, rank, device, layout, deadline)
