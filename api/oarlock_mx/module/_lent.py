"""The arrays in which a program is handed a Module's results. As under MXNet, each later batch refills them."""

from collections.abc import Collection, Sequence

from oarlock_engine.ir.devices import Device
from oarlock_mx.context import Context
from oarlock_mx.module._runner import Results
from oarlock_mx.ndarray.ndarray import NDArray


class LentArrays:
    """None is made before the program asks, so a loop that never does pays for no copies."""

    def __init__(self, device: Device, contexts: Sequence[Context], summed: Collection[int] = ()) -> None:
        """The arrays at the `summed` positions add up from batch to batch."""
        self._device, self._contexts, self._summed = device, contexts, summed
        self._by_shard: list[list[NDArray]] = []

    def lend(self, results: Results) -> list[list[NDArray]]:
        """For each of the latest results, an array for each shard."""
        if not self._by_shard:
            self._by_shard = [
                [NDArray(self._device.array(values), context) for values in own]
                for own, context in zip(results, self._contexts)
            ]
        return [list(parts) for parts in zip(*self._by_shard)]

    def refill(self, results: Results) -> None:
        """Arrays of other shapes than these results' are let go, and keep their values."""
        if _shapes(self._by_shard) != _shapes(results):
            self._by_shard = []
            if self._summed:
                self.lend(results)
            return
        for arrays, own in zip(self._by_shard, results):
            for position, (array, values) in enumerate(zip(arrays, own)):
                if position in self._summed:
                    with self._device.active():
                        array._data += self._device.take(values)
                else:
                    self._device.copy(array._data, values)


def _shapes(by_shard: Results | list[list[NDArray]]) -> list[list[tuple[int, ...]]]:
    return [[array.shape for array in own] for own in by_shard]
