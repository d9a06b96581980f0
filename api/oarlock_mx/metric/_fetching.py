"""Bringing what a metric needs from a GPU, without waiting for it. An array here may be a queued device's handle."""

import functools
from collections.abc import Callable

import numpy as np

from oarlock_engine.ir.arrays import Array, widened
from oarlock_engine.ir.devices import HOST, Device, cuda_device
from oarlock_engine.remote.device import OBJECT, Handle

Arriving = Callable[[], np.ndarray]
"""Calling it waits."""
Fetch = Callable[[Array], Arriving]


def device_of(array: Array) -> Device:
    if type(array) is Handle:
        return array.device
    return HOST if isinstance(array, np.ndarray) else cuda_device(array.device.id)


def arriving(array: Array) -> Arriving:
    """A copy of the array as it is now, with half precision widened."""
    device = device_of(array)
    started = device.run(_start, array, gives=OBJECT)

    @functools.cache
    def wait() -> np.ndarray:
        values = device.ask(_finish, started)()
        return np.atleast_1d(values.astype(widened(values.dtype), copy=False))

    return wait


def _start(device: Device, array: Array) -> Arriving:
    return device.fetch(device.contiguous(array))


def _finish(device: Device, started: Arriving) -> np.ndarray:
    return started()
