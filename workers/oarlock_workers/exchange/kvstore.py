"""The kvstore actor: where workers meet, and where their gradients are summed.

Each meeting is a round, numbered alike by all workers. Workers on this host leave their gradients in their own row of a
shared matrix, and read the sum from its last row, and they meet over a direct line. The others send arrays, through
Ray's object store.
"""

import asyncio
import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from oarlock_engine.ir.arrays import DType
from oarlock_workers.exchange.direct_line import LineAddress, listen
from oarlock_workers.exchange.shared_memory import SharedRows

_BLOCK = 2**15
"""Elements summed at a time, so that the running total stays in cache."""
_LEAST_PER_THREAD = 2**18
_MOST_THREADS = 8

Parts = Mapping[int, np.ndarray | None]
"""Buckets of gradients by number. None means that it is in the shared row."""


class ExchangeAbortedError(Exception):
    def __init__(self, message: str, worker: int | None = None) -> None:
        super().__init__(message, worker)
        self.message = message
        self.worker = worker

    def __str__(self) -> str:
        return self.message


class Answer(NamedTuple):
    values: list[Any]
    total: "ray.ObjectRef[np.ndarray] | None"
    """The sum, for a worker that does not share memory."""
    word: Any


@dataclasses.dataclass
class _Round:
    values: dict[int, Any] = dataclasses.field(default_factory=dict)
    parts: dict[int, dict[int, np.ndarray]] = dataclasses.field(default_factory=dict)
    sums: dict[int, "asyncio.Future[Any]"] = dataclasses.field(default_factory=dict)
    sums_gradients: bool = False
    complete: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    total: Any = None
    word: Any = None


