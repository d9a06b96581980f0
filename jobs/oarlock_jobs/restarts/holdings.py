"""The objects that a loop over epochs can reach when it begins, and what has changed in them since.

Each object is known by the way that leads to it. A program that starts again builds the same objects, so only changes
are saved. They are put back in place, and whatever shared an object still does.
"""

import argparse
import collections
import enum
import hashlib
import inspect
import io
import itertools
import os
import pickle
import tempfile
import threading
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from oarlock_jobs.restarts.parts import Attributes, Order, Part, Unshared, Values, is_users, part_for
from oarlock_jobs.shipping.snapshots import CodePickler, CodeUnpickler
from oarlock_jobs.shipping.variables import Scope, Variables
from oarlock_mx._snapshots import NotThereError
from oarlock_mx.context import Context
from oarlock_mx.module import BaseModule

OTHERS = "others"
"""The group of whatever may differ between two runs of one command, such as what callbacks hold."""
_MOST_ITEMS = 2000
"""A longer container is saved as a whole if it changes, with copies of its items."""
_VALUES = (type(None), int, float, complex, str, bytes, range, slice, np.generic, np.dtype, enum.Enum, Context)
_TIMES_OF_DAY = 1.6e9, 1e10
_READS_ANY_ARGUMENT = {"argv", "getattr", "vars", "parse_args", "parse_known_args"}
Slot = tuple[str, str]
"""An object's path, and the name of one thing that it holds."""


class Saved(NamedTuple):
    pickled: np.ndarray
    arrays: list[str]
    """The digests of the arrays' bytes, which are kept apart so that equal ones are stored once."""
    lacking: list[Slot]


class _Variables(Part):
    def read(self) -> Values:
        kinds = types.ModuleType | property | staticmethod | classmethod
        return {name: value for name, value in self.value.items() if not isinstance(value, kinds)}

    def write(self, name: str, value: Any) -> None:
        self.value[name] = value


class _Pickler(CodePickler):
    def __init__(self, write: Callable[[Any], object], paths: Mapping[int, str], **options: Any) -> None:
        super().__init__(types.SimpleNamespace(write=write), 5, **options)
        self._paths = paths

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (int, str, float, tuple):
            return None
        return self._paths.get(id(value)) or super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.GeneratorType) and inspect.getgeneratorstate(value) == inspect.GEN_CLOSED:
            return iter, ((),)
        if isinstance(value, BaseModule):
            raise pickle.PicklingError
        if isinstance(value, itertools.count) and (start := repr(value)[len("count(") : -1]).isdecimal():
            return itertools.count, (int(start),)
        return NotImplemented


class _Describer(_Pickler):
    """It gives equal values the same bytes in any attempt, though each has other folders and begins at another time."""

    def __init__(self, write: Callable[[Any], object], paths: Mapping[int, str]) -> None:
        super().__init__(write, paths)
        self.fast = True
        self._own, self._temporary = os.getcwd(), tempfile.gettempdir() + "/tmp"

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, os.PathLike) or (type(value) is str and value.startswith("/")):
            path = str(os.fspath(value))
            return ["temporary" if path.startswith(self._temporary) else "." + path.removeprefix(self._own)]
        if type(value) is float and _TIMES_OF_DAY[0] < value < _TIMES_OF_DAY[1]:
            return "a time"
        return super().persistent_id(value)


class _Unpickler(CodeUnpickler):
    parts: Mapping[str, Part]

    def persistent_load(self, name: Any) -> Any:
        if not isinstance(name, str):
            return super().persistent_load(name)
        if name not in self.parts:
            raise NotThereError(name)
        return self.parts[name].value


def _hash(data: Any = b"") -> Any:
    return hashlib.sha1(data, usedforsecurity=False)


