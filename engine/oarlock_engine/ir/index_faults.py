"""Indices out of range on a GPU. To look at once would stall it, so it keeps a note that the host's reads check."""

from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array, CupyArray
from oarlock_engine.support.errors import OutOfRangeError


def out_of_range(name: str, value: float, size: int) -> str:
    return f"{name} {value:g} is out of range: it must lie between 0 and {size - 1}"


class IndexFaults:
    """Its methods are called with the device active."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp
        self._names: dict[str, int] = {}
        self.first: CupyArray = None
        """The number of the first fault's name, or 0; its index; and its axis's length. None until it is needed.

        It never moves, since CUDA graphs write to it.
        """

    def note(self, name: str, values: Array, size: int) -> None:
        xp = self._xp
        if self.first is None:
            self.first = xp.zeros(3, np.float64)
        whole = xp.trunc(values.astype(np.float64))
        low, high = whole.min(), whole.max()
        number = self._names.setdefault(name, len(self._names) + 1)
        fault = xp.stack([xp.full((), number, np.float64), xp.where(low < 0, low, high), xp.full((), size, np.float64)])
        self.first[...] = xp.where((self.first[0] != 0) | ((low >= 0) & (high < size)), self.first, fault)

    def raise_any(self) -> None:
        """It waits for the device, unless no index was ever checked."""
        if self.first is None:
            return
        number, value, size = self.first.get()
        if number:
            self.first.fill(0)
            name = list(self._names)[int(number) - 1]
            raise OutOfRangeError(
                f"{out_of_range(name, value, int(size))}. This was on a GPU, in a call since the last read from it."
            )
