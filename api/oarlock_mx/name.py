"""Automatic names for symbols."""

from typing import Any, Self

from oarlock_mx._scope import ScopeStack

__all__ = ["NameManager", "Prefix"]


class _HasCurrent(type):
    def __dir__(cls) -> list[str]:
        return [*super().__dir__(), "current"]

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
        self._counter: dict[str, int] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier pickles hold an iterator for each hint."""
        counts = state.pop("_counts", {})
        vars(self).update({"_counter": {hint: next(count) for hint, count in counts.items()}} | state)

    def get(self, name: str | None, hint: str) -> str:
        if name:
            return name
        # No call comes between the read and the write, so two threads cannot take one number.
        self._counter.setdefault(hint, 0)
        self._counter[hint] = (count := self._counter[hint]) + 1
        return f"{hint}{count}"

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
