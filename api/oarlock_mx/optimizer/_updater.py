"""An optimizer together with the states of the weights that it has met."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import widened
from oarlock_engine.operators.math.update_rules import sgld
from oarlock_engine.support.errors import FormatError
from oarlock_mx import _snapshots
from oarlock_mx._launch import current_launch
from oarlock_mx._nested import leaves
from oarlock_mx._summing import nearest
from oarlock_mx._tape import memory_of
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import _pickled_states, _progress, _states
from oarlock_mx.optimizer._base import BuiltInOptimizer, Optimizer, Updatable, arrays_in, is_built_in


class Unbuilt(NamedTuple):
    """A loaded state that holds objects. Only `create_state` can make those, so it waits for its weight."""

    snapshot: Any


class _Mirror:
    """A weight's copies and their states, which are equal for as long as nothing else writes to them."""

    def __init__(self, weights: Sequence[NDArray], state: Any) -> None:
        self._weights = list(weights)
        self.states = [state]
        for other in weights[1:]:
            weights[0].copyto(other)
            self.states.append(_copied(state, other.context))
        self._watched = [*weights, *(part for part in leaves(state) if isinstance(part, NDArray))]
        self._writes: list[int] = []

    def is_current(self, weights: Sequence[NDArray], state: Any) -> bool:
        is_same = state is self.states[0] and list(map(id, weights)) == list(map(id, self._weights))
        return is_same and self._writes == self._counted()

    def settle(self) -> None:
        self._writes = self._counted()

    def _counted(self) -> list[int]:
        return [memory_of(array).writes for array in self._watched]


def _copied(state: Any, context: Context) -> Any:
    if isinstance(state, tuple | list):
        return tuple(_copied(part, context) for part in state)
    return state if state is None else state.copyto(context)


def _own(grads: Sequence[NDArray], weight: NDArray) -> NDArray:
    """A user's optimizer may change the gradient, and totals that are on several devices are for reading."""
    return nearest(grads, weight).copyto(weight.context) if len(grads) > 1 else grads[0]


