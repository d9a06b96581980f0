"""One host's part of the kvstore: its workers' gradients, their sum, and its slice of the sum over all hosts."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import ray

from oarlock_engine.ir.arrays import DType
from oarlock_engine.support.threads import usable_cores
from oarlock_workers.exchange.direct_line import DirectLine, listen
from oarlock_workers.exchange.links import Address
from oarlock_workers.exchange.shared_memory import SharedRows
from oarlock_workers.exchange.slices import Peer, Row, SliceSums
from oarlock_workers.exchange.summing import sum_in_order

_LEAST_PER_THREAD = 2**18
_MOST_THREADS = 8


class BufferSpec(NamedTuple):
    size: int
    dtype: DType
    buckets: Sequence[slice]


class Place(NamedTuple):
    """Where a worker writes its gradients, reads their sum, and says how far it has come."""

    gradients: SharedRows
    total: SharedRows
    line: Address


class HostStore:
    """Progress is counted in buckets since the start, which every worker finishes in the same order at every step."""

    def __init__(self, spec: BufferSpec, timeout: float, tell: Callable[..., None], line: Address) -> None:
        """`tell` passes a call on to the first kvstore, from any thread. At `line`, workers call `push`."""
        self._spec = spec
        self._timeout = timeout
        self._tell = tell
        self._line = line
        self._shared: list[SharedRows] = []
        self._total = self._new_row()
        self._rows: dict[int, Row] = {}
        self._pushed: dict[int, int] = {}
        self._started = self._summed = 0
        self._is_linked = False
        self._slices: SliceSums | None = None
        self._summing: asyncio.Task[None] | None = None
        self._thread_count = min(usable_cores(), _MOST_THREADS)
        self._threads = ThreadPoolExecutor(self._thread_count, "sum")

    async def join(self, rank: int) -> Place:
        self._rows[rank], self._pushed[rank] = self._new_row(), 0
        return Place(self._shared[-1], self._shared[0], self._line)

    async def listen_for_hosts(self) -> Peer:
        own = min(self._rows)
        self._slices = SliceSums(
            self._timeout, self._count_sum, lambda other, why: self._tell("lose_link", own, other, why)
        )
        return Peer(own, self._slices.address)

    async def link(self, peers: Sequence[Peer]) -> None:
        """Every worker has joined. Alone, a host has no peers."""
        if self._slices:
            await self._slices.link(peers, min(self._rows))
        self._is_linked = True
        self._go_on()

    async def push(self, rank: int, pushed: int, values: np.ndarray | None = None) -> None:
        """A worker that cannot reach the shared memory sends the `values` of its whole row."""
        if values is not None:
            self._rows[rank].values[:] = values
        self._pushed[rank] = pushed
        self._go_on()

    async def total(self) -> np.ndarray:
        """For a worker that cannot reach the shared memory."""
        return self._total.values

    async def waits_for(self) -> list[int]:
        """The first ranks of the hosts that its links are waiting for."""
        return list(self._slices.waits_for.copy().values()) if self._slices else []

    async def close(self) -> None:
        self._is_linked = False
        if self._slices:
            self._slices.close()

    def _new_row(self) -> Row:
        self._shared.append(SharedRows.create((1, self._spec.size), self._spec.dtype))
        return Row.of(self._shared[-1])

    def _has_work(self) -> bool:
        return self._is_linked and self._started < min(self._pushed.values())

    def _go_on(self) -> None:
        if self._has_work() and (self._summing is None or self._summing.done()):
            self._summing = asyncio.create_task(self._sum_finished_buckets())

    async def _sum_finished_buckets(self) -> None:
        while self._has_work():
            if not self._started:
                for shared in self._shared:
                    shared.release_name()
            bucket = self._spec.buckets[self._started % len(self._spec.buckets)]
            self._started += 1
            if self._slices and len(self._rows) == 1:
                self._slices.start(self._rows[min(self._rows)], self._total, bucket)
                continue
            await self._sum_rows(bucket)
            if self._slices:
                self._slices.start(self._total, self._total, bucket)
            else:
                self._count_sum()

    async def _sum_rows(self, bucket: slice) -> None:
        def add(start: int, stop: int) -> None:
            parts = {rank: row.values[start:stop] for rank, row in self._rows.items()}
            sum_in_order(self._total.values[start:stop], parts)

        size, loop = bucket.stop - bucket.start, asyncio.get_running_loop()
        if not (pieces := min(self._thread_count, size // _LEAST_PER_THREAD)):
            add(bucket.start, bucket.stop)
            return
        bounds = itertools.pairwise(bucket.start + size * piece // pieces for piece in range(pieces + 1))
        await asyncio.gather(*(loop.run_in_executor(self._threads, add, *span) for span in bounds))

    def _count_sum(self) -> None:
        self._summed += 1
        if not self._summed % len(self._spec.buckets):
            self._tell("note_sum", min(self._rows), self._summed)


class KVStoreHost(HostStore):
    """The actor on each host but the first kvstore's, which starts it and with which it ends."""

    def __init__(self) -> None:
        """`open` does the work, since only a call runs on the actor's event loop."""

    async def open(self, spec: BufferSpec, timeout: float, first: Address) -> None:
        line = await asyncio.to_thread(DirectLine, first, timeout)

        def tell(*call: Any) -> None:
            # The workers find out by themselves if the first kvstore has gone.
            with contextlib.suppress(OSError):
                line.tell(*call)

        self._listener = listen(self)
        super().__init__(spec, timeout, tell, self._listener.address)

    async def until_lost(self) -> None:
        """Never returns, so Ray fails the call as soon as this process or its node is lost."""
        await asyncio.Event().wait()


KVStoreHostActor = ray.remote(num_cpus=0)(KVStoreHost)
