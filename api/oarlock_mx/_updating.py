"""Driving an optimizer over a worker's flat buffer of weights."""

from typing import Any

from oarlock_engine.arrays import Array
from oarlock_engine.devices import Device
from oarlock_engine.flat import FlatLayout
from oarlock_engine.randomness import current_stream
from oarlock_engine.updates import Rates, best_update
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import Optimizer, _RuleOptimizer

_HOOKS = ("update", "update_multi_precision", "create_state", "_get_lr", "_get_wd")


class WeightUpdater:
    """A built-in optimizer runs as one tuned pass. One whose update a user wrote is called for each weight."""

    def __init__(self, optimizer: Optimizer, device: Device, layout: FlatLayout, weights: Array) -> None:
        self._optimizer = optimizer
        self._layout = layout
        index_of = {name: index for index, name in optimizer.idx2name.items()}
        self._indices = [index_of[name] for name in layout.shapes]
        self._context = Context(device.kind, device.index)
        self._flat = best_update(device, layout, weights)
        self._states: dict[Any, Any] = {}

    @property
    def kernel(self) -> str:
        return self._flat.name if self._is_built_in() else "python"

    def update(self, gradients: Array, verdict: Array | None = None) -> None:
        """`verdict` is a `LossScaler`'s. A skipped step still counts for a built-in optimizer's schedule."""
        optimizer: Any = self._optimizer
        if not self._is_built_in():
            factor = 1.0 if verdict is None else float(self._flat.device.to_host(verdict)[0])
            if factor:
                self._update_each(gradients, factor)
            return
        optimizer.num_update += 1
        factors = [optimizer._factor("lr_mult", index) for index in self._indices]
        rates = Rates(optimizer.learning_rate, factors, [optimizer._get_wd(index) for index in self._indices])
        self._flat.apply(optimizer._rule(optimizer.num_update), gradients, rates, verdict)

    def _is_built_in(self) -> bool:
        kind = type(self._optimizer)
        return issubclass(kind, _RuleOptimizer) and all(
            getattr(kind, hook) is getattr(_RuleOptimizer, hook) for hook in _HOOKS
        )

    def _update_each(self, gradients: Array, factor: float) -> None:
        # A copy, since users' updates scale the gradient in place, and other workers may be reading the same sum.
        with self._flat.device.active():
            own = self._layout.views(gradients * factor).values()
        current_stream().prepare_user_code()
        with self._context:
            for index, values, gradient in zip(self._indices, self._layout.views(self._flat.weights).values(), own):
                weight = NDArray(values, self._context)
                if index not in self._states:
                    self._states[index] = self._optimizer.create_state_multi_precision(index, weight)
                self._optimizer.update_multi_precision(
                    index, weight, NDArray(gradient, self._context), self._states[index]
                )
