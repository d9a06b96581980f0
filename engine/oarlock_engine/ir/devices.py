"""Where arrays live: the host, with NumPy, or a GPU, with CuPy."""

import abc
import functools
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array, CupyArray, DType, Shape
from oarlock_engine.ir.index_faults import IndexFaults
from oarlock_engine.support.errors import EngineError

_BYTE = np.dtype("uint8")
_CACHE_LINE = 64


class Device(abc.ABC):
    kind: str
    index: int
    xp: Any
    """The array module: `numpy` or `cupy`."""

    @abc.abstractmethod
    def active(self) -> AbstractContextManager[Any]:
        """The scope in which `xp` computes on this device."""

    @abc.abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """A fresh, contiguous host copy of one of this device's arrays."""

    @abc.abstractmethod
    def take(self, array: Array) -> Array:
        """`array`, from any device, on this one. It is copied only if it lives elsewhere."""

    @abc.abstractmethod
    def synchronize(self) -> None:
        """Wait for the work that was sent to the device."""

    @abc.abstractmethod
    def fetch(self, array: Array) -> Callable[[], np.ndarray]:
        """Start copying a contiguous array to the host as it is now, without waiting. Calling the result waits."""

    @abc.abstractmethod
    def time(self, work: Callable[[], object]) -> float:
        """The seconds that the device spends on `work`."""

    def run(self, function: Callable[..., Any], *arguments: Any, gives: Any = None) -> Any:
        """`function(device, *arguments)`, where the arrays are. It `gives` a `Spec`, a list of them, or nothing."""
        with self.active():
            return function(self, *arguments)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """The same for a function that gives host values. Calling the answer, once, waits for them."""
        answer = self.run(function, *arguments)
        return lambda: answer

    def flush(self) -> None:  # noqa: B027
        """Start on what has been queued, which is worth not waiting for more."""

    def hold(self, value: Any) -> Any:
        """An object, as an argument for `run`."""
        return value

    def view(self, function: Callable[..., Array], array: Array, *arguments: Any, shape: Shape) -> Array:
        """`run`, for a function that gives a part of its array's memory."""
        return function(self, array, *arguments)

    def contiguous(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else self.array(array)

    def is_aligned(self, array: Array) -> bool:
        """Whether tuned kernels can take an array that starts where this one does."""
        return True

    def release_unused(self) -> None:  # noqa: B027
        """Give cached memory back to the system."""

    def copy(self, target: Array, source: Array) -> None:
        """Fill this device's `target` from any device's `source`, broadcasting it and converting its dtype."""
        with self.active():
            self.xp.copyto(target, self.take(source), casting="unsafe")

    def empty(self, shape: Shape, dtype: DType) -> Array:
        with self.active():
            return self.xp.empty(shape, dtype)

    def aligned_bytes(self, size: int) -> Array:
        return self.empty((size,), _BYTE)

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        with self.active():
            return self.xp.zeros(shape, dtype)

    def array(self, source: Array, dtype: DType | None = None) -> Array:
        """A fresh, contiguous copy here of any device's `source`."""
        target = self.empty(source.shape, source.dtype if dtype is None else dtype)
        self.copy(target, source)
        return target

    def __repr__(self) -> str:
        return f"{self.kind}({self.index})"


class HostDevice(Device):
    kind = "cpu"
    index = 0
    xp = np

    def active(self) -> AbstractContextManager[Any]:
        # GPUs and MXNet give infinities and NaNs without a word, and so does the host.
        return np.errstate(all="ignore")

    def to_host(self, array: Array) -> np.ndarray:
        return np.array(array, order="C")

    def take(self, array: Array) -> Array:
        if isinstance(array, np.ndarray | np.generic):
            return array
        return array.get() if hasattr(array, "is_handle") else _from_gpu(array)

    def aligned_bytes(self, size: int) -> Array:
        # NumPy aligns to 16 bytes only, and vector loads that straddle cache lines are slow.
        block = np.empty(size + _CACHE_LINE, _BYTE)
        skip = -block.__array_interface__["data"][0] % _CACHE_LINE
        return block[skip : skip + size]

    def synchronize(self) -> None:
        """Host work is finished when its call returns."""

    def fetch(self, array: Array) -> Callable[[], np.ndarray]:
        copy = self.to_host(array)
        return lambda: copy

    def time(self, work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def __reduce__(self) -> str:
        return "HOST"


class CudaDevice(Device):
    """All computing is on the default stream, which is also where users' own CUDA code runs."""

    kind = "gpu"

    def __init__(self, index: int) -> None:
        import cupy

        self.index = index
        self.xp = cupy
        self._abandoned: list[tuple[Any, np.ndarray, np.ndarray | None]] = []
        """Fetches that nobody will wait for. Their pinned memory must not be reused while it is being written."""
        self.index_faults = IndexFaults(cupy)

    def active(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.index)

    def to_host(self, array: CupyArray) -> np.ndarray:
        with self.active():
            self.index_faults.raise_any()
            return array.get(order="C")

    def take(self, array: Array) -> Array:
        if isinstance(array, self.xp.ndarray) and array.device.id == self.index:
            return array
        with self.active():
            return self.xp.array(HOST.take(array) if hasattr(array, "is_handle") else array)

    def synchronize(self) -> None:
        with self.active():
            self.xp.cuda.get_current_stream().synchronize()
            self.index_faults.raise_any()

    def fetch(self, array: CupyArray) -> Callable[[], np.ndarray]:
        import cupyx

        with self.active():
            while self._abandoned and self._abandoned[0][0].done:
                del self._abandoned[0]
            pinned = cupyx.empty_pinned(array.shape, array.dtype)
            array.get(out=pinned, blocking=False)
            fault = None
            if (noted := self.index_faults.first) is not None:
                fault = cupyx.empty_pinned(noted.shape, noted.dtype)
                noted.get(out=fault, blocking=False)
            arrived = self.xp.cuda.Event(disable_timing=True)
            arrived.record()

        def wait() -> np.ndarray:
            arrived.synchronize()
            abandon.detach()
            if fault is not None and fault[0]:
                self.synchronize()
            return pinned

        abandon = weakref.finalize(wait, self._abandoned.append, (arrived, pinned, fault))
        return wait

    def time(self, work: Callable[[], object]) -> float:
        with self.active():
            start, stop = self.xp.cuda.Event(), self.xp.cuda.Event()
            start.record()
            work()
            stop.record()
            stop.synchronize()
            return self.xp.cuda.get_elapsed_time(start, stop) / 1000

    def is_aligned(self, array: CupyArray) -> bool:
        return array.data.ptr % 16 == 0

    def release_unused(self) -> None:
        with self.active():
            self.xp.get_default_memory_pool().free_all_blocks()

    def __reduce__(self) -> tuple[Any, ...]:
        return cuda_device, (self.index,)


HOST = HostDevice()


def _from_gpu(array: CupyArray) -> np.ndarray:
    values, device = array.get(), cuda_device(array.device.id)
    if device.index_faults.first is not None:
        device.synchronize()
    return values


@functools.cache
def _probe() -> tuple[int, str]:
    try:
        import cupy

        return int(cupy.cuda.runtime.getDeviceCount()), "CUDA finds no card."
    except ModuleNotFoundError:
        return 0, "CuPy is not installed. The extras `cuda12` and `cuda13` bring it."
    except (ImportError, RuntimeError, OSError) as error:
        return 0, f"CuPy cannot use the NVIDIA driver, or there is none ({str(error).strip()[:300]})."


def gpu_count() -> int:
    return _probe()[0]


def why_no_gpu() -> str:
    return _probe()[1]


@functools.cache
def cuda_device(index: int) -> CudaDevice:
    count = gpu_count()
    if not count:
        raise EngineError(f"gpu({index}) was asked for, but there is no usable GPU: {why_no_gpu()}")
    if not 0 <= index < count:
        raise EngineError(f"gpu({index}) was asked for, but this process sees {count} GPU(s).")
    return CudaDevice(index)
