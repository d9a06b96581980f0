"""One worker's share of a Module, in the process that has its device."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.arrays import Array, DType, Spec
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.keys import derive_key
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.data_parallel import Connect, DataParallel, UpdateState, WeightGroup
from oarlock_engine.parallel.group import ExecutorGroup, ShardBatch
from oarlock_engine.parallel.replica import HostArrays, Replica, ShardState
from oarlock_engine.runtime import probes, stopwatch
from oarlock_engine.runtime.program import Arena
from oarlock_engine.runtime.randomness import RandomStream
from oarlock_engine.runtime.transfers import inbox_for

Feeds = Mapping[int, Mapping[str, Array]]
"""The inputs of each shard that has rows."""
Computed = dict[str, dict[int, list[Array]]]
"""The "outputs" and the input "gradients" of each shard, which stay on the device until the script reads them."""


class Seeds(NamedTuple):
    own: int
    users: tuple[int, int] | None = None
    """For `np.random` and `random`, if there are custom operators."""
    first_has_its_own: bool = False
    """Otherwise the first shard is in the script's process, and draws from its generators as under MXNet."""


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
        connect: Connect,
        shards: Sequence[int],
        specs: Mapping[str, Spec],
        aux_names: Sequence[str],
        layout: FlatLayout,
    ) -> None:
        self.parallel = DataParallel(device, layout, connect(device, layout))
        self.replica = Replica(self.parallel, shards, {name: np.zeros(*specs[name]) for name in specs}, aux_names)
        self._groups: dict[int, ExecutorGroup] = {}
        self._arenas: dict[int, Arena] = {}
        self._batches: list[ShardBatch] = []
        self._inbox = inbox_for(device)

    def bind(self, number: int, wiring: Wiring) -> None:
        planner = Planner(wiring.graph, self.replica.device, wiring.dtypes)
        group = ExecutorGroup(planner, self.replica, None, wiring.accumulated, wiring.watched_inputs, self._arenas)
        self._groups[number] = group

    def unbind(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            del self._groups[number]

    def assign(self, values: HostArrays) -> None:
        self.replica.assign(values)

    def take_parameters(self, values: HostArrays) -> None:
        for name, value in values.items():
            self.replica.device.copy(self.replica.parameters[name], value)

    def arrays(self, role: str, names: Sequence[str], shard: int) -> list[Array]:
        """Its own "parameters", "gradients" or "aux" states, and not copies."""
        found = getattr(self.replica, role)
        return [(found[shard] if role == "aux" else found)[name] for name in names]

    def host_parameters(self, names: Collection[str]) -> HostArrays:
        return {name: self.replica.device.to_host(self.replica.parameters[name]) for name in names}

    def host_aux(self, only_trained: bool) -> dict[int, HostArrays]:
        states = self.replica.shard_states().items()
        return {shard: state.aux for shard, state in states if state.has_trained or not only_trained}

    def shard_states(self) -> dict[int, ShardState]:
        return self.replica.shard_states()

    def load_shard_states(self, states: Any) -> None:
        self.replica.load_shard_states(states)

    def working_bytes(self) -> int:
        return sum(arena.memory.nbytes for arena in self._arenas.values())

    def route(self) -> str:
        return self.parallel.exchange.route

    def forward(self, number: int, feeds: Feeds, seeds: Seeds, is_train: bool, keeps_values: bool) -> Computed:
        group = self._groups[number]
        with self._staged(feeds, seeds) as batches:
            outputs = (group.forward if keeps_values else group.predict)(batches, self._copies, is_train)
        return {"outputs": dict(zip(feeds, outputs))}

    def backward(self, number: int, head_grads: Mapping[int, Sequence[Array | None]]) -> Computed:
        group = self._groups[number]
        group.backward(self._batches, [head_grads.get(batch.shard, ()) for batch in self._batches])
        return {"gradients": {batch.shard: grads for batch, grads in zip(self._batches, group.input_grads)}}

    def forward_backward(self, number: int, feeds: Feeds, seeds: Seeds) -> Computed:
        group = self._groups[number]
        with self._staged(feeds, seeds) as batches:
            # A script may well skip the update, or take another step before it.
            outputs = group.forward_backward(batches, self._copies, sends=False)
        return {"outputs": dict(zip(feeds, outputs)), "gradients": dict(zip(feeds, group.input_grads))}

    def gather_gradients(self) -> None:
        self.parallel.sum_gradients()
        self.keep_sum_on_first()

    def keep_sum_on_first(self) -> None:
        """There the script can read and change it, or later backwards add to it. The next sum then counts it once."""
        exchange = self.parallel.exchange
        self.replica.device.copy(exchange.gradients, np.zeros(1) if exchange.rank else self.parallel.total)

    def update(self, step: Sequence[WeightGroup] | None) -> None:
        """Weights that are not in the `step` stay as they are. Without one, it only sums the gradients."""
        with stopwatch.spent_on("exchange"):
            self.parallel.sum_gradients()
        probes.end_step()
        if step is not None:
            self.parallel.apply(step)

    def unscaled_gradients(self) -> list[Array]:
        return list(self.parallel.unscaled_gradients().values())

    def broadcast_weights(self) -> None:
        kept = self.replica.device.array(gradients := self.parallel.exchange.gradients)
        self.parallel.broadcast_weights()
        self.replica.device.copy(gradients, kept)

    def join_peers(self, connect: Connect) -> bool:
        """Whether it had not yet."""
        is_new = self.parallel.peers is None
        self.parallel.peers = self.parallel.peers or connect(self.parallel.device, self.parallel.layout)
        return is_new

    def count_states(self) -> int:
        return max(map(len, self.parallel.state().states.values()), default=0)

    def optimizer_states(self) -> list[Array]:
        return [array for arrays in self.parallel.state().states.values() for array in arrays]

    def load_optimizer_states(self, states: Mapping[str, Sequence[np.ndarray]]) -> None:
        self.parallel.load(UpdateState(states))

    def _copies(self, shard: int, outputs: list[Array]) -> list[Array]:
        return [self.replica.device.array(output) for output in outputs]

    @contextlib.contextmanager
    def _staged(self, feeds: Feeds, seeds: Seeds) -> Iterator[list[ShardBatch]]:
        """Inputs from the host travel while a GPU is still busy with the step before."""

        def stream(shard: int) -> RandomStream:
            users: Any = seeds.users if shard or seeds.first_has_its_own else None
            return RandomStream(seeds.own, shard, user_seeds=users and tuple(derive_key(each, shard) for each in users))

        on_host = [{name: a for name, a in own.items() if isinstance(a, np.ndarray)} for own in feeds.values()]
        with self._inbox.stage(on_host) as staged:
            pairs = zip(feeds.items(), staged)
            self._batches = [ShardBatch(shard, {**own, **moved}, stream(shard)) for (shard, own), moved in pairs]
            yield self._batches
