"""One launch that updates every weight."""

from collections.abc import Sequence

import numpy as np

from oarlock_engine.backends.cuda.launching import assemble, launch_over
from oarlock_engine.ir.arrays import FLOAT32, Array
from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import ALIGNMENT, FlatLayout
from oarlock_engine.optim.rules import Adaptive, Momentum, Rule
from oarlock_engine.optim.updates import FlatUpdate, Rates

_LANES = 4


class CudaUpdate(FlatUpdate):
    name = "cuda"

    def __init__(self, device: Device, layout: FlatLayout, weights: Array) -> None:
        super().__init__(device, layout, weights)
        self._source = assemble("updates", LANES=_LANES, GRANULE=ALIGNMENT)
        self._granules = np.diff([*(part.start for part in layout.slices.values()), layout.size]) // ALIGNMENT
        self._settings = device.empty((layout.size // ALIGNMENT, 2), FLOAT32)
        self._uploaded: tuple[Sequence[float], Sequence[float]] | None = None
        self._never_skip = device.array(np.array([1, 0], FLOAT32))

    def _apply(
        self, rule: Rule, gradients: Array, states: Sequence[Array], rates: Rates, verdict: Array | None
    ) -> None:
        if self._uploaded != (rates.factors, rates.decays):
            self._uploaded = (rates.factors, rates.decays)
            self.device.copy(self._settings, np.repeat(np.array(self._uploaded, FLOAT32).T, self._granules, axis=0))
        packs = self.layout.size // _LANES
        tables = (self._settings, self._never_skip if verdict is None else verdict, np.int64(packs))
        scalars = [rates.rate, rule.rescale, rule.clip]
        if isinstance(rule, Momentum):
            name, states = "momentum_step", states or [gradients]
            scalars, switches = [*scalars, rule.momentum], [rule.nesterov]
        else:
            assert isinstance(rule, Adaptive)
            name, scalars = "adaptive_step", [*scalars, 1 - rule.beta1, 1 - rule.beta2, rule.epsilon]
            switches = [np.int64(rule.count), rule.decoupled]  # type: ignore[list-item]
        launch_over(
            packs, self._source, name, self.weights, gradients, *states, *tables, *map(float, scalars), *switches
        )()
