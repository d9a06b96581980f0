"""A Module's weights, on however many workers hold them. Modules that are bound to each other share one of these."""

import itertools
import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, HALF_DTYPES, Array, Spec, widened
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.keys import derive_key
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import SoloExchange
from oarlock_engine.parallel.group import split_evenly
from oarlock_engine.parallel.replica import HostArrays, mean_of
from oarlock_engine.runtime.randomness import current_stream, generators_digests
from oarlock_mx._custom import Custom
from oarlock_mx._launch import Peers, Squad, current_launch
from oarlock_mx._updating import WeightUpdater
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context, cpu
from oarlock_mx.module._runner import Seeds, ShardRunner, Wiring
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import Optimizer


class _Alone:
    def __init__(self, local: ShardRunner) -> None:
        self.local = local

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]], runs_operators: bool = False) -> list[Any]:
        return [getattr(self.local, method)(*arguments[0])]


def _device_of(contexts: Sequence[Context]) -> Device:
    if current_launch().device_kind is not None:
        return Context(contexts[0].device_type)._device
    if len({context._device for context in contexts}) > 1:
        raise MXNetError("A Module spreads over several GPUs only under `oarlock run`, which gives each a worker.")
    return contexts[0]._device


class Wired:
    """The number by which the workers know a graph, for as long as this lives."""

    def __init__(self, number: int) -> None:
        self.number = number


