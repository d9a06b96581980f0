"""The state of users' objects as plain values, which are poured into objects that have been built afresh.

So code stays as it was built, and objects that shared a part still do. Snapshots are part of the checkpoint's format:

    None, a bool, a number or a string
    ("numpy", dtype, shape, bytes)    the shape of a scalar is None
    ("ndarray", is on a GPU, array)
    ("list" | "tuple" | "set" | "deque", snapshots[, the pickle of an empty one, or of a tuple's class])
    ("dict", pairs of snapshots[, the pickle of an empty one])
    ("object", class name, snapshots by attribute[, the pickle of its class])
    ("pickled", bytes)                anything else that can be, such as a random generator. Only workers load it.
    ("code", module, name, line)      a function or a class, also inside those pickles
    ("shared", variable, number)      a part of a global, which is saved with that
    ("other", class name)             what has no state, or cannot be saved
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
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context, cpu
from oarlock_mx.lr_scheduler import LRScheduler
from oarlock_mx.metric import EvalMetric
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.operator import CustomOp
from oarlock_mx.optimizer import Optimizer

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "deque": collections.deque}
_THE_JOBS_TO_SAY = ("param_dict", "idx2name", "sym_info")
_DEEPEST = 12
STATELESS = (types.ModuleType, types.MethodType, functools.partial, type(threading.Lock()), type(threading.RLock()))

Part = tuple[str, int]


class _NotThereError(Exception):
    """The saved object had a part that the fresh one lacks, and that data alone cannot make."""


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
    raise _NotThereError(name)


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if not _is_code(value):
            return None
        with contextlib.suppress(KeyError, AttributeError):
            is_importable = operator.attrgetter(value.__qualname__)(sys.modules[value.__module__]) is value
            if is_importable and value.__module__ != "__main__":
                return None
        return None if value.__module__ == "builtins" else _name_of(value)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: Any) -> Any:
        return _code_named(*name)


def _pickled(value: Any) -> np.ndarray:
    _Pickler(file := io.BytesIO(), 5).dump(value)
    return np.frombuffer(file.getvalue(), np.uint8)


def _unpickled(data: np.ndarray) -> Any:
    try:
        return _Unpickler(io.BytesIO(data.tobytes())).load()
    except (ImportError, AttributeError) as error:
        raise _NotThereError(error.name) from None


class Snapshots:
    def __init__(self, shared: Mapping[int, Part] = {}) -> None:
        """`shared` are the parts of globals, by `id`."""
        self._shared = shared
        self.lacking: list[str] = []
        """What could not be saved."""

    def take(self, value: Any, name: str, within: tuple[int, ...] = ()) -> Any:
        if type(value) in (type(None), bool, int, float, str):
            return value
        if within and id(value) in self._shared:
            return "shared", *self._shared[id(value)]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiubc" and not np.ma.isMA(value):
            shape = value.shape if isinstance(value, np.ndarray) else None
            return "numpy", value.dtype.str, shape, np.frombuffer(value.tobytes(), np.uint8)
        if isinstance(value, NDArray):
            # An operator may hold on to one that it has said it will not read.
            with contextlib.suppress(MXNetError):
                return "ndarray", value.context.device_type == "gpu", value.asnumpy()
        if _is_code(value):
            return "code", *_name_of(value)
        if id(value) not in within and not isinstance(value, (*STATELESS, NDArray)):
            try:
                parts = self._parts(value, name, (*within, id(value))) if len(within) < _DEEPEST else None
                return parts or ("pickled", _pickled(value))
            except Exception:
                self.lacking.append(f"{name} (a {type(value).__name__})")
        return "other", type(value).__name__

    def _parts(self, value: Any, name: str, within: tuple[int, ...]) -> Any:
        for kind, container in _SEQUENCES.items():
            if isinstance(value, container):
                return kind, [self.take(item, name, within) for item in value], *_blank(value)
        if isinstance(value, dict):
            pairs = [(self.take(key, name, within), self.take(item, name, within)) for key, item in value.items()]
            return "dict", pairs, *_blank(value)
        if not _is_its_attributes(value):
            return None
        left_out = _THE_JOBS_TO_SAY if isinstance(value, Optimizer) else ()
        attributes = {
            key: self.take(item, f"{name}.{key}", within) for key, item in vars(value).items() if key not in left_out
        }
        return "object", type(value).__name__, attributes, _pickled(type(value))


def _blank(container: Any) -> list[np.ndarray]:
    if type(container) in (list, tuple, set, dict):
        return []
    if isinstance(container, tuple):
        return [_pickled(type(container))]
    (empty := copy.copy(container)).clear()
    return [_pickled(empty)]


def _is_its_attributes(value: Any) -> bool:
    if isinstance(value, EvalMetric | Optimizer | LRScheduler | CustomOp | types.SimpleNamespace | enum.Enum):
        return True
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    is_users = package == "__main__" or package not in (*sys.stdlib_module_names, "oarlock_mx", "oarlock_engine")
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__", "__new__")
    is_plain = all(getattr(kind, hook) is getattr(object, hook) for hook in hooks) and not getattr(
        kind, "__slots__", ()
    )
    return is_users and is_plain and hasattr(value, "__dict__")


class Restorer:
    def __init__(self, context: Context, shared: Mapping[Part, Any] = {}) -> None:
        """GPU arrays go to `context`."""
        self._context = context
        self._shared = shared

    def restore(self, fresh: Any, saved: Any) -> Any:
        """`fresh`, changed in place as far as it can be, or else its replacement."""
        match saved:
            case ("numpy", dtype, shape, data):
                values = np.frombuffer(data.tobytes(), dtype)
                return values[0] if shape is None else values.reshape(shape).copy()
            case ("ndarray", on_gpu, array):
                return NDArray(array, cpu()).as_in_context(self._context if on_gpu else cpu())
            case ("dict", pairs, *blank):
                return self._dict(fresh if isinstance(fresh, dict) else _unpickled(*blank) if blank else {}, pairs)
            case ("tuple", items, *kind):
                return self._tuple(fresh, items, _unpickled(*kind) if kind else type(fresh))
            case ("list" | "set" | "deque" as kind, items, *blank):
                container = _SEQUENCES[kind]
                return self._fill(
                    fresh if isinstance(fresh, container) else _unpickled(*blank) if blank else container(), items
                )
            case ("object", class_name, attributes, *kind):
                is_there = type(fresh).__name__ == class_name
                if not is_there and not kind:
                    raise _NotThereError(class_name)
                return self._object(
                    fresh if is_there else None, type(fresh) if is_there else _unpickled(*kind), attributes
                )
            case ("pickled", data):
                return _with_state_of(fresh, _unpickled(data))
            case ("code", *name):
                return fresh if _is_code(fresh) and list(_name_of(fresh)) == name else _code_named(*name)
            case ("shared", variable, number):
                if (variable, number) not in self._shared:
                    raise _NotThereError(f"part of {variable}")
                return self._shared[variable, number]
            case ("other", class_name):
                if type(fresh).__name__ != class_name:
                    raise _NotThereError(class_name)
                return fresh
        return saved

    def restore_variable(self, owner: Any, name: str, saved: Any, title: str) -> None:
        """`owner` is a namespace: it has `get` and takes items."""
        try:
            owner[name] = self.restore(owner.get(name), saved)
        except _NotThereError as missing:
            warnings.warn(f"{title}.{name} starts afresh: it held a {missing}, which cannot be rebuilt.", stacklevel=2)

    def restore_states(self, fresh: dict[Any, Any], saved: Any) -> dict[Any, Any]:
        """An optimizer's states decide the weights, so none may start afresh."""
        try:
            return self.restore(fresh, saved)
        except _NotThereError as missing:
            raise TypeError(
                f"The optimizer's states held a {missing} that create_state does not make, so they cannot be restored."
            ) from None

    def _object(self, fresh: Any, kind: Any, attributes: Mapping[str, Any]) -> Any:
        if issubclass(kind, enum.Enum):
            # A member is shared by all who name it, so it must not be changed in place.
            return kind(self.restore(None, attributes["_value_"]))
        fresh = kind.__new__(kind) if fresh is None else fresh
        for name, item in attributes.items():
            self.restore_variable(vars(fresh), name, item, kind.__name__)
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

    def _items(self, fresh: Any, items: list[Any]) -> list[Any]:
        earlier = iter(fresh)
        return [self.restore(next(earlier, None), item) for item in items]

    def _tuple(self, fresh: Any, items: list[Any], kind: Any) -> Any:
        restored = self._items(fresh if isinstance(fresh, tuple) else (), items)
        with contextlib.suppress(AttributeError, TypeError):
            return kind._make(restored)
        return tuple(restored)

    def _fill(self, fresh: Any, items: list[Any]) -> Any:
        restored = self._items(fresh, items)
        fresh.clear()
        (fresh.update if isinstance(fresh, set) else fresh.extend)(restored)
        return fresh


def _with_state_of(fresh: Any, loaded: Any) -> Any:
    """A random generator is changed in place, since its bound methods may be held too."""
    if type(fresh) is not type(loaded):
        return loaded
    if isinstance(fresh, np.random.Generator):
        fresh.bit_generator.state = loaded.bit_generator.state
    elif isinstance(fresh, np.random.RandomState):
        fresh.set_state(loaded.get_state(legacy=False))
    elif isinstance(fresh, random.Random):
        fresh.setstate(loaded.getstate())
    else:
        return loaded
    return fresh
