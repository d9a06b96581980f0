"""The data-parallel update: the workers' gradients are summed, and each applies the same rule to its own weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import Array, widened
from oarlock_engine.ir.devices import Device
from oarlock_engine.operators.math.update_rules import Rule
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.optim.loss_scaling import LossScaler
from oarlock_engine.optim.updates import Buffers, PortableUpdate, Rates, best_update
from oarlock_engine.parallel.exchange import Exchange, SoloExchange

Connect = Callable[[Device, FlatLayout], Exchange]


class WeightGroup(NamedTuple):
    """Weights that one rule updates in one pass. A step is a list of these, and leaves other weights as they are."""

    rule: Rule
    keys: tuple[Any, ...]
    rates: Rates


class UpdateState(NamedTuple):
    states: Mapping[str, Sequence[Array]]
    """Each weight's. It is empty before the first step."""
    loss_scaler: list[np.ndarray] | None = None


class DataParallel:
    """One worker's part. Weights are flat, and float32 or wider: those of a half-precision model are its masters."""

    def __init__(self, device: Device, layout: FlatLayout, exchange: Exchange, scales_loss: bool = False) -> None:
        self.device = device
        self.layout = layout
        self.exchange = exchange
        self.peers: Exchange | None = None
        """To other copies of the whole program, with which the workers' sum is summed again."""
        self.weights = device.zeros((layout.size,), layout.dtype)
        self.parameters = layout.views(self.weights)
        self.scaler = LossScaler(device) if scales_loss else None
        self.total = exchange.gradients
        """The latest sum of gradients."""
        self.kernel = PortableUpdate.name
        self._states: list[Array] = []
        self._updates: dict[Any, PortableUpdate] = {}

    def sum_gradients(self, note: Any = None) -> list[Any]:
        """Gives rank 0 every worker's note."""
        total, notes = self.exchange.pull(note)
        if self.peers is not None:
            self.device.copy(self.peers.gradients, total)
            total = self.peers.pull()[0]
        if total is not self.total:
            self.total, self._updates = total, {}
        return notes

    def apply(self, step: Sequence[WeightGroup]) -> None:
        verdict = self.scaler.judge(self.total) if self.scaler else None
        for rule, names, rates in step:
            key = rule.formula, rule.state_count, rule.is_elementwise, names
            if (update := self._updates.get(key)) is None:
                update = self._updates[key] = self._bind(rule, names)
            update.apply(rule, rates, verdict)
            self.kernel = update.name

    def unscaled_gradients(self) -> dict[str, Array]:
        """In place of `apply`, for a user's optimizer. There are none if the step is to be skipped."""
        factor = float(self.device.to_host(self.scaler.judge(self.total))[0]) if self.scaler else 1.0
        # A copy, since users' updates scale the gradient in place, and other workers may be reading the same sum.
        with self.device.active():
            return self.layout.views(self.total * factor) if factor else {}

    def broadcast_weights(self) -> None:
        """Give every worker rank 0's. It overwrites the gradients."""
        if not isinstance(exchange := self.exchange, SoloExchange):
            self.device.copy(exchange.gradients, np.zeros(1) if exchange.rank else self.weights)
            self.device.copy(self.weights, exchange.pull()[0])

    def state(self) -> UpdateState:
        """The states are views, and not copies."""
        views = [self.layout.views(buffer) for buffer in self._states]
        states = {name: [view[name] for view in views] for name in self.layout.shapes if views}
        return UpdateState(states, self.scaler.state() if self.scaler else None)

    def load(self, state: UpdateState) -> None:
        count = max(map(len, state.states.values()), default=0)
        self._states, self._updates = [self._zeros() for _ in range(count)], {}
        for name, arrays in state.states.items():
            for buffer, array in zip(self._states, arrays):
                self.device.copy(buffer[self.layout.slices[name]], array.reshape(-1))
        if self.scaler and state.loss_scaler:
            self.scaler.load(state.loss_scaler)

    def _bind(self, rule: Rule, names: Sequence[str]) -> PortableUpdate:
        while len(self._states) < rule.state_count:
            is_weight = rule.remembers_weight and len(self._states) == rule.state_count - 1
            self._states.append(self.device.array(self.weights) if is_weight else self._zeros())
        arrays = self.weights, self.total, *self._states[: rule.state_count]
        return best_update(self.device, rule, [Buffers(arrays, [self.layout.slices[name] for name in names])])

    def _zeros(self) -> Array:
        return self.device.zeros((self.layout.size,), self.layout.dtype)


class FlatSums:
    """Sums arrays that lie anywhere over the workers, through flat buffers. All must make the same calls."""

    def __init__(self, connect: Connect) -> None:
        self._connect = connect
        self._exchanges: list[tuple[Device, Exchange]] = []

    def sum_in_place(self, device: Device, arrays: Sequence[Array], before: float = 1, after: float = 1) -> None:
        """They are all float64, or else are summed in float32. `before` and `after` multiply the terms and the sum."""
        layout = FlatLayout({str(at): array.shape for at, array in enumerate(arrays)}, widened(arrays[0].dtype))
        exchange = self._exchange_for(device, layout)
        for part, array in zip(layout.views(exchange.gradients).values(), arrays):
            device.copy(part, array)
        # An exchange may sum in place, so what is left beyond them would grow at every call.
        device.copy(exchange.gradients[layout.size :], np.zeros(1))
        with device.active():
            if before != 1:
                exchange.gradients[: layout.size] *= float(before)
            total = exchange.pull()[0]
            # Not in place, since other workers may be reading the same sum.
            total = total if after == 1 else total[: layout.size] * float(after)
        for part, array in zip(layout.views(total).values(), arrays):
            device.copy(array, part)

    def _exchange_for(self, device: Device, layout: FlatLayout) -> Exchange:
        """Each costs a process, so one also serves calls of down to half its size."""
        alike = [each for place, each in self._exchanges if place is device and each.gradients.dtype == layout.dtype]
        for exchange in alike:
            if layout.size <= exchange.gradients.size <= 2 * layout.size:
                return exchange
        # Or else calls that grow a little each time would each start one.
        if smaller := [each.gradients.size for each in alike if layout.size / 2 < each.gradients.size < layout.size]:
            layout = FlatLayout({"0": (2 * max(smaller),)}, layout.dtype)
        self._exchanges.append((device, self._connect(device, layout)))
        return self._exchanges[-1][1]
