"""The calls of the CUDA runtime that CuPy passes through."""

from cupy._devices import MULTIPROCESSORS, CUDARuntimeError, capacity, device_count, require_device, this_thread
from cupy._memory import pinned_ranges
from cupy._streams import Device, finish_work_of

__all__ = [
    "CUDARuntimeError",
    "deviceSynchronize",
    "driverGetVersion",
    "getDevice",
    "getDeviceCount",
    "getDeviceProperties",
    "hostRegister",
    "hostUnregister",
    "runtimeGetVersion",
    "setDevice",
]


def getDeviceCount():
    return device_count()


def getDevice():
    return this_thread.device


def setDevice(device):
    Device(device).use()


def deviceSynchronize():
    Device().synchronize()


def getDeviceProperties(device):
    require_device(device)
    return {
        "name": b"Simulated GPU (simulated on the host)",
        "major": 8,
        "minor": 0,
        "multiProcessorCount": MULTIPROCESSORS,
        "totalGlobalMem": capacity(),
    }


def driverGetVersion():
    return 12090


def runtimeGetVersion():
    return 12090


def hostRegister(ptr, size, flags):
    if not ptr or size <= 0:
        raise CUDARuntimeError(1)
    if any(ptr < base + length and base < ptr + size for base, length in pinned_ranges.copy().items()):
        raise CUDARuntimeError(712)
    pinned_ranges[ptr] = size


def hostUnregister(ptr):
    if pinned_ranges.pop(ptr, None) is None:
        raise CUDARuntimeError(713)
    finish_work_of(this_thread.device)
