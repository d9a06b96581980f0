"""Keeping the plans, or programs, of the latest input shapes."""

from collections.abc import Hashable, Iterable
from typing import Generic, Protocol, TypeVar

import numpy as np

PLANS_KEPT = 32
TABLE_BYTES_KEPT = 256 * 2**20
"""CPU kernels keep tables that grow with an image's area, so fewer plans are kept of large images."""
_FEWEST_KEPT = 6
"""What a job of one shape needs: first and later shards and validation, each for a full batch and a short one."""


class HasTables(Protocol):
    @property
    def table_bytes(self) -> int: ...


T = TypeVar("T", bound=HasTables)


class Recent(Generic[T]):
    def __init__(self) -> None:
        self._entries: dict[Hashable, T] = {}

    def get(self, key: Hashable) -> T | None:
        if (entry := self._entries.pop(key, None)) is not None:
            self._entries[key] = entry
        return entry

    def add(self, key: Hashable, entry: T) -> list[T]:
        """The entries that made way for it."""
        self._entries[key] = entry
        dropped = []
        while len(self._entries) > PLANS_KEPT or (
            len(self._entries) > _FEWEST_KEPT and sum(each.table_bytes for each in self.values()) > TABLE_BYTES_KEPT
        ):
            dropped.append(self._entries.pop(next(iter(self._entries))))
        return dropped

    def values(self) -> Iterable[T]:
        return self._entries.values()


def bytes_held(owner: object, depth: int = 3) -> int:
    """In the host arrays that an object has as attributes, or that those have."""
    if isinstance(owner, np.ndarray):
        return owner.nbytes
    parts = owner if isinstance(owner, list | tuple) else getattr(owner, "__dict__", {}).values()
    return sum(bytes_held(part, depth - 1) for part in parts) if depth else 0
