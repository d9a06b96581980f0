"""Driving an optimizer over a worker's flat buffer of weights."""

from typing import Any

from oarlock_engine.arrays import Array
from oarlock_engine.devices import Device
from oarlock_engine.flat import FlatLayout
from oarlock_engine.randomness import current_stream
from oarlock_engine.updates import best_update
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

    def update(self, gradients: Array) -> None:
        optimizer = self._optimizer
        if not isinstance(optimizer, _RuleOptimizer) or any(
            getattr(type(optimizer), hook) is not getattr(_RuleOptimizer, hook) for hook in _HOOKS
        ):
            self._update_each(gradients)
            return
        optimizer.num_update += 1
        rate = optimizer.learning_rate
        rates = [rate * optimizer._factor("lr_mult", index) for index in self._indices]
        self._flat.apply(
            optimizer._rule(optimizer.num_update), gradients, rates, [*map(optimizer._get_wd, self._indices)]
        )

    def _update_each(self, gradients: Array) -> None:
        # A copy, since users' updates scale the gradient in place, and other workers may be reading the same sum.
        own = self._layout.views(self._flat.device.array(gradients)).values()
        current_stream().prepare_user_code()
        with self._context:
            for index, values, gradient in zip(self._indices, self._layout.views(self._flat.weights).values(), own):
                weight = NDArray(values, self._context)
                if index not in self._states:
                    self._states[index] = self._optimizer.create_state_multi_precision(index, weight)
                self._optimizer.update_multi_precision(
                    index, weight, NDArray(gradient, self._context), self._states[index]
                )