class KVStoreServer:
    def __init__(self, workers: int, deadline: float) -> None:
        """A round fails if it is still incomplete `deadline` seconds after a worker began to wait for it."""
        self._workers = workers
        self._deadline = deadline
        self._rounds: dict[int, _Round] = {}
        self._finished = -1
        self._aborted: ExchangeAbortedError | None = None
        self._branches: dict[int, Any] = {}
        self._abort_seen = asyncio.Event()
        self._shared: SharedRows | None = None
        self._line: asyncio.Future[LineAddress | None] | None = None
        self._thread_count = min(os.cpu_count() or 1, _MOST_THREADS)
        self._threads = ThreadPoolExecutor(self._thread_count, "sum")

    async def join(self, size: int, dtype: DType, buckets: Sequence[slice]) -> tuple[str, SharedRows]:
        """This actor's node, and the shared matrix."""
        if self._shared is None:
            self._shared = SharedRows.create((self._workers + 1, size), dtype)
            self._rows: Any = self._shared.open()
            self._buckets = buckets
        if (self._shared.shape[1], self._shared.dtype, self._buckets) != (size, dtype, buckets):
            raise ExchangeAbortedError("The workers do not agree on the model's parameters.")
        return ray.get_runtime_context().get_node_id(), self._shared

    async def line(self) -> LineAddress | None:
        """Where workers on this host can call `meet` without going through Ray."""
        self._line = self._line or asyncio.ensure_future(listen(self.meet))
        return await self._line

    async def push(self, number: int, rank: int, parts: Parts) -> None:
        """Start summing each bucket that is now complete. A repeated push changes nothing."""
        if number <= self._finished:
            return
        meeting = self._rounds.setdefault(number, _Round())
        for bucket, values in parts.items():
            arrived = meeting.parts.setdefault(bucket, {})
            if bucket not in meeting.sums:
                arrived.setdefault(rank, self._rows[rank, self._buckets[bucket]] if values is None else values)
                if len(arrived) == self._workers:
                    meeting.sums[bucket] = self._start_sum(bucket, [arrived.pop(at) for at in range(self._workers)])
        self._see_if_complete(meeting)

    async def meet(
        self,
        number: int,
        rank: int,
        parts: Parts | None,
        value: Any,
        wants_values: bool,
        wants_total: bool,
        word: Any = None,
    ) -> Answer:
        """Wait for the round. If it sums gradients, `parts` are those not yet pushed. Asking again changes nothing.

        Every worker is answered with rank 0's `word`.
        """
        if number < self._finished:
            raise ExchangeAbortedError(f"Worker {rank} is at round {number}, but the others are past it.", rank)
        meeting = self._rounds.setdefault(number, _Round())
        if self._aborted is not None and rank not in meeting.values:
            raise self._aborted
        meeting.values.setdefault(rank, value)
        meeting.word = meeting.word if rank else word
        meeting.sums_gradients |= parts is not None
        await self.push(number, rank, parts or {})
        await self._wait_for(meeting)
        for summing in meeting.sums.values():
            await summing
        if number > self._finished:
            self._finished = number
            self._rounds.pop(number - 1, None)
            if number == 0 and self._shared:
                self._shared.release_name()
        if wants_total and meeting.total is None:
            meeting.total = ray.put(self._rows[-1])
        values = [meeting.values[at] for at in range(self._workers)] if wants_values else []
        return Answer(values, meeting.total if wants_total else None, meeting.word)

    async def branch(self, number: int) -> Any:
        """Another kvstore for the same workers, with rounds of its own. It ends, or aborts, with this one."""
        if number not in self._branches:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            self._branches[number] = KVStoreActor.options(scheduling_strategy=here).remote(
                self._workers, self._deadline
            )
            if self._aborted is not None:
                self._branches[number].abort.remote(self._aborted.message)
        return self._branches[number]

    async def until_aborted(self) -> None:
        """Never returns, but raises once the exchange is aborted."""
        await self._abort_seen.wait()
        assert self._aborted is not None
        raise self._aborted

    async def abort(self, message: str, worker: int | None = None) -> None:
        """Fail every round, now and from now on."""
        self._aborted = self._aborted or ExchangeAbortedError(message, worker)
        self._abort_seen.set()
        for branch in self._branches.values():
            branch.abort.remote(message, worker)
        for meeting in self._rounds.values():
            meeting.complete.set()

    def _missing(self, meeting: _Round) -> list[int]:
        """Ray may run a worker's `meet` before its earlier pushes, so being here is not enough."""
        unsummed = [b for b in range(len(self._buckets)) if b not in meeting.sums] if meeting.sums_gradients else []
        return [
            rank
            for rank in range(self._workers)
            if rank not in meeting.values or any(rank not in meeting.parts.get(bucket, ()) for bucket in unsummed)
        ]

    def _see_if_complete(self, meeting: _Round) -> None:
        if len(meeting.values) == self._workers and not self._missing(meeting):
            meeting.complete.set()

    async def _wait_for(self, meeting: _Round) -> None:
        try:
            if self._aborted is None:
                async with asyncio.timeout(self._deadline):
                    await meeting.complete.wait()
        except TimeoutError:
            late = self._missing(meeting)
            if late:
                who = f"Worker{'s' * (len(late) > 1)} {', '.join(map(str, late))}"
                await self.abort(f"{who} kept the others waiting past the deadline of {self._deadline:g} s.", late[0])
        # A worker may well end, and so abort the exchange, just after a last round that the others still wait on.
        if self._aborted is not None and self._missing(meeting):
            raise self._aborted

    def _start_sum(self, bucket: int, parts: list[np.ndarray]) -> "asyncio.Future[Any]":
        total, loop = self._rows[-1, self._buckets[bucket]], asyncio.get_running_loop()
        pieces = min(self._thread_count, len(total) // _LEAST_PER_THREAD)
        if not pieces:
            done = loop.create_future()
            done.set_result(_sum_in_order(total, parts, 0, len(total)))  # type: ignore[func-returns-value]
            return done
        bounds = itertools.pairwise(len(total) * piece // pieces for piece in range(pieces + 1))
        return asyncio.gather(
            *(loop.run_in_executor(self._threads, _sum_in_order, total, parts, *span) for span in bounds)
        )


def _sum_in_order(total: np.ndarray, parts: list[np.ndarray], start: int, stop: int) -> None:
    """Always by rank, so that a run can be repeated to the bit."""
    step = _BLOCK if len(parts) > 2 else max(stop - start, 1)
    with np.errstate(all="ignore"):
        for first in range(start, stop, step):
            block = slice(first, min(first + step, stop))
            np.add(parts[0][block], parts[1][block] if len(parts) > 1 else 0, out=total[block])
            for part in parts[2:]:
                total[block] += part[block]


KVStoreActor = ray.remote(num_cpus=0)(KVStoreServer)
