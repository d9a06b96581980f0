"""Summing the arrays of several contexts, for kvstores and trainers."""

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock_engine.ir.arrays import widened
from oarlock_engine.ir.devices import Device
from oarlock_engine.remote.device import QueuedDevice
from oarlock_engine.runtime.sparse import DENSE, sum_of
from oarlock_engine.support.errors import refusal
from oarlock_mx import _placing
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.ndarray._sparse_array import wrapped
from oarlock_mx.ndarray.ndarray import NDArray


def summed(arrays: Sequence[NDArray], home: Context) -> list[NDArray]:
    """Their total, in float32 or wider: a new array on `home`, or one for reading on each queued device."""
    if any(array._is_sparse for array in arrays):
        if len({array.stype for array in arrays}) == 1:
            return [wrapped(sum_of([array._parts for array in arrays], _placing.place_of(home)), home)]
        arrays = [array.tostype(DENSE) for array in arrays]
    by_device: dict[Device, list[NDArray]] = {}
    for array in arrays:
        by_device.setdefault(array._device, []).append(array)
    if len(by_device) == 1 or not any(isinstance(device, QueuedDevice) for device in by_device):
        return [_added(arrays, home)]
    parts = [own[0] if len(own) == 1 else _added(own, own[0].context) for own in by_device.values()]
    queues = [
        device if isinstance(device, QueuedDevice) else _placing.queue_for(part.context)
        for device, part in zip(by_device, parts)
    ]
    if len(set(queues)) < len(queues):
        return [_added(parts, home)]
    totals = _placing.team().sum([queue.take(part._stored) for queue, part in zip(queues, parts)])
    return [NDArray(total, part.context) for total, part in zip(totals, parts)]  # type: ignore[arg-type]


def nearest(copies: Sequence[NDArray], user: NDArray) -> NDArray:
    """Of arrays with equal values, the one that is on the same device as `user`, or else the first."""
    device = user._device
    return next((copy for copy in copies if copy._device is device), copies[0])


def _added(arrays: Sequence[NDArray], context: Context) -> NDArray:
    dtype = widened(arrays[0]._stored.dtype)
    total = arrays[0].as_in_context(context).astype(dtype)
    for array in arrays[1:]:
        total += array.as_in_context(context).astype(dtype, copy=False)
    return total


class TwoBitCompression:
    """Each element is sent as 0 or as plus or minus `threshold`. What that leaves out is added to its next push."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        if (kind := settings.get("type")) != "2bit":
            raise MXNetError(refusal(f"Gradient compression of type {kind!r}"))
        if unknown := settings.keys() - {"type", "threshold"}:
            raise MXNetError(f"2-bit compression has no setting {min(unknown)!r}. It takes a threshold.")
        self.threshold = float(settings.get("threshold", 0.5))
        if not self.threshold > 0:
            raise MXNetError(f"The threshold of 2-bit compression must be above 0, not {self.threshold}.")
        self._residuals: dict[Any, NDArray] = {}

    def __call__(self, key: Any, gradient: NDArray) -> NDArray:
        if gradient._is_sparse:
            return gradient
        owed = gradient.astype(widened(gradient._stored.dtype), copy=False)
        if key in self._residuals:
            owed = owed + self._residuals[key].as_in_context(owed.context)
        sent = ((owed >= self.threshold) - (owed <= -self.threshold)) * self.threshold
        self._residuals[key] = owed - sent
        return sent