class Updater:
    """`updater(index, grad, weight)` updates a weight in place. Each of the three may be a list instead."""

    _start: Any = None

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"An updater needs an Optimizer, such as mx.optimizer.create('sgd'), not {optimizer!r}.")
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}
        self.states_synced: dict[Any, bool] = {}

    @functools.cached_property
    def _mirrors(self) -> dict[Any, _Mirror]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_mirrors"}

    def note_start(self) -> Any:
        """The optimizer as the program set it up, which is how it is before the first update or load."""
        if self._start is None:
            self._start = _snapshots.snapshot(self.optimizer)
        return self._start

    @property
    def takes_wide_gradients(self) -> bool:
        """Whether a half-precision weight's gradient may come in float32."""
        kind = type(self.optimizer)
        updates = (kind.update, kind.update_multi_precision)
        return all(method.__module__.startswith(f"{__package__}.") for method in updates)

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        many = zip(index, grad, weight, strict=True) if isinstance(index, list | tuple) else [(index, grad, weight)]
        optimizer = self.optimizer
        if not is_built_in(optimizer):
            # As in MXNet, an optimizer's own code gets classic arrays in either mode.
            many = [(key, *(each.as_nd_ndarray() for each in arrays)) for key, *arrays in many]
        if optimizer._takes_lists:
            self._update_as_lists(list(many))
            return
        if optimizer.aggregate_num > 0 and not is_built_in(optimizer):
            alike: dict[Any, list[Any]] = {}
            for index, grad, weight in many:
                alike.setdefault((weight.context, weight.dtype), []).append((index, grad, weight))
            for updates in alike.values():
                for start in range(0, len(updates), optimizer.aggregate_num):
                    self._update_as_lists(updates[start : start + optimizer.aggregate_num])
            return
        if not is_built_in(optimizer):
            for index, grad, weight in many:
                optimizer.update_multi_precision(index, weight, grad, self._state_of(index, grad, weight))
            return
        self._update_built_in(
            [(index, [(weight, grad, self._state_of(index, grad, weight))]) for index, grad, weight in many]
        )

    def _update_as_lists(self, updates: Sequence[tuple[Any, NDArray, NDArray]]) -> None:
        indices, grads, weights = map(list, zip(*updates))
        self.optimizer.update_multi_precision(indices, weights, grads, [*map(self._state_of, indices, grads, weights)])

    def update_copies(self, updates: Sequence[tuple[Any, Sequence[NDArray], Sequence[NDArray]]]) -> None:
        """For each index, its gradient on one or more workers, and its weight's copies. All end as the first does.

        Where it can, each worker updates its own copy with states of its own, so that no weight need travel.
        """
        apart: list[Any] = []
        once: list[Any] = []
        can_replicate = is_replicable(self)
        for index, grads, weights in updates:
            # A sparse gradient costs less to send than the weight does.
            is_spread = len(grads) > 1 or (grads[0]._is_sparse and len(weights) > 1)
            (apart if can_replicate and is_spread else once).append((index, grads, weights))
        update_all(self, [(index, as_taken_by(self, _own(grads, w), w), w) for index, grads, (w, *_) in once])
        for _, _, (first, *others) in once:
            for other in others:
                first.copyto(other)
        if not apart:
            return
        copies = []
        for index, grads, weights in apart:
            state = self._state_of(index, grads[0], weights[0])
            if (mirror := self._mirrors.get(index)) is None or not mirror.is_current(weights, state):
                mirror = self._mirrors[index] = _Mirror(weights, state)
            copies.append((index, [(w, nearest(grads, w), own) for w, own in zip(weights, mirror.states)]))
        self._update_built_in(copies)
        for index, _, _ in apart:
            self._mirrors[index].settle()

    def _update_built_in(self, updates: Sequence[tuple[Any, Sequence[tuple[NDArray, NDArray, Any]]]]) -> None:
        optimizer, masters = self.optimizer, []
        assert isinstance(optimizer, BuiltInOptimizer)

        def updatable(weight: NDArray, grad: NDArray, state: Any) -> Updatable:
            if optimizer._keeps_master(weight):
                master, state = optimizer._swapped_if_master_last(state)
                masters.append((master, weight))
                weight, grad = master, optimizer._for_master(grad)
            return Updatable(weight, grad, arrays_in(state))

        optimizer._update_together([(index, [updatable(*each) for each in copies]) for index, copies in updates])
        for master, weight in masters:
            master.copyto(weight)

    def _state_of(self, index: Any, grad: NDArray, weight: NDArray) -> Any:
        if grad.shape != weight.shape:
            raise MXNetError(f"Weight {index!r} has shape {weight.shape}, but its gradient has {grad.shape}.")
        current_launch().require_distributed_store()
        self.note_start()
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        elif not self.states_synced.get(index):
            self.states[index] = built(self.states[index], self.optimizer, index, weight)
            self._check_loaded(index, weight)
            self.states[index] = self.sync_state_context(self.states[index], weight.context)
        self.states_synced[index] = True
        return self.states[index]

    def _check_loaded(self, index: Any, weight: NDArray) -> None:
        # A user's states may grow as training goes on, so only a built-in optimizer's can be checked.
        if isinstance(self.optimizer, BuiltInOptimizer):
            needed = _shapes(self.optimizer.create_state_multi_precision(index, weight))
            if (loaded := _shapes(self.states[index])) != needed:
                raise MXNetError(
                    f"The loaded state of weight {index!r} has arrays of shapes {loaded}, but "
                    f"{type(self.optimizer).__name__} needs {needed}. It was saved with another model or optimizer."
                )

    def sync_state_context(self, state: Any, context: Context) -> Any:
        if type(state) in (tuple, list):
            moved = [self.sync_state_context(part, context) for part in state]
            return tuple(moved) if isinstance(state, tuple) else moved
        if type(state) is dict:
            return {key: self.sync_state_context(part, context) for key, part in state.items()}
        return state.as_in_context(context) if isinstance(state, NDArray) else state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states, and how far the optimizer and its schedule have come.

        With `dump_optimizer`, the saved settings will also replace those of the program that loads them.
        """
        return _states.to_bytes(self._saved(dump_optimizer))

    def set_states(self, states: bytes) -> None:
        """What was saved of an optimizer and its schedule goes into the present ones."""
        saved = read_states(states, self.optimizer)
        self._take_progress(saved)
        self.states, self.states_synced = saved["states"], dict.fromkeys(saved["states"], False)

    def _saved(self, dump_optimizer: bool) -> dict[str, Any]:
        states = self.states
        plain = {
            index: self.optimizer._swapped_if_master_last(state) for index, state in states.items() if _is_plain(state)
        }
        objects = {
            index: state.snapshot if isinstance(state, Unbuilt) else _whole(_snapshots.snapshot(state))
            for index, state in states.items()
            if index not in plain
        }
        start = None if dump_optimizer else self.note_start()
        return {"states": plain, "objects": objects, "now": _snapshots.snapshot(self.optimizer), "start": start}

    def _take_progress(self, saved: dict[str, Any]) -> None:
        if saved.get("start") is not None:
            _progress.go_on(self.optimizer, self.note_start(), saved["start"], saved["now"])
        elif saved.get("now") is not None:
            _progress.take_over(self.optimizer, saved["now"])


def is_replicable(updater: Any) -> bool:
    """Whether workers that make its update apart get the same result."""
    if type(updater) is not Updater or not is_built_in(optimizer := updater.optimizer):
        return False
    return optimizer._rule(1).formula is not sgld


def as_taken_by(updater: Any, total: NDArray, weight: NDArray) -> NDArray:
    """A sum of gradients, in a dtype that the updater can take for this weight."""
    dtype = weight._stored.dtype
    stays_wide = isinstance(updater, Updater) and updater.takes_wide_gradients
    return total if stays_wide and total._stored.dtype == widened(dtype) else total.astype(dtype, copy=False)


def update_all(updater: Callable[..., Any], updates: Sequence[tuple[Any, NDArray, NDArray]]) -> None:
    """`updater(*update)` for each. Oarlock's own takes them all at once, which costs less."""
    for arguments in [tuple(zip(*updates))] if updates and type(updater) is Updater else updates:
        updater(*arguments)


