"""The globals, class attributes and closures that some of the user's objects can reach, and which of them change.

Code that travels takes a copy of these along. Two processes that look from the same objects give them the same names.
"""

import contextlib
import hashlib
import itertools
import pickle
import sys
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_jobs.shipping import bytecode
from oarlock_jobs.shipping.snapshots import STATELESS, JobRestorer, JobSnapshots, Part
from oarlock_jobs.shipping.users_code import UsersCode
from oarlock_mx._custom import PROPERTIES

_DEEPEST, _MOST_ITEMS = 8, 256
"""In the search for code inside data."""
_IMMUTABLE = (str, bytes, tuple, frozenset, int, float, np.dtype, np.generic, type, types.FunctionType)

Changes = dict[tuple[str, str], Any]
"""Snapshots, by a scope's name and the variable's."""


class Scope:
    """A module's globals, a class's attributes, or a function's closure."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.wanted: set[str] = set()

    def _values(self) -> Mapping[str, Any]:
        if isinstance(self.owner, types.FunctionType):
            values = {}
            for name, cell in self._cells().items():
                with contextlib.suppress(ValueError):
                    values[name] = cell.cell_contents
            return values
        return vars(self.owner) if isinstance(self.owner, type) else self.owner

    def _cells(self) -> dict[str, types.CellType]:
        return dict(zip(self.owner.__code__.co_freevars, self.owner.__closure__ or ()))

    def items(self) -> list[tuple[str, Any]]:
        values = self._values()
        names = sorted(self.wanted.intersection(values) if isinstance(self.owner, dict) else values)
        return [(name, values[name]) for name in names if not name.startswith(("__", "_abc_"))]

    def get(self, name: str) -> Any:
        return self._values().get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(self.owner, types.FunctionType):
            self._cells()[name].cell_contents = value
        elif isinstance(self.owner, type):
            setattr(self.owner, name, value)
        else:
            self.owner[name] = value


class _Fingerprinter(pickle.Pickler):
    """It tells values apart within one process. Code, and what cannot be pickled, counts by its identity."""

    def __init__(self) -> None:
        self._hash = hashlib.sha1(usedforsecurity=False)
        self.is_whole = True
        super().__init__(types.SimpleNamespace(write=self._hash.update), 5)

    def reducer_override(self, value: Any) -> Any:
        if value is not int and isinstance(value, (type, types.FunctionType, *STATELESS)):
            return int, (id(value),)
        try:
            return NotImplemented if isinstance(value, type | np.ufunc) else value.__reduce_ex__(5)
        except Exception:
            self.is_whole = False
            return int, (id(value),)

    def of(self, value: Any) -> bytes:
        try:
            self.dump(value)
        except Exception:
            self.is_whole = False
        return self._hash.digest()


class Variables:
    def __init__(self, roots: Iterable[Any], settled: bool = True) -> None:
        self._code = UsersCode(Path())
        self.scopes: dict[str, Scope] = {}
        self._by_owner: dict[int, Scope] = {}
        self._modules: list[Scope] = []
        """Those that the code names as modules, so that any attribute that it names may be one of theirs."""
        self.names: set[str] = set()
        """Of the globals and the attributes that the code mentions."""
        self._seen: dict[int, Any] = {}
        for root in roots:
            self._visit(root, 0)
        while wanting := [scope for scope in self._modules if not self.names <= scope.wanted]:
            for scope in wanting:
                self._want(scope, self.names.copy())
        self._seen.clear()
        self._known: dict[tuple[str, str], bytes] = {}
        if settled:
            self.settle()

    def settle(self) -> None:
        """Changes count from now on."""
        self._known = {key: _Fingerprinter().of(value) for key, value in self._every()}

    def changes(self, snapshots: JobSnapshots, doubtful_too: bool = False) -> Changes:
        """`doubtful_too` adds those that cannot be seen into, such as a Python generator."""
        found = {}
        for key, value in self._every():
            printer = _Fingerprinter()
            if printer.of(value) != self._known.get(key) or (doubtful_too and not printer.is_whole):
                found[key] = snapshots.take(value, ".".join(key))
        return found

    def apply(self, changes: Changes, restorer: JobRestorer) -> None:
        for (title, name), saved in changes.items():
            if (scope := self.scopes.get(title)) is None:
                continue
            earlier = scope.get(name)
            restorer.restore_variable(scope, name, saved, title)
            if _can_take(earlier, scope.get(name)):
                # An operator may hold the array itself.
                earlier[...] = scope.get(name)
                scope[name] = earlier

    def parts(self) -> dict[Part, Any]:
        """The objects inside the variables that can change, which other objects may hold too."""
        found: dict[Part, Any] = {}
        for key, value in self._every():
            inside = itertools.islice(_mutable_parts(value, set(), 0), _MOST_ITEMS * _DEEPEST)
            found |= {(".".join(key), number): part for number, part in enumerate(inside)}
        return found

    def _every(self) -> Iterator[tuple[tuple[str, str], Any]]:
        for title, scope in self.scopes.items():
            for name, value in scope.items():
                if not isinstance(value, types.ModuleType | property | staticmethod | classmethod):
                    yield (title, name), value

    def _scope(self, title: str, owner: Any) -> Scope:
        if id(owner) not in self._by_owner:
            while title in self.scopes:
                title += "'"
            self.scopes[title] = self._by_owner[id(owner)] = Scope(owner)
        return self._by_owner[id(owner)]

    def _want(self, scope: Scope, names: Collection[str]) -> None:
        scope.wanted.update(names)
        for _, value in scope.items():
            self._visit(value, 0)

    def _visit(self, value: Any, depth: int) -> None:
        if id(value) in self._seen or depth > _DEEPEST or isinstance(value, str | int | float | np.ndarray):
            return
        self._seen[id(value)] = value
        if isinstance(value, types.ModuleType):
            if self._code.owns(vars(value)):
                self._modules.append(self._scope(value.__name__, vars(value)))
        elif isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        else:
            self._visit(type(value), depth)
            for inner in _inside(value):
                self._visit(inner, depth + 1)

    def _visit_class(self, cls: type) -> None:
        home = sys.modules.get(cls.__module__)
        # The class of a decorated function is ours, and holds the user's function.
        if home is None or cls.__module__ == "__main__" or self._code.owns(vars(home)) or cls in PROPERTIES.values():
            self._scope(f"{cls.__module__}.{cls.__name__}", cls)
            for inner in (*cls.__bases__, *(value for _, value in sorted(vars(cls).items()))):
                self._visit(inner, 0)

    def _visit_function(self, function: types.FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        if not self._code.owns(namespace):
            self._visit(vars(function).get("__wrapped__"), 0)
            return
        names = list(bytecode.all_names(code))
        self.names.update(names)
        self._want(self._scope(str(namespace.get("__name__")), namespace), list(bytecode.global_names(code)))
        if function.__closure__:
            self._want(self._scope(f"{function.__module__}.{function.__name__}:{code.co_firstlineno}", function), ())
        imported = (statement.module for statement in bytecode.imports(code, namespace.get("__package__")))
        modules = [self._code.modules.get(name) for module in imported for name in (module, module.partition(".")[0])]
        for inner in (*modules, *map(PROPERTIES.get, names), function.__defaults__, function.__kwdefaults__):
            self._visit(inner, 0)


def _inside(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return list(itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS))
    wrapped = ("__func__", "__self__", "__wrapped__", "fget", "func", "args", "keywords")
    if isinstance(value, (staticmethod, classmethod, property, *STATELESS)):
        return [getattr(value, name, None) for name in wrapped]
    with contextlib.suppress(TypeError):
        return [item for _, item in sorted(vars(value).items())]
    return []


def _mutable_parts(value: Any, seen: set[int], depth: int) -> Iterator[Any]:
    if id(value) in seen or depth > _DEEPEST or value is None or isinstance(value, STATELESS):
        return
    seen.add(id(value))
    if not isinstance(value, _IMMUTABLE):
        yield value
    if not isinstance(value, type | types.FunctionType):
        for inner in _inside(value):
            yield from _mutable_parts(inner, seen, depth + 1)


def _can_take(earlier: Any, new: Any) -> bool:
    are_arrays = type(earlier) is type(new) is np.ndarray
    return are_arrays and earlier.flags.writeable and (earlier.shape, earlier.dtype) == (new.shape, new.dtype)
