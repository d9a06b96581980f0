"""The simulated devices, and which of them each thread is using."""

import ctypes
import functools
import itertools
import os
import threading

_MESSAGES = {
    1: "cudaErrorInvalidValue: invalid argument",
    3: "cudaErrorInitializationError: initialization error",
    100: "cudaErrorNoDevice: no CUDA-capable device is detected",
    101: "cudaErrorInvalidDevice: invalid device ordinal",
    400: "cudaErrorInvalidResourceHandle: invalid resource handle",
    401: "cudaErrorIllegalState: the operation cannot be performed in the present state",
    712: "cudaErrorHostMemoryAlreadyRegistered: the range is already registered",
    713: "cudaErrorHostMemoryNotRegistered: the pointer is not that of a registered range",
    900: "cudaErrorStreamCaptureUnsupported: operation not permitted when stream is capturing",
    901: "cudaErrorStreamCaptureInvalidated: an earlier error ended the capture",
}
MULTIPROCESSORS = 4


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(_MESSAGES[status])
        self.status = status

    def __reduce__(self):
        return type(self), (self.status,)


class _ThreadState(threading.local):
    def __init__(self):
        self.device = 0
        self.outer_devices = []
        self.streams = {}
        self.outer_streams = []
        self.allocator = None


this_thread = _ThreadState()


@functools.cache
def _start():
    """The process that started CUDA, and its cards. The driver reads the C library's environment, and only once."""
    getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
    installed, visible = int(os.environ.get("SIMULATED_GPUS", "1")), getenv(b"CUDA_VISIBLE_DEVICES")
    if visible is None:
        return os.getpid(), range(installed)
    # It reads the list up to the first entry that names no device.
    named = itertools.takewhile(lambda name: name.strip().isdigit() and int(name) < installed, visible.split(b","))
    return os.getpid(), list(map(int, named))


def visible_cards():
    """The number, on this host, of each of the process's devices."""
    process, cards = _start()
    if process != os.getpid():
        raise CUDARuntimeError(3)
    return cards


def device_count():
    if not (count := len(visible_cards())):
        raise CUDARuntimeError(100)
    return count


def require_device(index):
    if not 0 <= index < device_count():
        raise CUDARuntimeError(101)


def capacity():
    return int(os.environ.get("SIMULATED_GPU_BYTES", 16 << 30))
