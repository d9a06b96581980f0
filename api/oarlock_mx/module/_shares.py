"""A Module's workers, as the script sees them: each one's `ShardRunner`, and what those give."""

import functools
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array, Spec
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.data_parallel import UpdateState
from oarlock_engine.parallel.exchange import Exchange, SoloExchange
from oarlock_engine.remote.device import OBJECT, QueuedDevice, next_number
from oarlock_engine.remote.interpreter import running_lane
from oarlock_mx import _placing
from oarlock_mx._launch import current_launch
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.module._runner import Computed, ShardRunner

ByShard = list[list[np.ndarray]]


class Share:
    """The shards on one worker. To a `WeightUpdater`, the first worker's stands for that worker's `DataParallel`."""

    def __init__(
        self, context: Context, device: Device, shards: Sequence[int], specs: Mapping[str, Spec], layout: FlatLayout
    ) -> None:
        self.context = context
        self.device = device
        self.shards = shards
        self.layout = layout
        self.runner: Any = None
        self._specs = specs

    def run(self, method: str, *arguments: Any, gives: Any = None) -> Any:
        return self.current_device().run(_call, self.runner, method, *arguments, gives=gives)

    def ask(self, method: str, *arguments: Any) -> Callable[[], Any]:
        return self.current_device().ask(_call, self.runner, method, *arguments)

    def arrays(self, role: str, names: Sequence[str], shard: int = 0) -> dict[str, Array]:
        trained = self.layout.shapes
        specs = [Spec(trained[name], self.layout.dtype) if name in trained else self._specs[name] for name in names]
        return dict(zip(names, self.run("arrays", role, tuple(names), shard, gives=specs)))

    @property
    def parameters(self) -> dict[str, Array]:
        """The trained ones."""
        return self.arrays("parameters", list(self.layout.shapes))

    def unscaled_gradients(self) -> dict[str, Array]:
        return dict(zip(self.layout.shapes, self.run("unscaled_gradients", gives=self._flat_specs(1))))

    def state(self) -> UpdateState:
        count = self.ask("count_states")()
        arrays = iter(self.run("optimizer_states", gives=self._flat_specs(count)))
        return UpdateState({name: [next(arrays) for _ in range(count)] for name in self.layout.shapes if count})

    def _flat_specs(self, count: int) -> list[Spec]:
        return [Spec(shape, self.layout.dtype) for shape in self.layout.shapes.values() for _ in range(count)]

    def current_device(self) -> Device:
        """Its context may have been given a queue since it was bound."""
        if not isinstance(self.device, QueuedDevice):
            now = _placing.place_of(self.context)
            if isinstance(now, QueuedDevice) and now.lane is not None:
                self.device, self.runner = now, now.hold(self.runner)
        return self.device


def open_shares(
    contexts: Sequence[Context], specs: Mapping[str, Spec], aux_names: Sequence[str], layout: FlatLayout, meets: bool
) -> list[Share]:
    """In order of worker. They get an exchange if they have gradients to sum, or their graph `meets`."""
    if current_launch().device_kind is None and len({context._device for context in contexts}) > 1:
        raise MXNetError("A Module spreads over several GPUs only under `oarlock run`, which gives each a worker.")
    dealt: dict[int, list[int]] = {}
    for shard, context in enumerate(contexts):
        dealt.setdefault(_placing.worker_of(context), []).append(shard)
    workers, shares = tuple(sorted(dealt)), []
    connect: Any = SoloExchange
    if len(workers) > 1 and (layout.size or meets):
        connect = functools.partial(_connect, f"module-{next_number()}", workers)
    for shards in map(dealt.__getitem__, workers):
        context = contexts[shards[0]]
        device = (_placing.queue_for if len(workers) > 1 else _placing.place_of)(context)
        shares.append(share := Share(context, device, shards, specs, layout))
        share.runner = device.run(ShardRunner, connect, tuple(shards), specs, tuple(aux_names), layout, gives=OBJECT)
    return shares


def _connect(name: str, workers: Sequence[int], device: Device, layout: FlatLayout) -> Exchange:
    lane = running_lane.get()
    assert lane is not None
    assert lane.interpreter.network is not None
    return lane.interpreter.network.exchange(name, workers, device, layout)


def _call(device: Device, runner: ShardRunner, method: str, *arguments: Any) -> Any:
    return getattr(runner, method)(*arguments)


class Results:
    """A batch's "outputs" or input "gradients". They stay on their workers until the script needs them."""

    def __init__(
        self, held: Sequence[tuple[Device, Any]], role: str, known_specs: MutableMapping[Any, Any], key: Any
    ) -> None:
        """`known_specs` remembers the results' specs by the `key` of the inputs' shapes."""
        self._held, self._role, self._known_specs, self._key = held, role, known_specs, (role, key)

    @functools.cached_property
    def on_host(self) -> ByShard:
        return _by_shard([device.ask(_arrived, computed, self._role) for device, computed in self._held])

    def on_devices(self) -> list[list[Array]]:
        """For reading only. This waits for no GPU, and for a worker only at the first batch of each shape."""
        if (specs := self._known_specs.get(self._key)) is None:
            answers = [device.ask(_specs, computed, self._role) for device, computed in self._held]
            specs = self._known_specs[self._key] = [answer() for answer in answers]
        found = {
            shard: device.run(_taken, computed, self._role, shard, gives=list(own))
            for (device, computed), of_worker in zip(self._held, specs)
            for shard, own in of_worker.items()
        }
        return [found[shard] for shard in sorted(found)]


def _by_shard(answers: Sequence[Callable[[], dict[int, Any]]]) -> list[Any]:
    found = {shard: value for answer in answers for shard, value in answer().items()}
    return [found[shard] for shard in sorted(found)]


def _arrived(device: Device, computed: Computed, role: str) -> dict[int, list[np.ndarray]]:
    return {shard: [*map(HOST.take, arrays)] for shard, arrays in computed[role].items()}


def _specs(device: Device, computed: Computed, role: str) -> dict[int, list[Spec]]:
    return {shard: [*map(Spec.of, arrays)] for shard, arrays in computed[role].items()}


def _taken(device: Device, computed: Computed, role: str, shard: int) -> list[Array]:
    return computed[role][shard]
