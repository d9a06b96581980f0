"""Applying an update rule to every weight in a flat buffer."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oarlock_engine.backends.backend import Backend
from oarlock_engine.backends.comparing import relative_error
from oarlock_engine.backends.lookup import backend_for
from oarlock_engine.ir.arrays import FLOAT32, Array
from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.optim.rules import Adaptive, Momentum, Rule


class Rates(NamedTuple):
    rate: float
    factors: Sequence[float]
    """On the learning rate, for each weight of the layout."""
    decays: Sequence[float]


class FlatUpdate:
    """The portable update, one weight after another. It owns the optimizer's state."""

    name = "portable"

    def __init__(self, device: Device, layout: FlatLayout, weights: Array) -> None:
        self.device = device
        self.layout = layout
        self.weights = weights
        self.states: list[Array] = []

    def apply(self, rule: Rule, gradients: Array, rates: Rates, verdict: Array | None = None) -> None:
        """`verdict` is a `LossScaler`'s."""
        while len(self.states) < rule.state_count:
            self.states.append(self.device.zeros((self.layout.size,), self.layout.dtype))
        with self.device.active():
            self._apply(rule, gradients, self.states[: rule.state_count], rates, verdict)

    def _apply(
        self, rule: Rule, gradients: Array, states: Sequence[Array], rates: Rates, verdict: Array | None
    ) -> None:
        if verdict is not None:
            factor, skipped = self.device.to_host(verdict).tolist()
            if not factor:
                return
            rule = dataclasses.replace(rule, rescale=rule.rescale * factor)
            if isinstance(rule, Adaptive):
                rule = dataclasses.replace(rule, count=rule.count - int(skipped))
        self._run(rule, gradients, states, [rates.rate * factor for factor in rates.factors], rates.decays)

    def _run(
        self, rule: Rule, gradients: Array, states: Sequence[Array], rates: Sequence[float], decays: Sequence[float]
    ) -> None:
        for part, rate, decay in zip(self.layout.slices.values(), rates, decays, strict=True):
            own = [state[part] for state in states]
            rule.apply(self.device.xp, self.weights[part], gradients[part], own, rate, decay)


def tuned_update(backend: Backend) -> type[FlatUpdate]:
    """Each is imported at its first use, since one needs Numba and the other CuPy."""
    if backend.name == "cpu":
        from oarlock_engine.optim.cpu_update import CompiledUpdate

        return CompiledUpdate
    if backend.name == "cuda":
        from oarlock_engine.optim.cuda_update import CudaUpdate

        return CudaUpdate
    return FlatUpdate


def best_update(device: Device, layout: FlatLayout, weights: Array) -> FlatUpdate:
    tuned = tuned_update(backend := backend_for(device))
    is_usable = layout.dtype == FLOAT32 and backend.trusts("The optimizer", lambda: update_complaint(device, tuned))
    return (tuned if is_usable else FlatUpdate)(device, layout, weights)


def update_complaint(device: Device, tuned: type[FlatUpdate]) -> str | None:
    """What is wrong with a tuned update, if anything, found by running every rule beside the portable one."""
    layout = FlatLayout({"first": (70, 3), "second": (1,), "third": (1500,)}, FLOAT32)
    rng, arrays = np.random.default_rng(0), np.zeros((4, layout.size), FLOAT32)
    for part in layout.slices.values():
        arrays[:, part] = rng.normal(size=arrays[:, part].shape)
    start, *gradients = arrays
    rates = Rates(0.1, (1.0, 2.0, 0.5), (0.1, 0.0, 0.3))
    verdicts = [None, *(device.array(np.array(verdict, FLOAT32)) for verdict in ([0, 1], [0.5, 1]))]
    adaptive = Adaptive(beta1=0.9, beta2=0.999, epsilon=1e-8, count=3, rescale=0.5)
    rules = [Momentum(), Momentum(momentum=0.9, clip=0.7), Momentum(momentum=0.9, nesterov=True), adaptive]
    for rule in (*rules, dataclasses.replace(adaptive, decoupled=True, clip=0.3)):
        pair = [kind(device, layout, device.array(start)) for kind in (tuned, FlatUpdate)]
        for update in pair:
            for gradient, verdict in zip(gradients, verdicts):
                update.apply(rule, device.array(gradient), rates, verdict)
        if not (error := relative_error(device, pair[0].weights, pair[1].weights)) <= 1e-5:
            return f"its weights differ from the portable update's by {error:.2g} of their size"
    return None
