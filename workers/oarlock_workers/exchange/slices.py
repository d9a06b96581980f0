"""Summing a buffer over hosts, each of which owns a slice of it.

A host sends every other its part of that one's slice, adds up what it is sent, and sends that sum to all. So with H
hosts its link carries 2 (H - 1) / H of the buffer each way. All hosts cut the buffer alike and go through it in the
same order, so the links carry the numbers alone, straight from and into the shared memory.
"""

import asyncio
import contextlib
import queue
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from oarlock_workers.exchange import links
from oarlock_workers.exchange.shared_memory import SharedRows
from oarlock_workers.exchange.summing import sum_in_order

_CHUNK_BYTES = 2**21
"""Large enough that Python's share is small, and small enough to be summed while it is in cache."""
_AHEAD = 2
"""Stripes of parts that go before the first sum does, so that a link is busy while that is made."""
_CALLER = struct.Struct("<I")
"""A link starts with the first rank of the host that made it."""


class Row(NamedTuple):
    values: np.ndarray
    file: BinaryIO
    """The same memory. From a file, the kernel sends pages without copying them."""

    @classmethod
    def of(cls, shared: SharedRows) -> "Row":
        if (rows := shared.open_in_huge_pages()) is None:
            raise MemoryError(f"{socket.gethostname()} could not map shared memory for {shared.shape[1]} gradients.")
        return cls(rows[0], open(shared.path, "rb", buffering=0))


class Peer(NamedTuple):
    first_rank: int
    address: links.Address


Stripe = list[slice]
"""A chunk of every host's slice."""


class _Work(NamedTuple):
    part: Row
    total: Row
    stripes: list[Stripe]


class _BrokenLinkError(Exception):
    pass


