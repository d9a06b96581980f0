"""An optimizer and what it holds as plain values, for a `.states` file.

A program may load such a file from anywhere, so a snapshot names no code: it is poured into objects that the program
has built. Whatever is not data, such as a function, stays as it was built.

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
from collections.abc import Iterator
from typing import Any

import numpy as np

from oarlock_mx.context import Context, cpu
from oarlock_mx.lr_scheduler import LRScheduler
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.optimizer._base import Optimizer

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "deque": collections.deque}
_THE_PROGRAMS_TO_SAY = ("param_dict", "idx2name", "sym_info")
_DEEPEST = 12


def snapshot(value: Any, within: tuple[int, ...] = ()) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiubc":
        shape = value.shape if isinstance(value, np.ndarray) else None
        return "numpy", value.dtype.str, shape, np.frombuffer(value.tobytes(), np.uint8)
    if type(value) in (type(None), bool, int, float, str):
        return value
    if isinstance(value, NDArray):
        return "ndarray", value.context.device_type == "gpu", value.asnumpy()
    if (state := _generator_state(value)) is not None:
        return "generator", type(value).__name__, snapshot(state)
    if id(value) not in within and len(within) < _DEEPEST:
        within = (*within, id(value))
        for kind, container in _SEQUENCES.items():
            if isinstance(value, container):
                return kind, [snapshot(item, within) for item in value]
        if isinstance(value, dict):
            return "dict", [(snapshot(key, within), snapshot(item, within)) for key, item in value.items()]
        if _holds_state(value):
            attributes = {name: item for name, item in vars(value).items() if name not in _THE_PROGRAMS_TO_SAY}
            return "object", type(value).__name__, {name: snapshot(item, within) for name, item in attributes.items()}
    return "iterator" if isinstance(value, Iterator) else "other", type(value).__name__


def _generator_state(value: Any) -> Any:
    match value:
        case np.random.Generator():
            return value.bit_generator.state
        case np.random.RandomState():
            return value.get_state(legacy=False)
        case random.Random() if not isinstance(value, random.SystemRandom):
            return value.getstate()
    return None


def _restore_generator(fresh: Any, class_name: str, state: Any) -> Any:
    match fresh if type(fresh).__name__ == class_name else None:
        case np.random.Generator():
            fresh.bit_generator.state = state
        case np.random.RandomState():
            fresh.set_state(state)
        case random.Random():
            fresh.setstate(state)
        case _:
            raise _NotThereError(class_name)
    return fresh


def _holds_state(value: Any) -> bool:
    if isinstance(value, Optimizer | LRScheduler | types.SimpleNamespace):
        return True
    package = type(value).__module__.partition(".")[0]
    is_users = package == "__main__" or package not in (*sys.stdlib_module_names, "oarlock_mx", "oarlock_engine")
    return is_users and hasattr(value, "__dict__") and not isinstance(value, type)


class _NotThereError(Exception):
    """The saved object had a part that the fresh one lacks, and that data alone cannot make."""


def restore(fresh: Any, saved: Any, context: Context) -> Any:
    """`fresh`, changed in place as far as it can be, or else its replacement. GPU arrays go to `context`."""
    match saved:
        case ("numpy", dtype, shape, data):
            values = np.frombuffer(data.tobytes(), dtype)
            return values[0] if shape is None else values.reshape(shape).copy()
        case ("ndarray", on_gpu, array):
            return NDArray(array, cpu()).as_in_context(context if on_gpu else cpu())
        case ("dict", pairs):
            return _restore_dict(fresh if isinstance(fresh, dict) else {}, pairs, context)
        case ("list" | "tuple" | "set" | "deque" as kind, items):
            return _restore_sequence(fresh, _SEQUENCES[kind], items, context)
        case ("generator", class_name, state):
            return _restore_generator(fresh, class_name, restore(None, state, context))
        case ("iterator", class_name):
            raise _NotThereError(class_name)
        case ("object" | "other", class_name, *attributes):
            if type(fresh).__name__ != class_name:
                raise _NotThereError(class_name)
            if attributes and isinstance(fresh, enum.Enum):
                # A member is shared by all who name it, so it must not be changed in place.
                return type(fresh)(restore(None, attributes[0]["_value_"], context))
            for name, item in attributes[0].items() if attributes else ():
                _restore_attribute(fresh, name, item, context)
            return fresh
    return saved


def _restore_attribute(owner: Any, name: str, saved: Any, context: Context) -> None:
    try:
        vars(owner)[name] = restore(vars(owner).get(name), saved, context)
    except _NotThereError as missing:
        warnings.warn(
            f"{type(owner).__name__}.{name} starts afresh: it held a {missing}, which saved states cannot rebuild. "
            "Make objects in __init__, and keep a count in place of an iterator.",
            stacklevel=2,
        )


def _restore_dict(fresh: dict[Any, Any], pairs: list[Any], context: Context) -> dict[Any, Any]:
    make = getattr(fresh, "default_factory", None) or type(None)
    restored = {}
    for saved_key, item in pairs:
        key = restore(None, saved_key, context)
        restored[key] = restore(fresh[key] if key in fresh else make(), item, context)
    fresh.clear()
    for key, item in restored.items():
        fresh[key] = item
    return fresh


def _restore_sequence(fresh: Any, container: Any, items: list[Any], context: Context) -> Any:
    earlier = iter(fresh if isinstance(fresh, container) else ())
    restored = [restore(next(earlier, None), item, context) for item in items]
    if container is tuple or not isinstance(fresh, container):
        with contextlib.suppress(AttributeError, TypeError):
            return fresh._make(restored)
        return container(restored)
    fresh.clear()
    (fresh.update if container is set else fresh.extend)(restored)
    return fresh


def restore_states(fresh: dict[Any, Any], saved: Any, context: Context) -> dict[Any, Any]:
    """An optimizer's states decide the weights, so none may start afresh."""
    try:
        return restore(fresh, saved, context)
    except _NotThereError as missing:
        raise TypeError(
            f"The optimizer's states held a {missing} that create_state does not make, so they cannot be restored."
        ) from None
