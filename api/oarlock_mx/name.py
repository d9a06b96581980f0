"""Automatic names for symbols."""

import collections
import itertools
from typing import Self

from oarlock_mx._scope import ScopeStack

__all__ = ["NameManager", "Prefix"]


class _HasCurrent(type):
    @property
    def current(cls) -> "NameManager":
        """This thread's. Assigning to it lasts until the innermost `with` block ends."""
        return _managers.current

    @current.setter
    def current(cls, value: "NameManager") -> None:
        _managers.replace(value)


class NameManager(metaclass=_HasCurrent):
    """Names each unnamed symbol after its operator and a count. `with NameManager():` counts from zero again."""

    def __init__(self) -> None:
        self._counts: dict[str, itertools.count[int]] = collections.defaultdict(itertools.count)

    def get(self, name: str | None, hint: str) -> str:
        return name or f"{hint}{next(self._counts[hint])}"

    def __enter__(self) -> Self:
        _managers.push(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _managers.pop()


class Prefix(NameManager):
    """Puts `prefix` before the name of every symbol made inside it."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


_managers = ScopeStack("name_manager", NameManager())