class SliceSums:
    """One thread sends, while another receives and sums.

    At each turn a host sends to the one that is n places after it, and receives from the one n places before. So no
    two send to the same host at once, and none waits for another in a circle.

    What was sent must not change until it has been received. That holds for a part that is overwritten by its sum, and
    for the rest if no host starts on the same memory again before all have finished.
    """

    def __init__(self, timeout: float, on_summed: Callable[[], None], on_broken: Callable[[int, str], None]) -> None:
        """Its threads call `on_summed` for each `start`, in order, or `on_broken` with a peer's first rank and why."""
        self._timeout = timeout
        self._on_summed, self._on_broken = on_summed, on_broken
        self._links: dict[int, socket.socket] = {}
        self._called = asyncio.Event()
        self._listener = links.LinkListener(self._take_link)
        self.address = self._listener.address
        self._queues: list[queue.SimpleQueue[_Work | None]] = [queue.SimpleQueue() for _ in range(2)]
        self._sums_made = threading.Semaphore(0)
        self.waits_for: dict[str, int] = {}
        """The first rank of the host that each thread is sending to or receiving from, if any."""

    async def link(self, peers: Sequence[Peer], own_rank: int) -> None:
        """`peers` are all the hosts, in order. Each calls those before it."""
        self._ranks = [peer.first_rank for peer in peers]
        self._own = own = self._ranks.index(own_rank)
        turns = range(1, len(peers))
        self._targets = [(own + turn) % len(peers) for turn in turns]
        self._sources = [(own - turn) % len(peers) for turn in turns]
        with contextlib.closing(self._listener):
            async with asyncio.timeout(self._timeout):
                for peer in peers[:own]:
                    link = await asyncio.to_thread(links.connect, peer.address, self._timeout)
                    links.send(link, _CALLER.pack(own_rank))
                    self._links[peer.first_rank] = link
                while len(self._links) < len(turns):
                    await self._called.wait()
                    self._called.clear()
        self._arrivals = [np.empty(_CHUNK_BYTES, np.uint8) for _ in peers]
        for stage, works in zip((self._send, self._receive), self._queues):
            threading.Thread(target=self._run, args=(stage, works), name=stage.__name__, daemon=True).start()

    def start(self, part: Row, total: Row, bucket: slice) -> None:
        """Sum that much of this host's `part` and the others' into `total`, which may be the same row."""
        work = _Work(part, total, _stripes(bucket, len(self._ranks), _CHUNK_BYTES // part.values.itemsize))
        for works in self._queues:
            works.put(work)

    def close(self) -> None:
        self._listener.close()
        for works in self._queues:
            works.put(None)
        for link in self._links.values():
            # Closing it would not wake a thread that waits on it.
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
        self._sums_made.release()

    async def _take_link(self, link: socket.socket) -> None:
        with contextlib.suppress(OSError):
            (caller,) = _CALLER.unpack(await asyncio.wait_for(links.read(link, _CALLER.size), self._timeout))
            links.set_deadline(link, self._timeout)
            self._links[caller] = link
            self._called.set()

    def _run(self, stage: Callable[[_Work], None], works: "queue.SimpleQueue[_Work | None]") -> None:
        try:
            while work := works.get():
                stage(work)
        except _BrokenLinkError as error:
            # The other links stay open, or the hosts at their ends would take this one for the culprit.
            self._on_broken(*error.args)

    def _send(self, work: _Work) -> None:
        size = work.part.values.itemsize
        for stripe, is_summed in _in_order(work.stripes):
            if is_summed:
                # The other thread's wait has a deadline. It reports what held it up, and `close` then ends this one.
                self._sums_made.acquire()
            for host in self._targets:
                row, chunk = (work.total, stripe[self._own]) if is_summed else (work.part, stripe[host])
                with self._link_to(host) as link:
                    links.send_file(link, row.file, chunk.start * size, chunk.stop * size)

    def _receive(self, work: _Work) -> None:
        for stripe, is_summed in _in_order(work.stripes):
            if is_summed:
                self._receive_from_each([work.total.values[chunk] for chunk in stripe])
            else:
                self._sum(work, stripe[self._own])
                self._sums_made.release()
        self._on_summed()

    def _sum(self, work: _Work, chunk: slice) -> None:
        part, total = work.part.values[chunk], work.total.values[chunk]
        parts = [arrival[: part.nbytes].view(part.dtype) for arrival in self._arrivals]
        if work.part is not work.total:
            # One of the first two may arrive where the sum is wanted, which saves a pass over memory.
            parts[0 if self._own else 1] = total
        elif self._own > 1:
            # A partial sum would overwrite it before its turn.
            parts[self._own][:] = part
            part = parts[self._own]
        parts[self._own] = part
        self._receive_from_each(parts)
        sum_in_order(total, dict(zip(self._ranks, parts)))

    def _receive_from_each(self, targets: Sequence[np.ndarray]) -> None:
        for host in self._sources:
            with self._link_to(host) as link:
                links.receive_into(link, targets[host].view(np.uint8).data)

    @contextlib.contextmanager
    def _link_to(self, host: int) -> Iterator[socket.socket]:
        rank, thread = self._ranks[host], threading.current_thread().name
        self.waits_for[thread] = rank
        try:
            yield self._links[rank]
        except OSError as error:
            raise _BrokenLinkError(rank, f"{error.strerror}." if error.strerror else str(error)) from None
        del self.waits_for[thread]


def _stripes(bucket: slice, hosts: int, longest: int) -> list[Stripe]:
    size = bucket.stop - bucket.start
    count = -(-size // (hosts * longest)) * hosts
    chunks = [slice(bucket.start + size * at // count, bucket.start + size * (at + 1) // count) for at in range(count)]
    return [chunks[first : first + hosts] for first in range(0, count, hosts)]


def _in_order(stripes: Sequence[Stripe]) -> Iterator[tuple[Stripe, bool]]:
    """Each goes over the links twice: as parts, and then summed."""
    for at in range(len(stripes) + _AHEAD):
        if at < len(stripes):
            yield stripes[at], False
        if at >= _AHEAD:
            yield stripes[at - _AHEAD], True
