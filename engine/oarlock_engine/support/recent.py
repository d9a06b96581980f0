"""Keeping the plans, or programs, of the latest input shapes."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

PLANS_KEPT = 32

T = TypeVar("T")


class Recent(Generic[T]):
    def __init__(self, capacity: int = PLANS_KEPT) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, T] = {}

    def get(self, key: Hashable) -> T | None:
        if (entry := self._entries.pop(key, None)) is not None:
            self._entries[key] = entry
        return entry

    def add(self, key: Hashable, entry: T) -> list[T]:
        """The entries that made way for it."""
        self._entries[key] = entry
        dropped = []
        while len(self._entries) > self._capacity:
            dropped.append(self._entries.pop(next(iter(self._entries))))
        return dropped

    def values(self) -> Iterable[T]:
        return self._entries.values()
