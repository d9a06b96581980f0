"""The executor group: one worker's shards, run one after another over one set of weights and one arena."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oarlock_engine.arrays import Array
from oarlock_engine.exchange import Exchange
from oarlock_engine.executor import Executor
from oarlock_engine.flat import FlatLayout
from oarlock_engine.planning.planner import Planner
from oarlock_engine.program import Arena
from oarlock_engine.randomness import RandomStream, drawing_from


def split_evenly(count: int, parts: int) -> list[range]:
    """As `np.array_split` does: lengths differ by at most one, and the longer come first."""
    size, longer = divmod(count, parts)
    return [range(part * size + min(part, longer), (part + 1) * size + min(part + 1, longer)) for part in range(parts)]


class ShardBatch(NamedTuple):
    """One shard's part of a batch. An empty part is left out."""

    shard: int
    feeds: Mapping[str, np.ndarray]
    stream: RandomStream


class ExecutorGroup:
    def __init__(
        self,
        planner: Planner,
        shards: Iterable[int],
        values: Mapping[str, np.ndarray],
        layout: FlatLayout,
        exchange: Exchange,
    ) -> None:
        """`values` start every parameter and auxiliary state. Those in `layout` are trained."""
        self.device = device = planner.device
        self._exchange = exchange
        self.weights = device.zeros((layout.size,), layout.dtype)
        self.parameters = layout.views(self.weights)
        aux_names = planner.graph.aux_names
        for name, value in values.items():
            if name in self.parameters:
                device.copy(self.parameters[name], value)
            elif name not in aux_names:
                self.parameters[name] = device.array(value)
        self.aux = {shard: {name: device.array(values[name]) for name in aux_names} for shard in shards}
        arena, gradients = Arena(device), layout.views(exchange.gradients)
        self._executors = {
            shard: Executor(planner, self.parameters | aux, gradients, arena) for shard, aux in self.aux.items()
        }
        self._write, self._add = (tuple((name, request) for name in gradients) for request in ("write", "add"))
        self._trained_shards: set[int] = set()

    def forward_backward(self, batches: Sequence[ShardBatch], wanted: Sequence[int]) -> list[list[np.ndarray]]:
        """Leave the sum of these shards' gradients in the exchange. Gives each one's `wanted` outputs, on the host."""
        if not batches:
            with self.device.active():
                self._exchange.gradients.fill(0)
        results = []
        for position, batch in enumerate(batches):
            executor = self._executors[batch.shard]
            with drawing_from(batch.stream):
                outputs = executor.forward(batch.feeds, True, self._add if position else self._write)
                executor.backward()
            results.append(self._on_host(outputs, wanted))
            self._trained_shards.add(batch.shard)
        return results

    def predict(self, batches: Sequence[ShardBatch], wanted: Sequence[int]) -> list[list[np.ndarray]]:
        results = []
        for batch in batches:
            with drawing_from(batch.stream):
                results.append(self._on_host(self._executors[batch.shard].forward(batch.feeds, False), wanted))
        return results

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

    def host_parameters(self) -> dict[str, np.ndarray]:
        return self._host_copies(self.parameters)

    def _on_host(self, outputs: Sequence[Array], wanted: Sequence[int]) -> list[np.ndarray]:
        return [self.device.to_host(outputs[index]) for index in wanted]

    def _host_copies(self, arrays: Mapping[str, Array]) -> dict[str, np.ndarray]:
        return {name: self.device.to_host(array) for name, array in arrays.items()}
