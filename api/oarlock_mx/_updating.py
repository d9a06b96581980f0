"""Driving an optimizer over a worker's `DataParallel`."""

import contextlib
import copy
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from oarlock_engine.ir.arrays import Array
from oarlock_engine.optim.updates import Rates
from oarlock_engine.parallel.data_parallel import WeightGroup
from oarlock_engine.runtime.randomness import current_stream
from oarlock_engine.runtime.sparse import ROW_SPARSE, Sparse
from oarlock_mx._launch import current_launch
from oarlock_mx.context import Context
from oarlock_mx.ndarray._sparse_array import wrapped
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import Optimizer, Updater
from oarlock_mx.optimizer._base import BuiltInOptimizer, Updatable, arrays_in, is_built_in
from oarlock_mx.optimizer._updater import built


class Table(NamedTuple):
    """A weight that is outside the flat buffers, and has a row_sparse gradient."""

    values: Array
    stype: str


class WeightUpdater:
    """A built-in optimizer gives a step that any worker can apply. One that a user wrote is called for each weight."""

    def __init__(
        self,
        optimizer: Optimizer,
        parallel: Any,
        context: Context,
        names: Collection[str] = (),
        tables: Mapping[str, Table] | None = None,
    ) -> None:
        """`parallel` is a `DataParallel`, or stands for one on another worker. `names` are its weights and `tables`."""
        self._optimizer = optimizer
        self._parallel = parallel
        names = names or parallel.layout.shapes
        known = set(optimizer.idx2name.values())
        optimizer.idx2name.update({name: name for name in names if name not in known})
        index_of = {name: index for index, name in optimizer.idx2name.items()}
        self._indices = {name: index_of[name] for name in names}
        self._context = context
        self._states: dict[Any, Any] = {}
        self._latest_rate: float | None = None
        # An assignment to a sparse array, as a user's optimizer makes, would leave the table's memory as it was.
        self._tables = {
            name: wrapped(Sparse.of_table(values, parallel.device), context)
            if stype == ROW_SPARSE and is_built_in(optimizer)
            else self._wrapped(values)
            for name, (values, stype) in (tables or {}).items()
        }

    @property
    def latest_rate(self) -> float:
        """Found without asking the live schedule, which may draw a number or count its calls."""
        if self._latest_rate is not None:
            return float(self._latest_rate)
        if (schedule := self._optimizer.lr_scheduler) is None:
            return float(self._optimizer.learning_rate)
        with contextlib.suppress(TypeError):
            return float(copy.deepcopy(schedule)(self._optimizer.num_update))
        return math.nan

    @property
    def kernel(self) -> str:
        return self._parallel.kernel if is_built_in(self._optimizer) else "python"

    def update(self, of_tables: Mapping[str, Sparse]) -> None:
        """With the latest sum. A step that the loss scaler skips still counts for a built-in optimizer's schedule."""
        grads = {name: wrapped(grad, self._context) for name, grad in of_tables.items()}
        if (step := self.next_step(self._indices)) is None:
            self.update_each(self._indices, grads)
            return
        self._parallel.apply([kept for group in step if (kept := _without(group, grads)).keys] if grads else step)
        if grads and is_built_in(optimizer := self._optimizer):
            updates = {}
            for name, table in self._tables.items():
                if (index := self._indices[name]) not in self._states:
                    self._states[index] = optimizer.create_state(index, table)
                updates[name] = [Updatable(table, grads[name], arrays_in(self._states[index]))]
            optimizer._work_for(updates)(step)

    def next_step(self, trained: Collection[str]) -> list[WeightGroup] | None:
        """Count a step of a built-in optimizer, and give all that any worker needs to make it. None for another."""
        if not is_built_in(optimizer := self._optimizer):
            return None
        current_launch().require_distributed_store()
        indices = {name: index for name, index in self._indices.items() if name in trained}
        if type(optimizer)._next_update is not BuiltInOptimizer._next_update:
            return optimizer._next_step(indices.items())
        # All weights have one rule, so the schedule is asked once.
        optimizer.num_update += 1
        count = optimizer.num_update + optimizer._earlier_updates
        optimizer._index_update_count.update(dict.fromkeys(self._indices.values(), count))
        factors = [optimizer._factor("lr_mult", index) for index in indices.values()]
        rates = Rates(optimizer.learning_rate, factors, [optimizer._get_wd(index) for index in indices.values()])
        self._latest_rate = rates.rate
        return [WeightGroup(optimizer._rule(count), tuple(indices), rates)] if indices else []

    def update_each(self, trained: Collection[str], of_tables: Mapping[str, NDArray] | None = None) -> None:
        """The step of a user's optimizer, on this worker alone."""
        gradients = {name: self._wrapped(grad) for name, grad in self._parallel.unscaled_gradients().items()}
        if not (gradients := {**gradients, **(of_tables or {})}):
            return
        current_launch().require_distributed_store()
        current_stream().prepare_user_code()
        weights = self._weights()
        with self._context:
            for name, index in (each for each in self._indices.items() if each[0] in trained):
                weight, grad = weights[name], gradients[name]
                if index not in self._states:
                    self._states[index] = self._optimizer.create_state_multi_precision(index, weight)
                self._states[index] = built(self._states[index], self._optimizer, index, weight)
                self._optimizer.update_multi_precision(index, weight, grad, self._states[index])

    def states(self) -> dict[Any, Any]:
        """Each weight's state by its index, in the form that the optimizer's `create_state` gives."""
        if not is_built_in(optimizer := self._optimizer):
            return self._states
        states = self._parallel.state().states
        return {
            index: optimizer._as_state([*map(self._wrapped, states[name])])
            if name in states
            else self._states.get(index)
            for name, index in self._indices.items()
        }

    def take_states(self, states: Mapping[Any, Any]) -> dict[str, list[Array]]:
        """Take up such `states`. For a built-in optimizer, this gives the arrays that every worker must then load."""
        states = self._by_index(states)
        if not is_built_in(optimizer := self._optimizer):
            self._states = Updater(optimizer).sync_state_context(states, self._context)
            return {}
        count, taken = optimizer._rule(1).state_count, {}
        for name, index in self._indices.items():
            if name in self._tables:
                self._states |= {} if states.get(index) is None else {index: states[index]}
                continue
            arrays = taken[name] = [array.asnumpy() for array in arrays_in(states.get(index))]
            if arrays and [array.shape for array in arrays] != [self._parallel.layout.shapes[name]] * count:
                raise ValueError(f"The saved state of {name!r} is not that of this optimizer and model.")
        return taken

    def fresh_states(self) -> dict[Any, Any]:
        """What a user's optimizer starts from. A built-in one starts from nothing."""
        if is_built_in(self._optimizer):
            return {}
        create, weights = self._optimizer.create_state_multi_precision, self._weights()
        with self._context:
            return {index: create(index, weights[name]) for name, index in self._indices.items()}

    def _weights(self) -> dict[str, NDArray]:
        return {name: self._wrapped(values) for name, values in self._parallel.parameters.items()} | self._tables

    def _wrapped(self, array: Array) -> NDArray:
        return NDArray(array, self._context)

    def _by_index(self, states: Mapping[Any, Any]) -> dict[Any, Any]:
        """MXNet saves states by name if a kvstore updated them, and otherwise a copy for each context in turn."""
        index_of = {name: index for index, name in self._optimizer.idx2name.items()}
        if all(key in self._optimizer.idx2name or key in index_of for key in states):
            return {index_of.get(key, key): state for key, state in states.items()}
        numbered = [index for index in self._indices.values() if isinstance(index, int)]
        contexts = len(states) // max(len(numbered), 1)
        if states.keys() != {index * contexts + copy for index in numbered for copy in range(contexts)}:
            raise ValueError(f"The saved states are of the weights {list(states)}, which are not this model's.")
        return {index: states[index * contexts] for index in numbered}


def _without(group: WeightGroup, names: Collection[str]) -> WeightGroup:
    rule, keys, (rate, factors, decays) = group
    kept = [at for at, key in enumerate(keys) if key not in names]
    keys, factors, decays = (tuple(column[at] for at in kept) for column in (keys, factors, decays))
    return WeightGroup(rule, keys, Rates(rate, factors, decays))
