"""Running a batch's shards side by side, for operators that span the whole batch.

A worker's shards take turns, each as far as its next meeting. Its first runs in the caller's thread, and the others in
threads that only keep their place. So nothing runs at once, and the order is the same on every run.
"""

import contextlib
import contextvars
import copy
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.meeting import meeting_at
from oarlock_engine.ir.operator import Operator
from oarlock_engine.operators.control_flow import ControlFlow
from oarlock_engine.operators.nn.sync_batch_norm import SyncBatchNormOp
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.runtime.bodies import Body
from oarlock_engine.support.errors import EngineError


def with_members(graph: Graph, is_alone: bool) -> Graph:
    """The graph in which every SyncBatchNorm meets the other shards, or none does, whatever its `ndev` says."""
    if not any(isinstance(node.op, SyncBatchNormOp) for node in graph.nested_nodes()):
        return graph
    copies: dict[Node, Node] = {}
    for node in graph.nodes:
        op = node.op
        if isinstance(op, SyncBatchNormOp):
            op = _changed(op, "ndev", 1 if is_alone else max(op.ndev, 2))
        elif isinstance(op, ControlFlow):
            op = _changed(op, "bodies", tuple(Body(with_members(body, is_alone).outputs) for body in op.subgraphs()))
        inputs = tuple(Entry(copies[entry.node], entry.output) for entry in node.inputs)
        copies[node] = Node(node.name, op, inputs, node.attributes)
    return Graph(Entry(copies[entry.node], entry.output) for entry in graph.outputs)


def _changed(op: Operator, attribute: str, value: Any) -> Operator:
    """`dataclasses.replace` would lose what is set on an operator after parsing."""
    op = copy.copy(op)
    object.__setattr__(op, attribute, value)
    return op


def common_states(graph: Graph) -> set[str]:
    """The auxiliary states that follow the whole batch, and so are the same in every shard."""
    meeting = (node for node in graph.nested_nodes() if node.op and node.op.meets and not node.subgraphs)
    return {node.inputs[at].node.name for node in meeting for at in node.aux_positions()} & set(graph.aux_names)


class _Stop(NamedTuple):
    """Where a shard waits: at a meeting, or with none at its end."""

    shard: int
    meeting: str | None = None
    array: Any = None


class _Unwinding(BaseException):
    """Ends a shard for a reason that is not its own. As an `Exception`, it would be blamed on the node that waits."""


class _Paused:
    """A shard that runs only during `advance`."""

    def __init__(self, shard: int, work: Callable[[], Any], threads: ThreadPoolExecutor) -> None:
        self._shard = shard
        self._answers: SimpleQueue[list[np.ndarray] | None] = SimpleQueue()
        self._stops: SimpleQueue[_Stop] = SimpleQueue()
        self.outcome = threads.submit(contextvars.copy_context().run, self._run, work)
        self.outcome.add_done_callback(lambda outcome: self._stops.put(_Stop(shard)))

    def advance(self, answer: list[np.ndarray]) -> _Stop:
        self._answers.put(answer)
        if (stop := self._stops.get()).meeting is None:
            self.outcome.result()
        return stop

    def release(self) -> None:
        self._answers.put(None)
        self.outcome.exception()

    def _run(self, work: Callable[[], Any]) -> Any:
        self._answer()
        with meeting_at(self._meet):
            return work()

    def _meet(self, name: str, ndev: int, array: np.ndarray) -> list[np.ndarray]:
        self._stops.put(_Stop(self._shard, name, array))
        return self._answer()

    def _answer(self) -> list[np.ndarray]:
        if (answer := self._answers.get()) is None:
            raise _Unwinding
        return answer


class Lockstep:
    """One worker's part. Every worker calls `run` for every batch, even if it has none of its rows."""

    def __init__(self, exchange: Callable[[], Exchange], shards: int) -> None:
        """`exchange` gives the present one, and `shards` is how many this worker has."""
        self._exchange = exchange
        self._shards = shards
        # They are kept, since CUDA's libraries make a handle for each new thread.
        self._threads = ThreadPoolExecutor(max(shards - 1, 1), "shard")
        self._paused: list[_Paused] = []
        self._answer: list[np.ndarray] = []
        self.had_every_shard = True
        """Whether, in the latest run, no shard of any worker was without rows."""

    def run(self, works: Mapping[int, Callable[[], Any]]) -> list[Any]:
        """The result of each shard's work. A failure in any is raised on every worker."""
        shards = list(works)
        self._answer, self._paused = [], [_Paused(shard, works[shard], self._threads) for shard in shards[1:]]
        try:
            results = [self._run_first(shard, works[shard]) for shard in shards[:1]]
            while self._convene([_Stop(shard) for shard in shards[:1]]):
                pass
            return results + [each.outcome.result() for each in self._paused]
        finally:
            while self._paused:
                self._paused.pop().release()

    def _run_first(self, shard: int, work: Callable[[], Any]) -> Any:
        def meet(name: str, ndev: int, array: np.ndarray) -> list[np.ndarray]:
            try:
                return self._convene([_Stop(shard, name, array)])
            except Exception as error:
                raise _Unwinding(error) from None

        try:
            with meeting_at(meet):
                return work()
        except _Unwinding as unwinding:
            (reason,) = unwinding.args
        except Exception as error:
            self._report(error)
            raise
        raise reason

    def _convene(self, stops: list[_Stop]) -> list[np.ndarray]:
        """Bring the other shards as far as the first. This gives every shard's array, or none if all have ended."""
        try:
            stops = stops + [each.advance(self._answer) for each in self._paused]
        except Exception as error:
            self._report(error)
            raise
        workers = self._exchange().gather((stops, len(stops) == self._shards))
        for rank, said in enumerate(workers):
            if isinstance(said, str):
                raise EngineError(f"Worker {rank} failed while the shards waited for each other: {said}")
        stops = sorted((stop for of_worker, _ in workers for stop in of_worker), key=lambda stop: stop.shard)
        if odd := next((stop for stop in stops if stop.meeting != stops[0].meeting), None):
            first, other = (f"shard {stop.shard} is at {stop.meeting or 'its end'}" for stop in (stops[0], odd))
            raise EngineError(f"Every shard must take the same way through the graph, but {first}, and {other}.")
        self.had_every_shard = all(has_all for _, has_all in workers)
        self._answer = [stop.array for stop in stops if stop.meeting]
        return self._answer

    def _report(self, error: Exception) -> None:
        """In place of the arrays that the other workers wait for. If they are gone, this error still comes first."""
        with contextlib.suppress(Exception):
            self._exchange().gather(f"{error}\n\n{''.join(traceback.format_exception(error))}")
