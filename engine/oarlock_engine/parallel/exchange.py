"""How one worker's gradients meet the others'."""

import abc
from typing import Any

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout


class Exchange(abc.ABC):
    """Every worker makes the same calls to `pull` and `gather`, in the same order. None waits without a deadline."""

    rank: int
    route = ""
    """The way that its gradients take, in words."""
    overlaps = False
    """Whether buckets that are pushed early travel while backward goes on."""
    gradients: Array
    """The flat buffer, on this worker's device, that its executor group writes. `pull` may overwrite it."""
    word: Any = None
    """Each `pull` and `gather` gives every worker's `word` the value that rank 0's had."""

    @abc.abstractmethod
    def push(self, bucket: int) -> None:
        """Say, without waiting, that the buckets up to this one are finished. It is optional, and idempotent."""

    @abc.abstractmethod
    def pull(self, note: Any = None) -> tuple[Array, list[Any]]:
        """The sum of all workers' gradients, valid until this worker next writes its own; and for rank 0, the notes."""

    @abc.abstractmethod
    def gather(self, value: Any, to_all: bool = True) -> list[Any]:
        """Every worker's value, in order of rank. Without `to_all`, only rank 0 gets them."""

    def close(self) -> None:  # noqa: B027
        """Give up whatever it holds besides memory."""


class SoloExchange(Exchange):
    """For a job with one worker."""

    rank = 0

    def __init__(self, device: Device, layout: FlatLayout) -> None:
        self.gradients = device.zeros((layout.size,), layout.dtype)

    def push(self, bucket: int) -> None:
        """There is nobody to send it to."""

    def pull(self, note: Any = None) -> tuple[Array, list[Any]]:
        return self.gradients, [note]

    def gather(self, value: Any, to_all: bool = True) -> list[Any]:
        return [value]