class Weights:
    def __init__(
        self,
        contexts: Sequence[Context],
        arguments: Mapping[str, Spec],
        aux: Mapping[str, Spec],
        trained: Sequence[str],
    ) -> None:
        self.arg_params = {name: NDArray(np.zeros(*spec), cpu()) for name, spec in arguments.items()}
        self.aux_params = {name: NDArray(np.zeros(*spec), cpu()) for name, spec in aux.items()}
        """Host copies, which `download` brings up to date."""
        self.unset = set(arguments)
        """Those that have been given no values. They may be inputs that the program forgot to name."""
        self.is_stale = False
        dtype = FLOAT64 if any(arguments[name].dtype == FLOAT64 for name in trained) else FLOAT32
        self.layout = FlatLayout({name: arguments[name].shape for name in trained}, dtype)
        values = {name: np.zeros(spec.shape, widened(spec.dtype)) for name, spec in arguments.items()}
        values |= {name: array._data for name, array in self.aux_params.items()}

        # A GPU worker's followers cannot stand in for contexts that the script put on the CPU.
        launch = current_launch()
        team = launch.team if launch.device_kind == "cpu" or contexts[0].device_type == "gpu" else None
        self._dealt = split_evenly(len(contexts), min(team.size if team else 1, len(contexts)))
        each = [(shards, values, list(aux), self.layout) for shards in self._dealt]
        self._squad: Squad
        if team and len(each) > 1:
            self._squad = team.open(ShardRunner, each, trains=bool(trained))
        else:
            self._squad = _Alone(ShardRunner(_device_of(contexts), SoloExchange, *each[0]))
        self.runner: ShardRunner = self._squad.local
        self._numbers, self._calls = itertools.count(), itertools.count()
        self._has_operators = False
        self._abandoned: list[int] = []
        self._wired: weakref.WeakValueDictionary[Hashable, Wired] = weakref.WeakValueDictionary()
        self._lent: set[str] = set()
        """The kinds of arrays that the script has been handed, and so may read or change at any time."""
        self._lent_arrays: weakref.WeakValueDictionary[int, NDArray] = weakref.WeakValueDictionary()
        self._gradients_are_gathered = True
        self.awaiting_backward: object = None
        """The modules share their working memory too, so only the latest forward's values are there."""

    @property
    def is_spread(self) -> bool:
        return len(self._dealt) > 1

    def cannot_serve(self, specs: Mapping[str, Spec], trained: Sequence[str]) -> str | None:
        held = self.arg_params | self.aux_params
        for name, spec in specs.items():
            if name not in held or held[name].shape != spec.shape:
                return f"has no {name!r} of shape {spec.shape}"
            if name in trained and name not in self.layout.shapes:
                return f"does not train {name!r}"
        return None

    def call(self, method: str, *arguments: Any) -> list[Any]:
        self._before_write()
        return self._squad.call(method, [arguments] * len(self._dealt))

    def call_with_shards(self, method: str, number: int, by_shard: Mapping[int, Any], *arguments: Any) -> list[Any]:
        """Each worker gets only the entries of its own shards."""
        self._before_write()
        parts = ({shard: by_shard[shard] for shard in shards if shard in by_shard} for shards in self._dealt)
        return self._squad.call(method, [(number, part, *arguments) for part in parts], runs_operators=True)

    def next_seeds(self) -> Seeds:
        if not self._has_operators or self._dealt[-1].stop == 1:
            return Seeds(current_stream().next_key(), None)
        call, (numpys, pythons) = next(self._calls), generators_digests()
        return Seeds(current_stream().next_key(), (derive_key(numpys, call), derive_key(pythons, call)))

    def bind(self, wiring: Wiring, reuses: bool) -> Wired:
        """Programs make a module for each new shape. With `reuses`, those of one symbol share its plans."""
        key = (wiring.graph, *map(tuple, (wiring.dtypes.items(), wiring.accumulated, wiring.watched_inputs)))
        if reuses and (known := self._wired.get(key)):
            return known
        if abandoned := [self._abandoned.pop() for _ in list(self._abandoned)]:
            self.call("unbind", abandoned)
        wired = Wired(next(self._numbers))
        self._has_operators |= any(isinstance(node.op, Custom) for node in wiring.graph.nested_nodes())
        self.call("bind", wired.number, wiring)
        weakref.finalize(wired, self._abandoned.append, wired.number)
        self._wired[key] = wired
        return wired

    def lend(self, values: Array) -> NDArray:
        """A view of something that this worker's steps write to."""
        device = self.runner.parallel.device
        array = NDArray(values, Context(device.kind, device.index))
        self._lent_arrays[id(array)] = array
        return array

    def _before_write(self) -> None:
        for array in list(self._lent_arrays.values()):
            array._before_write()

    def lend_parameters(self) -> None:
        self._lent.add("parameters")

    def still_unset(self) -> set[str]:
        """A program may have filled some through the arrays that it was lent."""
        if self.unset and "parameters" in self._lent:
            self.unset = {name for name in self.unset if not self.runner.replica.parameters[name].any()}
        return self.unset

    def lend_aux(self) -> None:
        self._lent.add("aux")

    def lend_gradients(self) -> None:
        self._lent.add("gradients")
        if self.is_spread and self.layout.size and not self._gradients_are_gathered:
            self._squad.call("gather_gradients", [(rank == 0,) for rank in range(len(self._dealt))])
        self._gradients_are_gathered = True

    def before_forward(self) -> None:
        self.awaiting_backward = None
        if self.is_spread and "parameters" in self._lent:
            values = self.runner.replica.host_parameters()
            self._squad.call("take_parameters", [({},), *[(values,)] * (len(self._dealt) - 1)])

    def after_backward(self) -> None:
        self._gradients_are_gathered = False
        if "gradients" in self._lent:
            self.lend_gradients()

    def upload(self, with_aux: bool = True) -> None:
        replica = self.runner.replica
        values = {
            name: array._data for name, array in (self.arg_params | (self.aux_params if with_aux else {})).items()
        }
        for name in [name for name in self.layout.shapes if values[name].dtype in HALF_DTYPES]:
            # `fit` sets what it has just read, at every epoch. That must not round the float32 copy.
            master = replica.device.to_host(replica.parameters[name])
            values[name] = np.where(master.astype(values[name].dtype) == values[name], master, values[name])
        self.call("assign", values)
        self.is_stale = False

    def unrounded(self) -> dict[str, np.ndarray]:
        """The float32 copies of trained half-precision weights, which a `.params` file rounds."""
        replica = self.runner.replica
        halves = [name for name in self.layout.shapes if self.arg_params[name]._data.dtype in HALF_DTYPES]
        return {name: replica.device.to_host(replica.parameters[name]) for name in halves}

    def take_unrounded(self, saved: Mapping[str, np.ndarray]) -> None:
        """Only for weights that are still the roundings of these."""
        own, taken = self.unrounded(), {}
        for name in own.keys() & saved.keys():
            dtype = self.arg_params[name]._data.dtype
            if np.array_equal(own[name].astype(dtype), saved[name].astype(dtype)):
                taken[name] = saved[name]
        self.call("take_parameters", taken)

    def download(self, sparing: Collection[str] = ()) -> None:
        """Auxiliary states come as the mean over the shards that have trained, which each keep their own."""
        if not self.is_stale and self._lent <= {"gradients"}:
            return
        replica = self.runner.replica
        states = [each for worker in self.call("trained_aux") for each in worker]
        if not states and "aux" in self._lent:
            states = [
                {name: replica.device.to_host(array) for name, array in own.items()} for own in replica.aux.values()
            ]
        values = replica.host_parameters() | (mean_of(states) if states else {})
        self._take({name: value for name, value in values.items() if name not in sparing})
        self.is_stale = bool(sparing)

    @property
    def updater(self) -> WeightUpdater:
        assert self.runner.updater is not None
        return self.runner.updater

    def set_optimizer(self, optimizer: Optimizer, peers: Peers | None, wants_nccl: bool) -> None:
        parallel = self.runner.parallel
        self.call("load_optimizer_states", {})
        self.runner.updater = WeightUpdater(optimizer, parallel)
        has_several_gpus = self.is_spread and parallel.device.kind == "gpu" and self.layout.size
        if wants_nccl and has_several_gpus and parallel.exchange.route != "NCCL":
            self.call("use_nccl")
        if peers is not None and parallel.peers is None and self.layout.size:
            parallel.peers = peers.exchange(parallel.device, self.layout)
            self.download()
            own = {name: array._data for name, array in self.arg_params.items()}
            self._take(peers.gather(own if peers.rank == 0 else None)[0])
            self.upload(with_aux=False)

    def update(self, trained: Collection[str]) -> None:
        if self.layout.size:
            self.call("update", self.updater.next_step(names := set(trained)), names)
            self.is_stale = True

    def _take(self, values: HostArrays) -> None:
        arrays = self.arg_params | self.aux_params
        for name, value in values.items():
            arrays[name][:] = value
