"""The executor group: one worker's shards, run one after another over one set of weights and one arena."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oarlock_engine.arrays import Array
from oarlock_engine.exchange import Exchange
from oarlock_engine.executor import Executor
from oarlock_engine.flat import FlatLayout
from oarlock_engine.planning.planner import LOSS_SCALE, Planner
from oarlock_engine.planning.tasks import Task
from oarlock_engine.program import Arena, Program
from oarlock_engine.randomness import RandomStream, drawing_from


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


class ExecutorGroup:
    def __init__(
        self,
        planner: Planner,
        shards: Iterable[int],
        values: Mapping[str, np.ndarray],
        layout: FlatLayout,
        exchange: Exchange,
        loss_scale: Array | None = None,
    ) -> None:
        """`values` start every parameter and auxiliary state. Those in `layout` are trained."""
        self.device = device = planner.device
        self._exchange = exchange
        self.weights = device.zeros((layout.size,), layout.dtype)
        self._trained = layout.views(self.weights)
        self.parameters = dict(self._trained)
        aux_names = planner.graph.aux_names
        for name, value in values.items():
            if name in self.parameters:
                device.copy(self.parameters[name], value)
            elif name not in aux_names:
                self.parameters[name] = device.array(value)
        self.aux = {shard: {name: device.array(values[name]) for name in aux_names} for shard in shards}
        arena, gradients = Arena(device), layout.views(exchange.gradients)
        shared = self.parameters | ({} if loss_scale is None else {LOSS_SCALE: loss_scale})
        buckets = [
            [name for name, part in layout.slices.items() if bucket.start <= part.start < bucket.stop]
            for bucket in (layout.buckets() if exchange.overlaps else ())
        ]
        self._executors = {
            shard: Executor(planner, shared | aux, gradients, arena, buckets=buckets) for shard, aux in self.aux.items()
        }
        self._kernels: Sequence[tuple[Task, str]] = ()
        self._graphs = 0
        self._write, self._add = (tuple((name, request) for name in gradients) for request in ("write", "add"))
        self._trained_shards: set[int] = set()

    def forward_backward(self, batches: Sequence[ShardBatch], wanted: Sequence[int]) -> list[Fetches]:
        """Leave the sum of these shards' gradients in the exchange, and start fetching each one's `wanted` outputs."""
        if not batches:
            with self.device.active():
                self._exchange.gradients.fill(0)
        results = []
        for position, batch in enumerate(batches):
            on_bucket = self._exchange.push if batch is batches[-1] else lambda number: None
            with drawing_from(batch.stream):
                program = self._executors[batch.shard].step(
                    batch.feeds, True, self._add if position else self._write, on_bucket
                )
            results.append(self._fetch(program, wanted))
            self._trained_shards.add(batch.shard)
            self._kernels, self._graphs = program.plan.kernels, getattr(program.whole_step, "graphs", 0)
        return results

    def predict(self, batches: Sequence[ShardBatch], wanted: Sequence[int]) -> list[Fetches]:
        results = []
        for batch in batches:
            with drawing_from(batch.stream):
                results.append(self._fetch(self._executors[batch.shard].step(batch.feeds, False), wanted))
        return results

    def kernels(self) -> Counter[tuple[str, str]]:
        """How many nodes of the latest training step have each operator and kernel."""
        used = Counter(
            (task.op.title, "python" if task.op.runs_user_code else kernel) for task, kernel in self._kernels
        )
        return used + Counter({("step", "cuda graph"): self._graphs})

    def average_aux(self) -> dict[str, np.ndarray]:
        """Give every shard, on every worker, the mean of the states of the shards that trained since the last time."""
        own = [self._host_copies(self.aux[shard]) for shard in sorted(self._trained_shards)]
        self._trained_shards.clear()
        every = [states for worker in self._exchange.gather(own) for states in worker]
        means = {}
        for name, first in every[0].items():
            mean = np.mean([states[name].astype(np.float64) for states in every], axis=0)
            means[name] = (mean if first.dtype.kind not in "iub" else mean.round()).astype(first.dtype)
            for states in self.aux.values():
                self.device.copy(states[name], means[name])
        return means

    def first_not_finite(self) -> str | None:
        with self.device.active():
            if self.device.xp.isfinite(self.weights).all():
                return None
            return next(
                (name for name, array in self._trained.items() if not self.device.xp.isfinite(array).all()), None
            )

    def host_parameters(self) -> dict[str, np.ndarray]:
        return self._host_copies(self.parameters)

    def _fetch(self, program: Program, wanted: Sequence[int]) -> Fetches:
        return [self.device.fetch(program.array(program.plan.outputs[index])) for index in wanted]

    def _host_copies(self, arrays: Mapping[str, Array]) -> dict[str, np.ndarray]:
        return {name: self.device.to_host(array) for name, array in arrays.items()}
