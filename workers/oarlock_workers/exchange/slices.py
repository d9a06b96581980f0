"""Summing a buffer over hosts, each of which owns a slice of it.

A host sends every other its part of that one's slice, adds up what it is sent, and sends that sum to all. So with H
hosts its link carries 2 (H - 1) / H of the buffer each way. All hosts cut the buffer alike and go through it in the
same order, so the links carry the numbers alone, straight from and into the shared memory.
"""

import asyncio
import contextlib
import functools
import itertools
import queue
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from oarlock_workers.exchange import links
from oarlock_workers.exchange.summing import sum_in_order

_CHUNK_BYTES = 2**20
"""Large enough that Python's share is small, and small enough to be summed and sent on while it is in cache."""
_CALLER = struct.Struct("<I?")
"""A link starts with the first rank of the host that made it, and whether it is for sums or for parts."""


class Peer(NamedTuple):
    first_rank: int
    address: links.Address


class _Work(NamedTuple):
    part: np.ndarray
    total: np.ndarray
    stripes: list[list[slice]]
    """Each has a chunk of every host's slice."""
    countdown: Iterator[int]
    """Of the stages that have yet to finish it."""


class _BrokenLinkError(Exception):
    pass


class SliceSums:
    """Three threads work at once, on a chunk each: one sends parts, one sums, and one receives the others' sums.

    Parts and sums have links of their own. At each turn a host sends to the one that is n places after it, and receives
    from the one n places before. So no two send to the same host at once, and none waits for another in a circle.
    """

    def __init__(self, timeout: float, on_summed: Callable[[], None], on_broken: Callable[[int, str], None]) -> None:
        """Its threads call `on_summed` for each `start`, in order, or `on_broken` with a peer's first rank and why."""
        self._timeout = timeout
        self._on_summed, self._on_broken = on_summed, on_broken
        self._links: dict[tuple[int, bool], socket.socket] = {}
        self._called = asyncio.Event()
        self._listener = links.Listener(self._take_link)
        self.address = self._listener.address
        self._queues: list[queue.SimpleQueue[_Work | None]] = [queue.SimpleQueue() for _ in range(3)]
        self._finishing = threading.Lock()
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
                for peer, for_sums in itertools.product(peers[:own], (False, True)):
                    link = await asyncio.to_thread(links.connect, peer.address, self._timeout)
                    links.send(link, _CALLER.pack(own_rank, for_sums))
                    self._links[peer.first_rank, for_sums] = link
                while len(self._links) < 2 * len(turns):
                    await self._called.wait()
                    self._called.clear()
        self._arrivals = [np.empty(_CHUNK_BYTES, np.uint8) for _ in peers]
        for stage, works in zip((self._send_parts, self._sum, self._receive_sums), self._queues):
            threading.Thread(target=self._run, args=(stage, works), name=stage.__name__, daemon=True).start()

    def start(self, part: np.ndarray, total: np.ndarray) -> None:
        """Sum this host's `part` and the others' into `total`, which may be the same array."""
        stripes = _stripes(len(part), len(self._ranks), _CHUNK_BYTES // part.itemsize)
        work = _Work(part, total, stripes, reversed(range(len(self._queues))))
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

    async def _take_link(self, link: socket.socket) -> None:
        with contextlib.suppress(OSError):
            caller = _CALLER.unpack(await asyncio.wait_for(links.read(link, _CALLER.size), self._timeout))
            links.set_deadline(link, self._timeout)
            self._links[caller] = link
            self._called.set()

    def _run(self, stage: Callable[[_Work, list[slice]], None], works: "queue.SimpleQueue[_Work | None]") -> None:
        try:
            while work := works.get():
                for stripe in work.stripes:
                    stage(work, stripe)
                with self._finishing:
                    if not next(work.countdown):
                        self._on_summed()
        except _BrokenLinkError as error:
            # The other links stay open, or the hosts at their ends would take this one for the culprit.
            self._on_broken(*error.args)

    def _send_parts(self, work: _Work, stripe: list[slice]) -> None:
        for host in self._targets:
            self._move(links.send, host, work.part[stripe[host]], for_sums=False)

    def _sum(self, work: _Work, stripe: list[slice]) -> None:
        part, total = work.part[stripe[self._own]], work.total[stripe[self._own]]
        parts = [arrival[: part.nbytes].view(part.dtype) for arrival in self._arrivals]
        if work.part is work.total and len(parts) > 2:
            # A partial sum could overwrite it before its turn.
            parts[self._own][:] = part
        else:
            parts[self._own] = part
        for host in self._sources:
            self._move(links.receive_into, host, parts[host], for_sums=False)
        sum_in_order(total, dict(zip(self._ranks, parts)))
        for host in self._targets:
            self._move(links.send, host, total, for_sums=True)

    def _receive_sums(self, work: _Work, stripe: list[slice]) -> None:
        for host in self._sources:
            self._move(links.receive_into, host, work.total[stripe[host]], for_sums=True)

    def _move(
        self, move: Callable[[socket.socket, memoryview], None], host: int, chunk: np.ndarray, for_sums: bool
    ) -> None:
        if not len(chunk):
            return
        rank, thread = self._ranks[host], threading.current_thread().name
        self.waits_for[thread] = rank
        try:
            move(self._links[rank, for_sums], chunk.view(np.uint8).data)
        except OSError as error:
            raise _BrokenLinkError(rank, str(error)) from None
        del self.waits_for[thread]


@functools.cache
def _stripes(size: int, hosts: int, longest: int) -> list[list[slice]]:
    count = -(-size // (hosts * longest)) * hosts
    chunks = [slice(size * at // count, size * (at + 1) // count) for at in range(count)]
    return [chunks[first : first + hosts] for first in range(0, count, hosts)]
