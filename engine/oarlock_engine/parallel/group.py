"""The executor group: one worker's shards, run one after another over one set of weights and one arena."""

import contextlib
import contextvars
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oarlock_engine.compiler.planner import LOSS_SCALE, Planner
from oarlock_engine.compiler.tasks import NodeTask
from oarlock_engine.ir.arrays import Array
from oarlock_engine.parallel.replica import Replica
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_engine.runtime.program import Arena, Program
from oarlock_engine.runtime.randomness import RandomStream, drawing_from


def split_evenly(count: int, parts: int) -> list[range]:
    """As `np.array_split` does: lengths differ by at most one, and the longer come first."""
    size, longer = divmod(count, parts)
    return [range(part * size + min(part, longer), (part + 1) * size + min(part + 1, longer)) for part in range(parts)]


Fetches = list[Callable[[], np.ndarray]]
"""Outputs on their way to the host. Calling one waits for it."""


class ShardBatch(NamedTuple):
    """One shard's part of a batch. An empty part is left out."""

    shard: int
    feeds: Mapping[str, Array]
    stream: RandomStream


running_shard = contextvars.ContextVar[int | None]("running_shard", default=None)


@contextlib.contextmanager
def _running(batch: ShardBatch) -> Iterator[None]:
    token = running_shard.set(batch.shard)
    try:
        with drawing_from(batch.stream):
            yield
    finally:
        running_shard.reset(token)


class ExecutorGroup:
    """A whole step reuses one arena for all shards. A separate `forward` keeps each shard's values for `backward`."""

    def __init__(
        self,
        planner: Planner,
        replica: Replica,
        loss_scale: Array | None = None,
        accumulated: Collection[str] = (),
        watched_inputs: Sequence[str] = (),
        arenas: dict[int, Arena] | None = None,
    ) -> None:
        """The gradients of `accumulated` weights add up from step to step, and `watched_inputs` get gradients too.

        Groups of one replica that never run at once may be given the same dict of `arenas`, which starts empty.
        """
        self.device = planner.device
        self._replica = replica
        self._arenas = {} if arenas is None else arenas
        layout, used = replica.parallel.layout, planner.graph.variables
        gradients = {name: array for name, array in replica.gradients.items() if name in used}
        self._unused = [
            array for name, array in replica.gradients.items() if name not in used and name not in accumulated
        ]
        buckets = [
            [name for name, part in layout.slices.items() if bucket.start <= part.start < bucket.stop]
            for bucket in (layout.buckets() if replica.parallel.exchange.overlaps and not watched_inputs else ())
        ]
        scale = {} if loss_scale is None else {LOSS_SCALE: loss_scale}
        self._executors = {}
        for shard, aux in replica.aux.items():
            arrays = {name: array for name, array in (replica.parameters | aux).items() if name in used}
            self._executors[shard] = GraphExecutor(planner, arrays | scale, gradients, self._arena(0), buckets=buckets)
        inputs = tuple((name, "write") for name in watched_inputs)
        self._first = tuple((name, "add" if name in accumulated else "write") for name in gradients) + inputs
        self._later = tuple((name, "add") for name in gradients) + inputs
        self._kernels: Sequence[tuple[NodeTask, str]] = ()
        self._graphs = 0
        self.input_grads: list[Fetches] = []
        """Of the latest backward, for each shard."""

    def forward_backward(
        self, batches: Sequence[ShardBatch], wanted: Sequence[int], sends: bool = True
    ) -> list[Fetches]:
        """Leave the sum of these shards' gradients in the exchange, and start fetching each one's `wanted` outputs.

        It `sends` finished buckets early only if the exchange's `pull` is sure to come next.
        """
        self._begin_gradients(batches)
        results = []
        for position, batch in enumerate(batches):
            executor, grad_req = self._executor(batch.shard, 0), self._later if position else self._first
            on_bucket = self._replica.parallel.exchange.push if sends and batch is batches[-1] else lambda number: None
            with _running(batch):
                program = executor.step(batch.feeds, True, grad_req, on_bucket)
            results.append(self._fetch(program, wanted))
            self._fetch_input_grads(program)
            self._replica.trained_shards.add(batch.shard)
            self._kernels, self._graphs = program.plan.kernels, getattr(program.whole_step, "graphs", 0)
        return results

    def predict(self, batches: Sequence[ShardBatch], wanted: Sequence[int], is_train: bool = False) -> list[Fetches]:
        results = []
        for batch in batches:
            with _running(batch):
                results.append(self._fetch(self._executor(batch.shard, 0).step(batch.feeds, is_train), wanted))
        return results

    def forward(self, batches: Sequence[ShardBatch], wanted: Sequence[int], is_train: bool) -> list[Fetches]:
        results = []
        for position, batch in enumerate(batches):
            with _running(batch):
                grad_req = self._later if position else self._first
                outputs = self._executor(batch.shard, position).forward(batch.feeds, is_train, grad_req)
            results.append([self.device.fetch(outputs[index]) for index in wanted])
            self._replica.trained_shards.update([batch.shard] * is_train)
        return results

    def backward(self, batches: Sequence[ShardBatch], head_grads: Sequence[Sequence[Array | None]]) -> None:
        """`batches` are those of the latest `forward`."""
        self._begin_gradients(batches)
        for batch, heads in zip(batches, head_grads, strict=True):
            with _running(batch):
                self._fetch_input_grads(self._executors[batch.shard].backward(heads))

    def kernels(self) -> Counter[tuple[str, str]]:
        """How many nodes of the latest training step have each operator and kernel."""
        used = Counter(
            (task.op.title, "python" if task.op.runs_user_code else kernel) for task, kernel in self._kernels
        )
        return used + Counter({("step", "cuda graph"): self._graphs})

    def _arena(self, position: int) -> Arena:
        if position not in self._arenas:
            self._arenas[position] = Arena(self.device)
        return self._arenas[position]

    def _executor(self, shard: int, position: int) -> GraphExecutor:
        self._executors[shard].arena = self._arena(position)
        return self._executors[shard]

    def _begin_gradients(self, batches: Sequence[ShardBatch]) -> None:
        self.input_grads = []
        with self.device.active():
            for array in self._unused if batches else [self._replica.parallel.exchange.gradients]:
                array.fill(0)

    def _fetch(self, program: Program, wanted: Sequence[int]) -> Fetches:
        return [self.device.fetch(program.array(program.plan.outputs[index])) for index in wanted]

    def _fetch_input_grads(self, program: Program) -> None:
        self.input_grads.append([self.device.fetch(program.array(value)) for value in program.plan.feed_grads.values()])
