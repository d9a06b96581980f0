"""An optimizer together with the states of the weights that it has met."""

import numbers
from typing import Any

from oarlock_engine.errors import FormatError
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer import _pickled_states, _states
from oarlock_mx.optimizer._base import Optimizer, _PortableOptimizer

_Restored = tuple[Any, str, dict[str, Any]]
"""An object, the name of the class that it was saved from, and its saved attributes."""


class Updater:
    """`updater(index, grad, weight)` updates a weight in place. Each of the three may be a list instead."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"An updater needs an Optimizer, such as mx.optimizer.create('sgd'), not {optimizer!r}.")
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}
        self.states_synced: dict[Any, bool] = {}

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        if isinstance(index, list | tuple):
            for one in zip(index, grad, weight, strict=True):
                self(*one)
            return
        if grad.shape != weight.shape:
            raise MXNetError(f"Weight {index!r} has shape {weight.shape}, but its gradient has {grad.shape}.")
        if index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        elif not self.states_synced.get(index):
            self._check_loaded(index, weight)
            self.states[index] = self.sync_state_context(self.states[index], weight.context)
        self.states_synced[index] = True
        self.optimizer.update_multi_precision(index, weight, grad, self.states[index])

    def _check_loaded(self, index: Any, weight: NDArray) -> None:
        # A user's states may grow as training goes on, so only a built-in optimizer's can be checked.
        if isinstance(self.optimizer, _PortableOptimizer):
            needed = _shapes(self.optimizer.create_state_multi_precision(index, weight))
            if (loaded := _shapes(self.states[index])) != needed:
                raise MXNetError(
                    f"The loaded state of weight {index!r} has arrays of shapes {loaded}, but "
                    f"{type(self.optimizer).__name__} needs {needed}. It was saved with another model or optimizer."
                )

    def sync_state_context(self, state: Any, context: Context) -> Any:
        if isinstance(state, tuple | list):
            moved = [self.sync_state_context(part, context) for part in state]
            return tuple(moved) if isinstance(state, tuple) else moved
        if isinstance(state, dict):
            return {key: self.sync_state_context(part, context) for key, part in state.items()}
        return state.as_in_context(context) if isinstance(state, NDArray) else state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """`dump_optimizer` adds the optimizer's counts of updates and its plain settings, and its schedule's."""
        saved: dict[str, Any] = {"states": self.states}
        if dump_optimizer:
            saved["optimizer"] = _settings(self.optimizer)
            saved["schedule"] = _settings(self.optimizer.lr_scheduler)
        return _states.to_bytes(saved)

    def set_states(self, states: bytes) -> None:
        """Saved settings go into the present optimizer and schedule, which must be of the classes that were saved."""
        loaded, restored = (self._read_mxnets if _pickled_states.is_pickle(states) else self._read_ours)(states)
        for target, saved_class, _ in restored:
            if saved_class != _class_name(target):
                raise MXNetError(f"The states were saved with {saved_class}, but here there is {_class_name(target)}.")
        for target, _, settings in restored:
            for name, value in settings.items():
                setattr(target, name, value)
        self.states, self.states_synced = loaded, dict.fromkeys(loaded, False)

    def _read_ours(self, data: bytes) -> tuple[dict[Any, Any], list[_Restored]]:
        match _states.from_bytes(data):
            case {"states": dict(loaded), "optimizer": (str(), dict()) as own, "schedule": (str(), dict()) as schedule}:
                return loaded, [(self.optimizer, *own), (self.optimizer.lr_scheduler, *schedule)]
            case {"states": dict(loaded), **others} if not others:
                return loaded, []
        raise FormatError("The file of optimizer states is damaged: it lacks the states or the settings.")

    def _read_mxnets(self, data: bytes) -> tuple[dict[Any, Any], list[_Restored]]:
        """MXNet's schedules count in their attributes, and ours need only `num_update`, so the program's is kept."""
        loaded, saved = _pickled_states.read(data, self.optimizer)
        if saved is None:
            return loaded, []
        class_name, theirs = saved
        shared = [name for name in _settings(self.optimizer)[1] if theirs.get(name) is not None]
        return loaded, [
            (self.optimizer, class_name, {name: theirs[name] for name in shared if _is_plain(theirs[name])})
        ]


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)


def _shapes(state: Any) -> list[tuple[int, ...]]:
    if isinstance(state, tuple | list):
        return [shape for part in state for shape in _shapes(part)]
    return [state.shape] if isinstance(state, NDArray) else []


def _class_name(owner: Any) -> str:
    return "no lr_scheduler" if owner is None else type(owner).__name__


def _settings(owner: Any) -> tuple[str, dict[str, Any]]:
    # Which parameters there are is the program's to say, and not the file's.
    names = getattr(owner, "__dict__", {}).keys() - {"param_dict", "idx2name", "sym_info"}
    return _class_name(owner), {name: getattr(owner, name) for name in sorted(names) if _is_plain(getattr(owner, name))}


def _is_plain(value: Any, depth: int = 3) -> bool:
    if isinstance(value, dict):
        return _is_plain(list(value.items()), depth)
    if isinstance(value, tuple | list):
        return depth > 0 and all(_is_plain(item, depth - 1) for item in value)
    return value is None or isinstance(value, numbers.Real | str)
