"""Driving an optimizer over a worker's flat buffer of weights."""

import contextlib
import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_engine.optim.rules import Rule
from oarlock_engine.optim.updates import FlatUpdate, Rates
from oarlock_engine.runtime.randomness import current_stream
from oarlock_mx._launch import launch
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import Optimizer, Updater, _RuleOptimizer
from oarlock_mx.optimizer._updater import built

_HOOKS = ("update", "update_multi_precision", "create_state", "_get_lr", "_get_wd")


class WeightUpdater:
    """A built-in optimizer runs as one tuned pass. One whose update a user wrote is called for each weight."""

    def __init__(self, optimizer: Optimizer, flat: FlatUpdate) -> None:
        self._optimizer = optimizer
        self._layout = layout = flat.layout
        known = set(optimizer.idx2name.values())
        optimizer.idx2name.update({name: name for name in layout.shapes if name not in known})
        index_of = {name: index for index, name in optimizer.idx2name.items()}
        self._indices = [index_of[name] for name in layout.shapes]
        self._context = Context(flat.device.kind, flat.device.index)
        self._flat = flat
        self._states: dict[Any, Any] = {}
        self._latest_rate = math.nan

    @property
    def latest_rate(self) -> float:
        """Found without asking the live schedule, which may draw a number or count its calls."""
        if self._is_built_in():
            return float(self._latest_rate)
        if (schedule := self._optimizer.lr_scheduler) is None:
            return float(self._optimizer.learning_rate)
        with contextlib.suppress(TypeError):
            return float(copy.deepcopy(schedule)(self._optimizer.num_update))
        return math.nan

    @property
    def kernel(self) -> str:
        return self._flat.name if self._is_built_in() else "python"

    def update(self, gradients: Array, verdict: Array | None = None) -> None:
        """`verdict` is a `LossScaler`'s. A skipped step still counts for a built-in optimizer's schedule."""
        if scalars := self.next_scalars():
            self._flat.apply(scalars[0], gradients, scalars[1], verdict)
        elif factor := 1.0 if verdict is None else float(self._flat.device.to_host(verdict)[0]):
            self._update_each(gradients, factor)

    def next_scalars(self) -> tuple[Rule, Rates] | None:
        """Count a step of a built-in optimizer, and give all that any worker needs to make it. None for another."""
        optimizer: Any = self._optimizer
        if not self._is_built_in():
            return None
        launch.require_distributed_store()
        optimizer.num_update += 1
        count = optimizer.num_update + optimizer._earlier_updates
        optimizer._index_update_count.update(dict.fromkeys(self._indices, count))
        factors = [optimizer._factor("lr_mult", index) for index in self._indices]
        rates = Rates(optimizer.learning_rate, factors, [optimizer._get_wd(index) for index in self._indices])
        self._latest_rate = rates.rate
        return optimizer._rule(count), rates

    def states(self) -> dict[Any, Any]:
        """Each weight's state by its index, in the form that the optimizer's `create_state` gives."""
        if not self._is_built_in():
            return self._states
        views = [self._layout.views(state) for state in self._flat.states]
        each = ([NDArray(view[name], self._context) for view in views] for name in self._layout.shapes)
        return {
            index: tuple(own) if len(own) > 1 else own[0] if own else None for index, own in zip(self._indices, each)
        }

    def flattened(self, states: Mapping[Any, Any]) -> list[np.ndarray]:
        """Take up such `states`. For a built-in optimizer, this gives the buffers that every worker must then load."""
        states = self._by_index(states)
        if not self._is_built_in():
            self._states = Updater(self._optimizer).sync_state_context(states, self._context)
            return []
        count = self._optimizer._rule(1).state_count  # type: ignore[attr-defined]
        buffers = np.zeros((count, self._layout.size), self._layout.dtype)
        for index, (name, part) in zip(self._indices, self._layout.slices.items()):
            state = states.get(index)
            arrays = [] if state is None else [state] if isinstance(state, NDArray) else list(state)
            if arrays and [array.shape for array in arrays] != [self._layout.shapes[name]] * count:
                raise ValueError(f"The saved state of {name!r} is not that of this optimizer and model.")
            for buffer, array in zip(buffers, arrays):
                buffer[part] = array.asnumpy().reshape(-1)
        return list(buffers)

    def fresh_states(self) -> dict[Any, Any]:
        """What a user's optimizer starts from. A built-in one starts from nothing."""
        if self._is_built_in():
            return {}
        with self._context:
            weights = (NDArray(values, self._context) for values in self._layout.views(self._flat.weights).values())
            return {
                at: self._optimizer.create_state_multi_precision(at, each) for at, each in zip(self._indices, weights)
            }

    def load(self, states: Mapping[Any, Any]) -> None:
        self._flat.states = [self._flat.device.array(buffer) for buffer in self.flattened(states)]

    def _by_index(self, states: Mapping[Any, Any]) -> dict[Any, Any]:
        """MXNet saves states by name if a kvstore updated them, and otherwise a copy for each context in turn."""
        index_of = {name: index for index, name in self._optimizer.idx2name.items()}
        if all(key in self._optimizer.idx2name or key in index_of for key in states):
            return {index_of.get(key, key): state for key, state in states.items()}
        numbered = [index for index in self._indices if isinstance(index, int)]
        contexts = len(states) // max(len(numbered), 1)
        if states.keys() != {index * contexts + copy for index in numbered for copy in range(contexts)}:
            raise ValueError(f"The saved states are of the weights {list(states)}, which are not this model's.")
        return {index: states[index * contexts] for index in numbered}

    def _is_built_in(self) -> bool:
        kind = type(self._optimizer)
        return issubclass(kind, _RuleOptimizer) and all(
            getattr(kind, hook) is getattr(_RuleOptimizer, hook) for hook in _HOOKS
        )

    def _update_each(self, gradients: Array, factor: float) -> None:
        launch.require_distributed_store()
        # A copy, since users' updates scale the gradient in place, and other workers may be reading the same sum.
        with self._flat.device.active():
            own = self._layout.views(gradients * factor).values()
        current_stream().prepare_user_code()
        with self._context:
            for index, values, gradient in zip(self._indices, self._layout.views(self._flat.weights).values(), own):
                weight = NDArray(values, self._context)
                if index not in self._states:
                    self._states[index] = self._optimizer.create_state_multi_precision(index, weight)
                self._states[index] = built(self._states[index], self._optimizer, index, weight)
                self._optimizer.update_multi_precision(
                    index, weight, NDArray(gradient, self._context), self._states[index]
                )
