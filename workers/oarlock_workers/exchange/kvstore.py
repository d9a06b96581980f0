"""The kvstore actor: where workers meet, and what holds them to the deadline.

Gradients are summed by a `HostStore` on each host that has workers: in this actor for its own host, and in an actor
that it starts on each other one. A meeting ends once every worker has come and every host has the sums that they
want. So workers wait nowhere but here, and an abort releases them all.
"""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Iterable
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from oarlock_workers.exchange.direct_line import listen
from oarlock_workers.exchange.host_store import BufferSpec, HostStore, KVStoreHostActor, Place
from oarlock_workers.exchange.links import Address, LinkListener

GRACE = 30.0
"""How much longer than its deadline the kvstore itself may take to answer."""
_LEAST_START_SECONDS = 20.0
"""For another host's actor, however short a step's deadline is."""
_QUESTION_SECONDS = 2.0


class ExchangeAbortedError(Exception):
    def __init__(self, message: str, worker: int | None = None) -> None:
        super().__init__(message, worker)
        self.message = message
        self.worker = worker

    def __str__(self) -> str:
        return self.message


class Answer(NamedTuple):
    values: list[bytes]
    word: bytes


@dataclasses.dataclass
class _Meeting:
    values: dict[int, bytes] = dataclasses.field(default_factory=dict)
    wanted: dict[int, int] = dataclasses.field(default_factory=dict)
    """How many buckets each worker wants to have been summed, since the start."""
    word: bytes = b""
    over: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)
    is_complete: bool = False


@dataclasses.dataclass
class _Host:
    name: str
    store: Any
    """A `HostStore`, or the handle of its actor."""
    opened: "asyncio.Future[Any] | None" = None
    ranks: list[int] = dataclasses.field(default_factory=list)
    summed: int = 0

    def __str__(self) -> str:
        return f"{self.name} ({_workers(self.ranks).lower()})"

    def ask(self, method: str, *arguments: Any) -> Awaitable[Any]:
        call = getattr(self.store, method)
        return call(*arguments) if isinstance(self.store, HostStore) else call.remote(*arguments)