class Holdings:
    def __init__(self, groups: Mapping[str, Values], code: Collection[Any] = ()) -> None:
        """`groups` have the loop's objects by name. The globals that their code names, or `code` does, are added."""
        self._parts: dict[str, Part] = {}
        self._paths: dict[int, str] = {}
        self._digests: dict[str, Any] = collections.defaultdict(_hash)
        self._namespaces: list[tuple[str, Values]] = []
        for group, roots in groups.items():
            self._walk(group, roots, are_given=True)
        owners = [part.value for part in self._parts.values()]
        kinds = [each for each in owners if isinstance(each, types.FunctionType | type)]
        variables = Variables([*kinds, *dict.fromkeys(map(type, filter(is_users, owners))), *code], settled=False)
        given = len(self._namespaces)
        self._walk(OTHERS, variables.scopes, are_given=False)
        self.reads_any_argument = bool(variables.names & _READS_ANY_ARGUMENT)
        for at, (path, values) in enumerate(self._namespaces):
            # The parsed arguments are a global of most programs, and their code reads few of them.
            named = {name: value for name, value in values.items() if at < given or name in variables.names}
            self._describe(OTHERS, path, named)
        self.digests = {group: self._digests[group].hexdigest() for group in (*groups, OTHERS)}
        """Of what each group is at the start. An object counts for the first group that reaches it."""
        self._start = {slot: self._digest(value) for slot, value in self._slots()}

    def save(self, extra: Any) -> tuple[Saved, dict[str, np.ndarray]]:
        """With the arrays by digest. These may be views of the program's own."""
        changed, lacking = {}, []
        for slot, value in self._slots():
            digest = self._digest(value)
            if isinstance(digest, bytes) and not _is_at_work(value):
                if digest != self._start.get(slot):
                    changed[slot] = value
            elif digest != self._start.get(slot) or _is_at_work(value):
                lacking.append(slot)
        file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        _Pickler(file.write, self._paths, buffer_callback=buffers.append).dump((changed, extra))
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        digests = [_hash(array).hexdigest() for array in arrays]
        return Saved(np.frombuffer(file.getvalue(), np.uint8), digests, lacking), dict(zip(digests, arrays))

    def read(self, saved: Saved, arrays: Mapping[str, np.ndarray]) -> tuple[dict[Slot, Any], Any]:
        """What `restore` takes, and the `extra`. Nothing has changed yet if this raises."""
        buffers = (bytearray(arrays[digest].data) for digest in saved.arrays)
        unpickler = _Unpickler(io.BytesIO(saved.pickled.tobytes()), buffers=buffers)
        unpickler.parts = self._parts
        return unpickler.load()

    def restore(self, changed: Mapping[Slot, Any]) -> list[Slot]:
        """Gives what had no place."""
        lacking = []
        for (path, name), value in changed.items():
            try:
                self._parts[path].write(name, value)
            except (KeyError, NotThereError):
                lacking.append((path, name))
        return lacking

    def value_at(self, slot: Slot) -> Any:
        return self._parts[slot[0]].read().get(slot[1]) if slot[0] in self._parts else None

    def settle(self) -> None:
        """Wait for what is being read ahead."""
        for part in self._parts.values():
            part.settle()

    def _slots(self) -> Iterator[tuple[Slot, Any]]:
        self.settle()
        for path, part in self._parts.items():
            yield from (((path, name), value) for name, value in part.read().items())

    def _digest(self, value: Any) -> bytes | int:
        """What cannot be pickled gives a number, which follows its identity."""
        digest = _hash()
        try:
            _Pickler(lambda data: digest.update(_raw(data)), self._paths).dump(value)
        except Exception:
            return hash(tuple(_identities(value)))
        return digest.digest()

    def _walk(self, group: str, roots: Values, are_given: bool) -> None:
        waiting = collections.deque((name, value, are_given) for name, value in roots.items())
        described: list[tuple[str, Values]] = [(name, {"": value}) for name, value in roots.items()]
        unused: set[str] = set()
        while waiting:
            path, value, is_given = waiting.popleft()
            if isinstance(value, tuple | frozenset):
                items = enumerate(value) if len(value) <= _MOST_ITEMS else ()
                waiting += ((f"{path}[{at}]", item, is_given) for at, item in items)
            elif not (id(value) in self._paths or _is_value(value)):
                part = _Variables(value) if isinstance(value, Scope) else part_for(value, is_given)
                while path in self._parts:
                    path += "'"
                self._paths[id(value)], self._parts[path] = path, part
                part.settle()
                values = part.description()
                used = {name: item for name, item in values.items() if not part.is_unused(item)}
                unused.update(f"{path}.{name}" for name in values.keys() - used.keys())
                if path not in unused:
                    (self._namespaces if isinstance(value, argparse.Namespace) else described).append((path, used))
                    described.append((path, {"": type(value).__name__}))
                # What a library's object holds is part of it, as a loader's sampler is.
                passes_on = is_given and not (isinstance(part, Attributes) and (is_users(value) or group == OTHERS))
                if not part.gives_copies:
                    inner = ((f"{path}.{name}" if name else path, item) for name, item in sorted(values.items()))
                    waiting += ((name, item, passes_on) for name, item in inner)
        for path, values in described:
            self._describe(group, path, values)

    def _describe(self, group: str, path: str, values: Values) -> None:
        # A checkpoint gives an object its attributes in another order than they came in.
        for name, value in sorted(values.items()):
            digest = self._digests[OTHERS if isinstance(value, Order) else group]
            own = _hash(f"{path}.{name}".encode(errors="replace"))
            try:
                _Describer(lambda data: own.update(_raw(data)), self._paths).dump(value)  # noqa: B023
                digest.update(own.digest())
            except Exception as error:
                digest.update(type(error).__name__.encode())


def _is_value(value: Any) -> bool:
    """It is saved whole, wherever it is held."""
    is_library_iterator = isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools")
    return isinstance(value, (*_VALUES, Unshared, os.PathLike)) or is_library_iterator


def _is_at_work(value: Any) -> bool:
    if isinstance(value, types.GeneratorType):
        return inspect.getgeneratorstate(value) == inspect.GEN_SUSPENDED
    return isinstance(value, threading.Thread) and value.is_alive()


def _identities(value: Any) -> Iterator[int]:
    """`Part.read` makes new tuples each time."""
    if type(value) is tuple:
        for item in value:
            yield from _identities(item)
    else:
        yield id(value)


def _raw(data: Any) -> Any:
    return data.raw() if isinstance(data, pickle.PickleBuffer) else data
