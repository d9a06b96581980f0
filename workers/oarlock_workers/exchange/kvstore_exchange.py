"""A worker's side of the kvstore."""

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import ray

from oarlock_engine.ir.arrays import Array, CupyArray
from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import Exchange
from oarlock_workers.exchange.direct_line import DirectLine
from oarlock_workers.exchange.kvstore import Answer, ExchangeAbortedError, Parts

GRACE = 30.0
"""How much longer than its deadline the kvstore itself may take to answer."""


class Meetings:
    """Whatever way the gradients take, workers meet at the kvstore once a step, and it holds them to the deadline."""

    def __init__(self, kvstore: Any, rank: int, buckets: Sequence[slice], deadline: float) -> None:
        self.rank = rank
        self._kvstore = kvstore
        self._timeout = deadline + GRACE
        self._buckets = buckets
        self._round = 0
        self._pushed = 0
        self._line: DirectLine | None = None
        self.word: Any = None

    def gather(self, value: Any, to_all: bool = True) -> list[Any]:
        return self._meet(None, value, to_all or self.rank == 0).values

    def _newly_finished(self, last: int) -> range:
        finished = range(self._pushed, last + 1)
        self._pushed = max(self._pushed, last + 1)
        return finished

    def _remaining(self) -> range:
        remaining, self._pushed = range(self._pushed, len(self._buckets)), 0
        return remaining

    def _meet(self, parts: Parts | None, value: Any, wants_values: bool, wants_total: bool = False) -> Answer:
        call = (self._round, self.rank, parts, value, wants_values, wants_total, self.word)
        self._round += 1
        with self._explaining():
            answer = self._line.call(*call) if self._line else self.answer(self._kvstore.meet.remote(*call))
        self.word = answer.word
        return answer

    def _open_line(self) -> None:
        if address := self.answer(self._kvstore.line.remote()):
            with contextlib.suppress(OSError):
                self._line = DirectLine(address, self._timeout)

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


class HostExchange(Meetings, Exchange):
    """On the kvstore's host, kernels write their gradients straight into the shared row."""

    def __init__(self, kvstore: Any, rank: int, device: Device, layout: FlatLayout, deadline: float) -> None:
        super().__init__(kvstore, rank, layout.buckets(), deadline)
        self._device = device
        node, shared = self.answer(kvstore.join.remote(layout.size, layout.dtype, self._buckets))
        self._rows = shared.open() if node == ray.get_runtime_context().get_node_id() else None
        if self._rows is not None:
            self._open_line()
        self._total = None if self._rows is None else self._rows[-1]
        self.route = "the object store" if self._rows is None else "shared memory"
        self.gradients = self._outgoing = (
            np.zeros(layout.size, layout.dtype) if self._rows is None else self._rows[rank]
        )

    def push(self, bucket: int) -> None:
        if finished := self._newly_finished(bucket):
            self._kvstore.push.remote(self._round, self.rank, self._parts(finished))

    def pull(self, note: Any = None) -> tuple[Array, list[Any]]:
        total, notes = self._sum(self._parts(self._remaining()), note)
        if self._rows is not None:
            return total, notes
        # The object store's arrays are read-only, which compiled updates do not take.
        self.gradients[:] = total
        return self.gradients, notes

    def _parts(self, buckets: range) -> Parts:
        return {bucket: self._outgoing[self._buckets[bucket]] if self._rows is None else None for bucket in buckets}

    def _sum(self, parts: Parts, note: Any) -> tuple[np.ndarray, list[Any]]:
        answer = self._meet(parts, note, self.rank == 0, self._rows is None)
        return self.answer(answer.total) if self._total is None else self._total, answer.values


class GpuExchange(HostExchange):
    """Each bucket is copied to the host on a stream of its own, and announced by a thread, while backward goes on."""

    overlaps = True

    def __init__(self, kvstore: Any, rank: int, device: Device, layout: FlatLayout, deadline: float) -> None:
        import cupyx

        super().__init__(kvstore, rank, device, layout, deadline)
        self._cuda = cuda = device.xp.cuda
        self._courier = ThreadPoolExecutor(1, "buckets")
        self._under_way: list[Future[None]] = []
        with device.active():
            self.gradients: CupyArray = device.zeros((layout.size,), layout.dtype)
            self._stream = cuda.Stream(non_blocking=True)
            if self._rows is None:
                self._outgoing, self._incoming = (cupyx.empty_pinned((layout.size,), layout.dtype) for _ in range(2))
            else:
                # Memory that cannot be pinned still works, but its copies block.
                with contextlib.suppress(cuda.runtime.CUDARuntimeError):
                    cuda.runtime.hostRegister(self._rows.ctypes.data, self._rows.nbytes, 0)

    def push(self, bucket: int) -> None:
        if finished := self._newly_finished(bucket):
            self._under_way.append(
                self._courier.submit(self._announce, self._round, finished, self._download(finished))
            )

    def pull(self, note: Any = None) -> tuple[Array, list[Any]]:
        remaining = self._remaining()
        self._download(remaining).synchronize()
        while self._under_way:
            self._under_way.pop().result(self._timeout)
        total, notes = self._sum(self._parts(remaining), note)
        with self._device.active():
            if self._rows is None:
                self._incoming[:] = total
                total = self._incoming
            # The host's copy cannot change under this one: the next download waits for it, and the next sum for that.
            self.gradients.set(total)
        return self.gradients, notes

    def close(self) -> None:
        self._courier.shutdown(wait=False)
        if self._rows is not None:
            with self._device.active(), contextlib.suppress(self._cuda.runtime.CUDARuntimeError):
                self._device.synchronize()
                self._cuda.runtime.hostUnregister(self._rows.ctypes.data)

    def _download(self, buckets: range) -> Any:
        """The event that marks their arrival."""
        with self._device.active():
            self._stream.wait_event(self._cuda.get_current_stream().record())
            for part in (self._buckets[bucket] for bucket in buckets):
                self.gradients[part].get(stream=self._stream, out=self._outgoing[part], blocking=False)
            return self._stream.record()

    def _announce(self, number: int, buckets: range, arrived: Any) -> None:
        with self._device.active():
            arrived.synchronize()
        self._kvstore.push.remote(number, self.rank, self._parts(buckets))


def kvstore_exchange(kvstore: Any, rank: int, device: Device, layout: FlatLayout, deadline: float) -> HostExchange:
    return (GpuExchange if device.kind == "gpu" else HostExchange)(kvstore, rank, device, layout, deadline)
