"""Applying an update rule to every weight in a flat buffer."""

from collections.abc import Sequence

from oarlock_engine.arrays import FLOAT32, Array
from oarlock_engine.devices import Device
from oarlock_engine.flat import FlatLayout
from oarlock_engine.update_rules import Rule


class FlatUpdate:
    """The portable update, one weight after another. It owns the optimizer's state."""

    def __init__(self, device: Device, layout: FlatLayout, weights: Array) -> None:
        self.device = device
        self.layout = layout
        self.weights = weights
        self.states: list[Array] = []

    def apply(self, rule: Rule, gradients: Array, rates: Sequence[float], decays: Sequence[float]) -> None:
        """`rates` and `decays` have a value for each weight of the layout."""
        while len(self.states) < rule.state_count:
            self.states.append(self.device.zeros((self.layout.size,), self.layout.dtype))
        with self.device.active():
            self._run(rule, gradients, self.states[: rule.state_count], rates, decays)

    def _run(
        self, rule: Rule, gradients: Array, states: Sequence[Array], rates: Sequence[float], decays: Sequence[float]
    ) -> None:
        for part, rate, decay in zip(self.layout.slices.values(), rates, decays, strict=True):
            own = [state[part] for state in states]
            rule.apply(self.device.xp, self.weights[part], gradients[part], own, rate, decay)


def best_update(device: Device, layout: FlatLayout, weights: Array) -> FlatUpdate:
    if device.kind == "cpu" and layout.dtype == FLOAT32:
        from oarlock_engine.kernels.cpu.updates import CompiledUpdate

        return CompiledUpdate(device, layout, weights)
    return FlatUpdate(device, layout, weights)
