"""The state of an optimizer, or of any object of the user's, as plain values.

A program may load a `.states` file from anywhere, so a snapshot names no code: it is poured into objects that the
program has built. Whatever is not data, such as a function, stays as it was built.

    None, a bool, a number or a string
    ("numpy", dtype, shape, bytes)    the shape of a scalar is None
    ("ndarray", is on a GPU, array)
    ("list" | "tuple" | "set" | "deque", snapshots)
    ("dict", pairs of snapshots)
    ("object", class name, snapshots by attribute)
    ("generator", class name, the snapshot of a random generator's state)
    ("iterator" | "other", class name)
"""

import collections
import contextlib
import enum
import random
import sys
import types
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from oarlock_mx.context import Context, cpu
from oarlock_mx.lr_scheduler import LRScheduler
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer._base import Optimizer

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "deque": collections.deque}
_THE_PROGRAMS_TO_SAY = ("param_dict", "idx2name", "sym_info")
_DEEPEST = 12


class NotThereError(Exception):
    """The saved object had a part that the fresh one lacks, and that data alone cannot make."""


class Snapshots:
    def take(self, value: Any, name: str = "", within: tuple[int, ...] = ()) -> Any:
        if type(value) in (type(None), bool, int, float, str):
            return value
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiubc" and not np.ma.isMA(value):
            shape = value.shape if isinstance(value, np.ndarray) else None
            return "numpy", value.dtype.str, shape, np.frombuffer(value.tobytes(), np.uint8)
        if isinstance(value, NDArray):
            return "ndarray", value.context.device_type == "gpu", value.asnumpy()
        if id(value) in within:
            return "other", type(value).__name__
        parts = self._parts(value, name, (*within, id(value))) if len(within) < _DEEPEST else None
        return (*parts, *self._means_to_make(value)) if parts else self._opaque(value)

    def _parts(self, value: Any, name: str, within: tuple[int, ...]) -> tuple[Any, ...] | None:
        if (state := generator_state(value)) is not None:
            return "generator", type(value).__name__, self.take(state)
        for kind, container in _SEQUENCES.items():
            if isinstance(value, container):
                return kind, [self.take(item, name, within) for item in value]
        if isinstance(value, dict):
            return "dict", [
                (self.take(key, name, within), self.take(item, name, within)) for key, item in value.items()
            ]
        if not self._is_its_attributes(value):
            return None
        left_out = _THE_PROGRAMS_TO_SAY if isinstance(value, Optimizer) else ()
        kept = {key: item for key, item in vars(value).items() if key not in left_out}
        return (
            "object",
            type(value).__name__,
            {key: self.take(item, f"{name}.{key}", within) for key, item in kept.items()},
        )

    def _is_its_attributes(self, value: Any) -> bool:
        if isinstance(value, Optimizer | LRScheduler | types.SimpleNamespace):
            return True
        package = type(value).__module__.partition(".")[0]
        is_users = package == "__main__" or package not in (
            *sys.stdlib_module_names,
            "oarlock_mx",
            "oarlock_engine",
            "oarlock_jobs",
        )
        return is_users and hasattr(value, "__dict__") and not isinstance(value, type)

    def _means_to_make(self, value: Any) -> list[Any]:
        """What follows an object's parts, for a `Restorer` that can make one."""
        return []

    def _opaque(self, value: Any) -> Any:
        return "iterator" if isinstance(value, Iterator) else "other", type(value).__name__


def generator_state(value: Any) -> Any:
    match value:
        case np.random.Generator():
            return value.bit_generator.state
        case np.random.RandomState():
            return value.get_state(legacy=False)
        case random.Random() if not isinstance(value, random.SystemRandom):
            return value.getstate()
    return None


class Restorer:
    def __init__(self, context: Context) -> None:
        """GPU arrays go to `context`."""
        self._context = context

    def restore(self, fresh: Any, saved: Any) -> Any:
        """`fresh`, changed in place as far as it can be, or else its replacement."""
        match saved:
            case ("numpy", dtype, shape, data):
                values = np.frombuffer(data.tobytes(), dtype)
                return values[0] if shape is None else values.reshape(shape).copy()
            case ("ndarray", on_gpu, array):
                return NDArray(array, cpu()).as_in_context(self._context if on_gpu else cpu())
            case ("dict", pairs, *means):
                return self._dict(fresh if isinstance(fresh, dict) else self._made(means, dict), pairs)
            case ("list" | "tuple" | "set" | "deque" as kind, items, *means):
                is_there = isinstance(fresh, _SEQUENCES[kind])
                return self._sequence(fresh if is_there else self._made(means, _SEQUENCES[kind]), items)
            case ("object" | "generator" as kind, class_name, state, *means):
                fresh = fresh if type(fresh).__name__ == class_name else self._made(means, lambda: None)
                if fresh is None:
                    raise NotThereError(class_name)
                return (
                    self._object(fresh, state)
                    if kind == "object"
                    else set_generator_state(fresh, self.restore(None, state))
                )
            case ("iterator" | "other" as kind, class_name):
                if kind == "iterator" or type(fresh).__name__ != class_name:
                    raise NotThereError(class_name)
                return fresh
        return saved

    def restore_variable(self, scope: Any, name: str, saved: Any, title: str) -> None:
        """`scope` has `get`, and takes items."""
        try:
            scope[name] = self.restore(scope.get(name), saved)
        except NotThereError as missing:
            warnings.warn(
                f"{title}.{name} starts afresh: it held a {missing}, which cannot be rebuilt. "
                "Make objects in __init__, and keep a count in place of an iterator.",
                stacklevel=2,
            )

    def restore_states(self, fresh: Any, saved: Any) -> Any:
        """An optimizer's states decide the weights, so none may start afresh."""
        try:
            return self.restore(fresh, saved)
        except NotThereError as missing:
            raise TypeError(
                f"The optimizer's states held a {missing} that create_state does not make, so they cannot be restored."
            ) from None

    def _made(self, means: list[Any], default: Any) -> Any:
        return default()

    def _object(self, fresh: Any, attributes: Mapping[str, Any]) -> Any:
        if isinstance(fresh, enum.Enum):
            # A member is shared by all who name it, so it must not be changed in place.
            return type(fresh)(self.restore(None, attributes["_value_"]))
        for name, item in attributes.items():
            self.restore_variable(vars(fresh), name, item, type(fresh).__name__)
        return fresh

    def _dict(self, fresh: dict[Any, Any], pairs: list[Any]) -> dict[Any, Any]:
        make = getattr(fresh, "default_factory", None) or type(None)
        restored = {}
        for saved_key, item in pairs:
            key = self.restore(None, saved_key)
            restored[key] = self.restore(fresh[key] if key in fresh else make(), item)
        fresh.clear()
        for key, item in restored.items():
            fresh[key] = item
        return fresh

    def _sequence(self, fresh: Any, items: list[Any]) -> Any:
        earlier = iter(fresh)
        restored = [self.restore(next(earlier, None), item) for item in items]
        if isinstance(fresh, tuple):
            with contextlib.suppress(AttributeError, TypeError):
                return fresh._make(restored)  # type: ignore[attr-defined]
            return tuple(restored)
        fresh.clear()
        (fresh.update if isinstance(fresh, set) else fresh.extend)(restored)
        return fresh


def set_generator_state(generator: Any, state: Any) -> Any:
    match generator:
        case np.random.Generator():
            generator.bit_generator.state = state
        case np.random.RandomState():
            generator.set_state(state)
        case _:
            generator.setstate(state)
    return generator


snapshot = Snapshots().take