def built(state: Any, optimizer: Optimizer, index: Any, weight: NDArray) -> Any:
    if not isinstance(state, Unbuilt):
        return state
    fresh = optimizer.create_state_multi_precision(index, weight)
    return _snapshots.Restorer(weight.context).restore_states(fresh, state.snapshot)


def read_states(data: bytes, optimizer: Optimizer) -> dict[str, Any]:
    saved = _as_in_file(data, optimizer)
    return saved | {"states": {key: optimizer._swapped_if_master_last(state) for key, state in saved["states"].items()}}


def _as_in_file(data: bytes, optimizer: Optimizer) -> dict[str, Any]:
    """From a file of any version, or of MXNet's: "states", and the optimizer's snapshots "now" and at its "start"."""
    if _pickled_states.is_pickle(data):
        states, owner = _pickled_states.read(data, optimizer)
        if owner is None:
            return {"states": states}
        _progress.require_class(optimizer, type(owner).__name__)
        return {"states": states, "now": _pickled_states.as_snapshot(owner, optimizer)}
    match _states.from_bytes(data):
        case {"states": dict(states), "objects": dict(objects), "now": ("object", str(), dict())} as saved:
            return saved | {"states": states | {index: Unbuilt(each) for index, each in objects.items()}}
        case {"states": dict(states), "optimizer": (str(), dict()) as own, "schedule": (str(), dict()) as schedule}:
            _progress.require_class(optimizer.lr_scheduler, schedule[0])
            now = _from_version_1(*own)
            if optimizer.lr_scheduler is not None and hasattr(optimizer.lr_scheduler, "__dict__"):
                now[2]["lr_scheduler"] = _from_version_1(*schedule)
            return {"states": states, "now": now}
        case {"states": dict(states), **others} if not others:
            return {"states": states}
    raise FormatError("The file of optimizer states is damaged: it lacks the states or the settings.")


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)


def _shapes(state: Any) -> list[tuple[int, ...]]:
    return [part.shape for part in leaves(state) if isinstance(part, NDArray)]


def _from_version_1(class_name: str, settings: dict[str, Any]) -> Any:
    return "object", class_name, {name: _snapshots.snapshot(value) for name, value in settings.items()}


def _whole(snapshot: Any) -> Any:
    """States decide the weights, so no part of one may be left out."""
    match snapshot:
        case ("iterator" | "other", str(class_name)):
            raise TypeError(
                f"An optimizer's state cannot be saved with a {class_name} in it. "
                "Use arrays, numbers, strings and None, in tuples, lists, dicts and classes of your own."
            )
        case tuple() | list() | dict():
            for part in snapshot.values() if isinstance(snapshot, dict) else snapshot:
                _whole(part)
    return snapshot


def _is_plain(state: Any) -> bool:
    if type(state) is dict:
        return _is_plain(list(state.items()))
    if type(state) in (tuple, list):
        return all(map(_is_plain, state))
    return state is None or isinstance(state, NDArray | np.ndarray | np.generic | int | float | str)