class KVStoreServer:
    def __init__(self, workers: int, deadline: float) -> None:
        """A meeting fails if it is still incomplete `deadline` seconds after a worker began to wait for it."""
        self._workers = workers
        self._deadline = deadline
        self._meeting = _Meeting()
        self._aborted: ExchangeAbortedError | None = None
        self._abort_seen = asyncio.Event()
        self._branches: dict[int, Any] = {}
        self._listener: LinkListener | None = None
        self._spec: BufferSpec | None = None
        self._hosts: dict[str, _Host] = {}
        self._host_of: dict[int, _Host] = {}
        self._joined = 0
        self._tasks: set[asyncio.Future[Any]] = set()

    async def line(self) -> Address:
        """Where workers call `meet`."""
        self._listener = self._listener or listen(self)
        return self._listener.address

    async def join(self, rank: int, node: str, host_name: str, spec: BufferSpec) -> Place:
        """It waits for no other worker. The last to join has the hosts linked."""
        self._spec = self._spec or spec
        if spec != self._spec:
            await self.abort("The workers do not agree on the model's parameters.")
        elif rank in self._host_of:
            await self.abort(f"Worker {rank} joined the kvstore twice.", rank)
        line = await self.line()
        self._stop_if_aborted()
        if node not in self._hosts:
            self._hosts[node] = self._start_host(node, host_name, spec, line)
        self._host_of[rank] = host = self._hosts[node]
        host.ranks.append(rank)
        if host.opened:
            await self._set_up(host, host.opened)
        place = await self._set_up(host, host.ask("join", rank))
        self._joined += 1
        if self._joined == self._workers:
            await self._link_hosts()
        return place

    async def meet(self, rank: int, value: bytes, word: bytes, wants_values: bool, wanted: int) -> Answer:
        """Wait for the other workers, and until `wanted` buckets have been summed. All get rank 0's `word`.

        Values stay pickled, since they may be of classes that only the workers know.
        """
        meeting = self._meeting
        if rank in meeting.values:
            await self.abort(f"Worker {rank} came to one meeting twice.", rank)
        self._stop_if_aborted()
        meeting.values[rank], meeting.wanted[rank] = value, wanted
        meeting.word = meeting.word if rank else word
        self._end_if_complete()
        try:
            # The first to come keeps the deadline for all.
            async with asyncio.timeout(self._deadline if len(meeting.values) == 1 else None):
                await meeting.over.wait()
        except TimeoutError:
            await self._blame(meeting)
        # A worker may well end, and so abort the exchange, just after a last meeting that the others still wait on.
        if not meeting.is_complete:
            self._stop_if_aborted()
        return Answer([meeting.values[at] for at in range(self._workers)] if wants_values else [], meeting.word)

    async def push(self, rank: int, pushed: int, values: np.ndarray | None = None) -> None:
        """As `total`, for the workers of this host, whose one line leads here."""
        await self._host_of[rank].store.push(rank, pushed, values)

    async def total(self) -> np.ndarray:
        return await self._hosts[ray.get_runtime_context().get_node_id()].store.total()

    async def note_sum(self, rank: int, summed: int) -> None:
        self._host_of[rank].summed = summed
        self._end_if_complete()

    async def lose_link(self, rank: int, other: int, why: str) -> None:
        await self.abort(f"The kvstore was lost on {self._host_of[other]}, as seen from {self._host_of[rank]}: {why}")

    async def branch(self, number: int) -> Any:
        """Another kvstore for the same workers, with meetings of its own. It ends, or aborts, with this one."""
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
        self._stop_if_aborted()

    async def abort(self, message: str, worker: int | None = None) -> None:
        """Fail every meeting, now and from now on."""
        if self._aborted is not None:
            return
        self._aborted = ExchangeAbortedError(message, worker)
        self._abort_seen.set()
        self._meeting.over.set()
        for branch in self._branches.values():
            branch.abort.remote(message, worker)
        for host in self._hosts.values():
            self._in_background(host.ask("close"))

    def _stop_if_aborted(self) -> None:
        if self._aborted is not None:
            raise self._aborted.with_traceback(None)

    def _start_host(self, node: str, name: str, spec: BufferSpec, line: Address) -> _Host:
        timeout, loop = self._deadline + GRACE, asyncio.get_running_loop()
        if node == ray.get_runtime_context().get_node_id():

            def tell(method: str, *arguments: Any) -> None:
                asyncio.run_coroutine_threadsafe(getattr(self, method)(*arguments), loop)

            return _Host(name, HostStore(spec, timeout, tell, line))
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        host = _Host(name, KVStoreHostActor.options(scheduling_strategy=there).remote())
        host.opened = self._in_background(host.ask("open", spec, timeout, line))
        self._in_background(self._watch(host))
        return host

    async def _watch(self, host: _Host) -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            await host.ask("until_lost")
        await self.abort(f"The kvstore was lost on {host}: it crashed, was killed, or lost its node.")

    async def _link_hosts(self) -> None:
        hosts, peers = sorted(self._hosts.values(), key=lambda host: min(host.ranks)), []
        if len(hosts) > 1:
            peers = await asyncio.gather(*(self._set_up(host, host.ask("listen_for_hosts")) for host in hosts))
        await asyncio.gather(*(self._set_up(host, host.ask("link", peers)) for host in hosts))

    async def _set_up(self, host: _Host, call: Awaitable[Any]) -> Any:
        """Its result, unless it fails or is late, which aborts the exchange, or something else does."""
        seconds = max(self._deadline, _LEAST_START_SECONDS)
        result = self._in_background(call)
        await _wait_unless(self._abort_seen, result, seconds)
        if not result.done():
            await self.abort(f"The kvstore on {host} did not start and reach the other hosts within {seconds:g} s.")
        elif error := result.exception():
            cause = str(getattr(error, "cause", None) or error).partition("\n")[0]
            await self.abort(f"The kvstore on {host} could not start: {cause}")
        self._stop_if_aborted()
        return result.result()

    def _in_background(self, call: Awaitable[Any]) -> "asyncio.Future[Any]":
        def forget(task: "asyncio.Future[Any]") -> None:
            self._tasks.discard(task)
            # asyncio would log a failure that nobody has looked at, and `_watch` reports a lost host.
            if not task.cancelled():
                task.exception()

        self._tasks.add(task := asyncio.ensure_future(call))
        task.add_done_callback(forget)
        return task

    def _late_workers(self, meeting: _Meeting) -> list[int]:
        wanted = max(meeting.wanted.values())
        return [rank for rank in range(self._workers) if meeting.wanted.get(rank, -1) < wanted]

    def _late_hosts(self, meeting: _Meeting) -> list[_Host]:
        return [host for host in self._hosts.values() if host.summed < meeting.wanted[0]]

    def _end_if_complete(self) -> None:
        meeting = self._meeting
        if len(meeting.values) < self._workers or self._aborted is not None:
            return
        if not self._late_hosts(meeting) and not self._late_workers(meeting):
            meeting.is_complete = True
            meeting.over.set()
            self._meeting = _Meeting()

    async def _blame(self, meeting: _Meeting) -> None:
        if meeting.over.is_set():
            return
        past = f"past the deadline of {self._deadline:g} s."
        if late := self._late_workers(meeting):
            await self.abort(f"{_workers(late)} kept the others waiting {past}", late[0])
            return
        # One host that stalls holds up all of them, so each is asked.
        hosts = list(self._hosts.values())
        answers = [self._in_background(host.ask("waits_for")) for host in hosts]
        await _wait_unless(meeting.over, asyncio.gather(*answers, return_exceptions=True), _QUESTION_SECONDS)
        if meeting.over.is_set():
            return
        if silent := [str(host) for host, answer in zip(hosts, answers) if not answer.done() or answer.exception()]:
            await self.abort(
                f"The kvstore on {' and '.join(silent)} does not answer, and kept the others waiting {past}"
            )
            return
        stalls = [
            f" {host} waits for {' and '.join(str(self._host_of[rank]) for rank in sorted(set(answer.result())))}."
            for host, answer in zip(hosts, answers)
            if answer.result()
        ]
        await self.abort(f"Summing the gradients went on {past}{''.join(stalls)}")


async def _wait_unless(event: asyncio.Event, result: "asyncio.Future[Any]", seconds: float) -> None:
    happened = asyncio.ensure_future(event.wait())
    await asyncio.wait([result, happened], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    happened.cancel()


def _workers(ranks: Iterable[int]) -> str:
    ranks = sorted(ranks)
    return f"Worker{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"


KVStoreActor = ray.remote(num_cpus=0)(KVStoreServer)
