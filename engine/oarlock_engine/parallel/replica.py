"""One worker's copy of a model: the weights that its shards share, and each shard's auxiliary states."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_engine.parallel.data_parallel import DataParallel

HostArrays = dict[str, np.ndarray]


class ShardState(NamedTuple):
    aux: HostArrays
    has_trained: bool


def mean_of(every: Sequence[HostArrays]) -> HostArrays:
    means = {}
    for name, first in every[0].items():
        mean = np.mean([states[name].astype(np.float64) for states in every], axis=0)
        means[name] = (mean if first.dtype.kind not in "iub" else mean.round()).astype(first.dtype)
    return means


class Replica:
    def __init__(
        self,
        parallel: DataParallel,
        shards: Iterable[int],
        values: Mapping[str, np.ndarray],
        aux_names: Collection[str],
    ) -> None:
        """`values` start every parameter and auxiliary state. Those that `parallel` holds are trained."""
        self.parallel = parallel
        self.device = device = parallel.device
        self.gradients = parallel.layout.views(parallel.exchange.gradients)
        self.parameters = dict(parallel.parameters)
        for name, value in values.items():
            if name not in self.parameters and name not in aux_names:
                self.parameters[name] = device.empty(value.shape, value.dtype)
        self.aux = {
            shard: {name: device.empty(values[name].shape, values[name].dtype) for name in aux_names}
            for shard in shards
        }
        self._own_gradients: dict[int, Array] = {}
        self.trained_shards: set[int] = set()
        """Those that have had rows to train on since their states were last set."""
        self.assign(values)

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        for arrays in (self.parameters, *self.aux.values()):
            for name in arrays.keys() & values.keys():
                self.device.copy(arrays[name], values[name])
        self.trained_shards.clear()

    def own_gradients(self, shard: int) -> Array:
        """A flat buffer, for a shard whose backward runs beside another's."""
        if shard not in self._own_gradients:
            layout = self.parallel.layout
            self._own_gradients[shard] = self.device.zeros((layout.size,), layout.dtype)
        return self._own_gradients[shard]

    def share_aux(self, names: Collection[str], up_to_date: Collection[int]) -> None:
        """Give the other shards, on every worker, these states of the shards that are `up_to_date`."""
        own = [self._on_host({name: self.aux[shard][name] for name in names}) for shard in list(up_to_date)[:1]]
        for states in [states for worker in self.parallel.exchange.gather(own) for states in worker][:1]:
            for shard, name in itertools.product(self.aux.keys() - up_to_date, names):
                self.device.copy(self.aux[shard][name], states[name])

    def host_parameters(self) -> HostArrays:
        return self._on_host(self.parameters)

    def trained_aux(self) -> list[HostArrays]:
        return [self._on_host(self.aux[shard]) for shard in sorted(self.trained_shards)]

    def shard_states(self) -> dict[int, ShardState]:
        return {shard: ShardState(self._on_host(aux), shard in self.trained_shards) for shard, aux in self.aux.items()}

    def load_shard_states(self, states: Sequence[ShardState]) -> None:
        """`states` are those of all workers' shards."""
        for shard, aux in self.aux.items():
            for name, array in aux.items():
                self.device.copy(array, states[shard].aux[name])
        self.trained_shards = {shard for shard in self.aux if states[shard].has_trained}

    def average_aux(self) -> HostArrays:
        """Give every shard, on every worker, the mean of the states of the shards that trained since the last time."""
        means = mean_of([states for worker in self.parallel.exchange.gather(self.trained_aux()) for states in worker])
        self.assign(means)
        return means

    def first_not_finite(self, tables: Iterable[str] = ()) -> str | None:
        """Among the flat weights, and the `tables`, which are trained apart from them."""

        def is_spoilt(array: Array) -> bool:
            return bool((~self.device.xp.isfinite(array)).any())

        with self.device.active():
            suspects = [*(self.parallel.parameters if is_spoilt(self.parallel.weights) else ()), *tables]
            return next((name for name in suspects if is_spoilt(self.parameters[name])), None)

    def _on_host(self, arrays: Mapping[str, Array]) -> HostArrays:
        return {name: self.device.to_host(array) for name, array in arrays.items()}
