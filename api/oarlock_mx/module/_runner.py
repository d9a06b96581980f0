"""One worker's share of a Module. The script's own process has one, and commands those of the other workers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.arrays import DType
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.keys import derive_key
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.data_parallel import DataParallel, UpdateState, WeightGroup
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.parallel.group import ExecutorGroup, Fetches, ShardBatch
from oarlock_engine.parallel.replica import HostArrays, Replica
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.program import Arena
from oarlock_engine.runtime.randomness import RandomStream
from oarlock_mx._updating import WeightUpdater

Feeds = Mapping[int, HostArrays]
"""The inputs of each shard that has rows."""
Results = list[list[np.ndarray]]


class Seeds(NamedTuple):
    own: int
    users: tuple[int, int] | None
    """For `np.random` and `random`, if there are custom operators."""


class Wiring(NamedTuple):
    """How one graph is bound to the weights."""

    graph: Graph
    dtypes: Mapping[str, DType]
    accumulated: Collection[str]
    watched_inputs: Sequence[str]


class ShardRunner:
    def __init__(
        self,
        device: Device,
        connect: Callable[..., Exchange],
        shards: range,
        values: HostArrays,
        aux_names: Sequence[str],
        layout: FlatLayout,
    ) -> None:
        self.parallel = DataParallel(device, layout, connect(device, layout))
        self.replica = Replica(self.parallel, shards, values, aux_names)
        self._connect = connect
        self.updater: WeightUpdater | None = None
        """Only the script's own runner has one, since the optimizer is the script's live object."""
        self._groups: dict[int, tuple[ExecutorGroup, range]] = {}
        self._arenas: dict[int, Arena] = {}
        self._batches: list[ShardBatch] = []

    def bind(self, number: int, wiring: Wiring) -> None:
        planner = Planner(wiring.graph, self.replica.device, wiring.dtypes)
        group = ExecutorGroup(planner, self.replica, None, wiring.accumulated, wiring.watched_inputs, self._arenas)
        self._groups[number] = group, range(len(planner.graph.outputs))

    def unbind(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            del self._groups[number]

    def assign(self, values: HostArrays) -> None:
        self.replica.assign(values)

    def take_parameters(self, values: HostArrays) -> None:
        for name, value in values.items():
            self.replica.device.copy(self.replica.parameters[name], value)

    def working_bytes(self) -> int:
        return sum(arena.memory.nbytes for arena in self._arenas.values())

    def trained_aux(self) -> list[HostArrays]:
        return self.replica.trained_aux()

    def forward(self, number: int, feeds: Feeds, key: Seeds, is_train: bool, keeps_values: bool) -> Results:
        group, wanted = self._groups[number]
        batches = self._as_batches(feeds, key)
        return _arrived((group.forward if keeps_values else group.predict)(batches, wanted, is_train))

    def backward(self, number: int, head_grads: Mapping[int, Sequence[np.ndarray | None]]) -> Results:
        group, _ = self._groups[number]
        group.backward(self._batches, [head_grads.get(batch.shard, ()) for batch in self._batches])
        return _arrived(group.input_grads)

    def forward_backward(self, number: int, feeds: Feeds, key: Seeds) -> tuple[Results, Results]:
        group, wanted = self._groups[number]
        # A script may well skip the update, or take another step before it.
        outputs = group.forward_backward(self._as_batches(feeds, key), wanted, sends=False)
        return _arrived(outputs), _arrived(group.input_grads)

    def gather_gradients(self, keeps_them: bool) -> None:
        """Move the sum to one worker, where the script can read and change it. The update's sum is then that one's."""
        exchange = self.parallel.exchange
        total = exchange.pull()[0]
        self.replica.device.copy(exchange.gradients, total if keeps_them else np.zeros(1))

    def use_nccl(self) -> None:
        """A Module learns its kvstore only after its kernels have been given the buffer of gradients."""
        parallel = self.parallel
        parallel.exchange = self._connect(parallel.device, parallel.layout, nccl_after=parallel.exchange)

    def update(self, step: Sequence[WeightGroup] | None, trained: Collection[str]) -> None:
        """Without a `step`, the optimizer is a user's: it runs beside the script, which sends out the weights.

        Weights that only another module has `trained` stay as they are, and so do their states.
        """
        self.parallel.sum_gradients()
        probes.end_step()
        if step is not None:
            self.parallel.apply(step)
            return
        if self.updater is not None:
            self.updater.update_each(trained)
        self.parallel.broadcast_weights()

    def load_optimizer_states(self, states: Mapping[str, Sequence[np.ndarray]]) -> None:
        self.parallel.load(UpdateState(states))

    def _as_batches(self, feeds: Feeds, key: Seeds) -> list[ShardBatch]:
        def stream(shard: int) -> RandomStream:
            # The first context is always in the script's process, and draws from its generators as under MXNet.
            if not (shard and key.users):
                return RandomStream(key.own, shard)
            return RandomStream(
                key.own, shard, user_seeds=(derive_key(key.users[0], shard), derive_key(key.users[1], shard))
            )

        self._batches = [ShardBatch(shard, arrays, stream(shard)) for shard, arrays in feeds.items()]
        return self._batches


def _arrived(fetches: Sequence[Fetches]) -> Results:
    return [[wait() for wait in of_shard] for of_shard in fetches]
