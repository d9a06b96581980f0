"""The arrays in which a program is handed a Module's results. As under MXNet, each later batch refills them."""

from collections.abc import Callable, Collection, Sequence

from oarlock_engine.ir.arrays import Array
from oarlock_mx import _tape
from oarlock_mx._placing import place_of
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import NDArray

Latest = Callable[[], Sequence[Sequence[Array]]]
"""Gives each shard's results."""


class LentArrays:
    """None is made before the program asks, so a loop that never does pays for no copies."""

    def __init__(self, contexts: Sequence[Context], summed: Collection[int] = ()) -> None:
        """The arrays at the `summed` positions add up from batch to batch."""
        self._contexts, self._summed = contexts, summed
        self._by_shard: list[list[NDArray]] = []

    def lend(self, latest: Latest) -> list[list[NDArray]]:
        """For each of the results, an array for each shard."""
        if not self._by_shard:
            self._by_shard = [
                [NDArray(place_of(context).array(values), context) for values in own]
                for own, context in zip(latest(), self._contexts)
            ]
        return [list(parts) for parts in zip(*self._by_shard)]

    def refill(self, latest: Latest) -> None:
        """Arrays of other shapes than these results' are let go, and keep their values."""
        if not (self._by_shard or self._summed):
            return
        results = latest()
        if _shapes(self._by_shard) != _shapes(results):
            self._by_shard = []
            if self._summed:
                self.lend(lambda: results)
            return
        for arrays, own in zip(self._by_shard, results):
            for position, (array, values) in enumerate(zip(arrays, own)):
                if position in self._summed:
                    with _tape.modes(records=False):
                        array += NDArray(array._device.take(values), array.context)
                else:
                    array._device.copy(array._data, values)


def _shapes(by_shard: Sequence[Sequence[Array | NDArray]]) -> list[list[tuple[int, ...]]]:
    return [[array.shape for array in own] for own in by_shard]
