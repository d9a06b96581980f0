"""Snapshots for checkpoints, which hold more than those of `.states` files: only workers load them, so they may pickle.

They are part of the checkpoint's format, and add to that of `oarlock_mx._snapshots`:

    (..., bytes)                      after a container's or an object's parts: the pickle of one to pour them into
    ("pickled", bytes)                anything else that can be
    ("code", module, name, line)      a function or a class, also inside those pickles
    ("shared", variable, number)      a part of a global, which is saved with that
"""

import collections
import contextlib
import copy
import enum
import functools
import gc
import io
import operator
import pickle
import random
import sys
import threading
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock_jobs.shipping import moved_names
from oarlock_mx._snapshots import NotThereError, Restorer, Snapshots
from oarlock_mx.context import Context
from oarlock_mx.lr_scheduler import LRScheduler
from oarlock_mx.metric import EvalMetric
from oarlock_mx.metric._tallied import TalliedMetric
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.operator import CustomOp
from oarlock_mx.optimizer import Optimizer

STATELESS = (types.ModuleType, types.MethodType, functools.partial, type(threading.Lock()), type(threading.RLock()))

Part = tuple[str, int]


def _name_of(code: Any) -> tuple[str, str, int]:
    """cloudpickle keeps no more than this of where a class or a function came from."""
    return str(code.__module__), code.__name__, 0 if isinstance(code, type) else code.__code__.co_firstlineno


def _is_code(value: Any) -> bool:
    return issubclass(type(value), type | types.FunctionType)


@functools.cache
def _code_named(module: str, name: str, line: int) -> Any:
    """A job's classes and functions come by value, so no import finds them."""
    imported: Any = getattr(sys.modules.get(module), name, None)
    for found in [imported] if _is_code(imported) and _name_of(imported) == (module, name, line) else gc.get_objects():
        if _is_code(found) and found.__name__ == name and _name_of(found) == (module, name, line):
            return found
    raise NotThereError(name)


class CodePickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if not _is_code(value):
            return None
        with contextlib.suppress(KeyError, AttributeError):
            is_importable = operator.attrgetter(value.__qualname__)(sys.modules[value.__module__]) is value
            if is_importable and value.__module__ != "__main__":
                return None
        return None if value.__module__ == "builtins" else _name_of(value)


class CodeUnpickler(moved_names.Unpickler):
    def persistent_load(self, name: Any) -> Any:
        return _code_named(*name)


def _pickled(value: Any) -> np.ndarray:
    CodePickler(file := io.BytesIO(), 5).dump(value)
    return np.frombuffer(file.getvalue(), np.uint8)


def _unpickled(data: np.ndarray) -> Any:
    try:
        return CodeUnpickler(io.BytesIO(data.tobytes())).load()
    except (ImportError, AttributeError) as error:
        raise NotThereError(error.name) from None


def _blank(kind: Any) -> Any:
    return (tuple if issubclass(kind, tuple) else object).__new__(kind)


class _Blank:
    """Is unpickled as an instance with no attributes."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (self._kind,)


class JobSnapshots(Snapshots):
    def __init__(self, shared: Mapping[int, Part] = {}) -> None:
        """`shared` are the parts of globals, by `id`."""
        self._shared = shared
        self.lacking: list[str] = []
        """What could not be saved."""

    def take(self, value: Any, name: str = "", within: tuple[int, ...] = ()) -> Any:
        if within and id(value) in self._shared:
            return "shared", *self._shared[id(value)]
        if _is_code(value):
            return "code", *_name_of(value)
        if isinstance(value, TalliedMetric):
            value._settle()
        try:
            if not isinstance(value, STATELESS):
                return super().take(value, name, within)
        except Exception:
            # An operator may hold on to an array that it has said it will not read.
            self.lacking += [f"{name} (a {type(value).__name__})"] * (not isinstance(value, NDArray))
        return "other", type(value).__name__

    def _is_its_attributes(self, value: Any) -> bool:
        if isinstance(value, EvalMetric | Optimizer | LRScheduler | CustomOp):
            return True
        hooks = ("__reduce_ex__", "__reduce__", "__getstate__", "__new__")
        is_plain = all(getattr(type(value), hook) is getattr(object, hook) for hook in hooks)
        has_no_more = isinstance(value, types.SimpleNamespace | enum.Enum) or (
            is_plain and not hasattr(value, "__slots__")
        )
        return has_no_more and super()._is_its_attributes(value)

    def _means_to_make(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple, set, dict):
            return []
        if isinstance(value, list | set | dict | collections.deque):
            (empty := copy.copy(value)).clear()
            return [_pickled(empty)]
        if isinstance(value, types.SimpleNamespace):
            return [_pickled(type(value)())]
        is_small = isinstance(value, np.random.Generator | np.random.RandomState | random.Random | enum.Enum)
        return [_pickled(value if is_small else _Blank(type(value)))]

    def _opaque(self, value: Any) -> Any:
        return "pickled", _pickled(value)


class JobRestorer(Restorer):
    def __init__(self, context: Context, shared: Mapping[Part, Any] = {}) -> None:
        super().__init__(context)
        self._shared = shared

    def restore(self, fresh: Any, saved: Any) -> Any:
        match saved:
            case ("pickled", data):
                return _unpickled(data)
            case ("code", *name):
                return fresh if _is_code(fresh) and list(_name_of(fresh)) == name else _code_named(*name)
            case ("shared", variable, number):
                if (variable, number) not in self._shared:
                    raise NotThereError(f"part of {variable}")
                return self._shared[variable, number]
        return super().restore(fresh, saved)

    def _made(self, means: list[Any], default: Any) -> Any:
        return _unpickled(*means) if means else default()
