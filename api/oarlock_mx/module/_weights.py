"""A Module's weights, on however many workers hold them. Modules that are bound to each other share one of these."""

import contextlib
import itertools
import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, HALF_DTYPES, Array, Spec, widened
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.keys import derive_key
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.replica import HostArrays, mean_of
from oarlock_engine.remote.device import OBJECT, QueuedDevice
from oarlock_engine.runtime.randomness import current_stream, generators_digests
from oarlock_mx import _placing
from oarlock_mx._custom import Custom
from oarlock_mx._launch import Peers, current_launch
from oarlock_mx._updating import WeightUpdater
from oarlock_mx.context import Context, cpu
from oarlock_mx.module._runner import Seeds, Wiring
from oarlock_mx.module._shares import open_shares
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import Optimizer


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
        meets: bool,
    ) -> None:
        self.arg_params = {name: NDArray(np.zeros(*spec), cpu()) for name, spec in arguments.items()}
        self.aux_params = {name: NDArray(np.zeros(*spec), cpu()) for name, spec in aux.items()}
        """Host copies, which `download` brings up to date."""
        self.unset = set(arguments)
        """Those that have been given no values. They may be inputs that the program forgot to name."""
        self.is_stale = False
        dtype = FLOAT64 if any(arguments[name].dtype == FLOAT64 for name in trained) else FLOAT32
        self.layout = FlatLayout({name: arguments[name].shape for name in trained}, dtype)
        specs = {name: Spec(spec.shape, widened(spec.dtype)) for name, spec in arguments.items()} | dict(aux)
        self.contexts = contexts
        self.shares = open_shares(contexts, specs, list(aux), self.layout, meets)
        self.first = self.shares[0]
        """The one whose arrays the script sees."""
        self._updater: WeightUpdater | None = None
        self._accumulates = False
        self._numbers, self._calls = itertools.count(), itertools.count()
        self._has_operators = False
        self._abandoned: list[int] = []
        self._wired: weakref.WeakValueDictionary[Hashable, Wired] = weakref.WeakValueDictionary()
        self._lent: set[str] = set()
        """The kinds of arrays that the script has been handed, and so may read or change at any time."""
        self._lent_arrays: weakref.WeakValueDictionary[int, NDArray] = weakref.WeakValueDictionary()
        self._gathering: str | None = None
        """The runners' method that would bring the sum of the gradients to the first worker, if it is not there."""
        self.awaiting_backward: object = None
        """The modules share their working memory too, so only the latest forward's values are there."""

    @property
    def is_spread(self) -> bool:
        return len(self.shares) > 1

    def cannot_serve(self, specs: Mapping[str, Spec], trained: Sequence[str]) -> str | None:
        held = self.arg_params | self.aux_params
        for name, spec in specs.items():
            if name not in held or held[name].shape != spec.shape:
                return f"has no {name!r} of shape {spec.shape}"
            if name in trained and name not in self.layout.shapes:
                return f"does not train {name!r}"
        return None

    def call(self, method: str, *arguments: Any) -> list[Any]:
        """On every worker, waiting for their answers."""
        self._before_write()
        return [answer() for answer in [share.ask(method, *arguments) for share in self.shares]]

    def start(self, method: str, number: int, by_shard: Mapping[int, Any], *arguments: Any) -> list[tuple[Device, Any]]:
        """Each worker gets only the entries of its own shards. Its answer stays on its device."""
        self._before_write()
        held, is_alone = [], len(self.contexts) == 1
        for share in self.shares:
            device = share.current_device()
            own = {shard: by_shard[shard] for shard in share.shards if shard in by_shard}
            with contextlib.ExitStack() as stack:
                if isinstance(device, QueuedDevice):
                    # The call may then be put off, and the batch's arrays be used again meanwhile.
                    own = {shard: _taken(device, arrays) for shard, arrays in own.items()} if is_alone else own
                    if self._has_operators:
                        stack.enter_context(device.team.running_user_code(device, not is_alone))
                held.append((device, share.run(method, number, own, *arguments, gives=OBJECT)))
            device.flush()
        if not is_alone:
            _placing.catch_up()
        return held

    def next_seeds(self) -> Seeds:
        own, first = current_stream().next_key(), self.contexts[0]
        if not self._has_operators:
            return Seeds(own)
        if first.device_id and current_launch().device_kind is not None:
            return Seeds(own, _placing.user_seeds(first), first_has_its_own=True)
        if len(self.contexts) == 1:
            return Seeds(own)
        call, (numpys, pythons) = next(self._calls), generators_digests()
        return Seeds(own, (derive_key(numpys, call), derive_key(pythons, call)))

    def bind(self, wiring: Wiring, reuses: bool) -> Wired:
        """Programs make a module for each new shape. With `reuses`, those of one symbol share its plans."""
        key = (wiring.graph, *map(tuple, (wiring.dtypes.items(), wiring.accumulated, wiring.watched_inputs)))
        if reuses and (known := self._wired.get(key)):
            return known
        if abandoned := [self._abandoned.pop() for _ in list(self._abandoned)]:
            self.call("unbind", abandoned)
        wired = Wired(next(self._numbers))
        self._has_operators |= any(isinstance(node.op, Custom) for node in wiring.graph.nested_nodes())
        self._accumulates |= bool(wiring.accumulated)
        binding = [share.ask("bind", wired.number, share.current_device().hold(wiring)) for share in self.shares]
        for answer in binding:
            answer()
        weakref.finalize(wired, self._abandoned.append, wired.number)
        self._wired[key] = wired
        return wired

    def lend(self, values: Array, context: Context) -> NDArray:
        """A view of something that a worker's steps write to."""
        array = NDArray(values, context)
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
            values = self.first.ask("host_parameters", tuple(self.unset))()
            self.unset = {name for name in self.unset if not values[name].any()}
        return self.unset

    def lend_aux(self) -> None:
        self._lent.add("aux")

    def lend_gradients(self) -> None:
        self._lent.add("gradients")
        if self.is_spread and self.layout.size and self._gathering:
            self.call(self._gathering)
        self._gathering = None

    def before_forward(self) -> None:
        self.awaiting_backward = None
        if self.is_spread and "parameters" in self._lent:
            values = self.first.ask("host_parameters", tuple(self.arg_params))()
            for share in self.shares[1:]:
                share.run("take_parameters", values)

    def after_backward(self) -> None:
        self._gathering = "gather_gradients"
        if "gradients" in self._lent:
            self.lend_gradients()

    def upload(self, with_aux: bool = True) -> None:
        values = {
            name: array._data for name, array in (self.arg_params | (self.aux_params if with_aux else {})).items()
        }
        for name, master in self.unrounded().items():
            # `fit` sets what it has just read, at every epoch. That must not round the float32 copy.
            values[name] = np.where(master.astype(values[name].dtype) == values[name], master, values[name])
        self.call("assign", values)
        self.is_stale = False

    def unrounded(self) -> dict[str, np.ndarray]:
        """The float32 copies of trained half-precision weights, which a `.params` file rounds."""
        halves = tuple(name for name in self.layout.shapes if self.arg_params[name]._data.dtype in HALF_DTYPES)
        return self.first.ask("host_parameters", halves)()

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
        states = self._aux_states(only_trained=True) or ("aux" in self._lent and self._aux_states(only_trained=False))
        values = self.first.ask("host_parameters", tuple(self.arg_params))() | (mean_of(states) if states else {})
        self._take({name: value for name, value in values.items() if name not in sparing})
        self.is_stale = bool(sparing)

    @property
    def updater(self) -> WeightUpdater:
        assert self._updater is not None
        return self._updater

    def set_optimizer(self, optimizer: Optimizer, peers: Peers | None) -> None:
        self.call("load_optimizer_states", {})
        self._updater = WeightUpdater(optimizer, self.first, self.first.context)
        if peers is not None and self.layout.size and self.first.ask("join_peers", peers.exchange)():
            self.download()
            own = {name: array._data for name, array in self.arg_params.items()}
            self._take(peers.gather(own if peers.rank == 0 else None)[0])
            self.upload(with_aux=False)

    def update(self, trained: Collection[str]) -> None:
        """A user's optimizer runs in the script, on the first worker's weights, which then sends them out."""
        if not self.layout.size:
            return
        self._before_write()
        step = self.updater.next_step(names := set(trained))
        keeps_sum = self.is_spread and (self._accumulates or step is None or "gradients" in self._lent)
        self._gathering = None if keeps_sum else "keep_sum_on_first"
        for share in self.shares:
            share.run("update", None if step is None else tuple(step))
            if keeps_sum:
                share.run("keep_sum_on_first")
        if step is None:
            _placing.catch_up()
            self.updater.update_each(names)
            for share in self.shares if self.is_spread else ():
                share.run("broadcast_weights")
        _placing.catch_up()
        if self.is_spread and _placing.worker_of(self.first.context):
            # Nothing else holds the script back, and the batches that it sends would pile up.
            self.first.ask("route")()
        self.is_stale = True

    def _aux_states(self, only_trained: bool) -> list[HostArrays]:
        found = {shard: own for of_worker in self.call("host_aux", only_trained) for shard, own in of_worker.items()}
        return [found[shard] for shard in sorted(found)]

    def _take(self, values: HostArrays) -> None:
        arrays = self.arg_params | self.aux_params
        for name, value in values.items():
            arrays[name][:] = value


def _taken(device: Device, arrays: Any) -> Any:
    if isinstance(arrays, dict):
        return {name: device.take(array) for name, array in arrays.items()}
    return [None if array is None else device.take(array) for array in arrays]
