"""Summing arrays over GPUs with NCCL, none of whose calls has a deadline of its own."""

import threading
import time
import warnings
from concurrent.futures import Future, wait
from typing import Any

import cupy

from oarlock_engine.ir.arrays import FLOAT32, CupyArray
from oarlock_engine.ir.devices import Device
from oarlock_engine.support.errors import EngineError

_LONGEST_CALL = 2.0


def library() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from cupy.cuda import nccl
    if not nccl.available:
        raise EngineError("NCCL is not installed. The extras `cuda12` and `cuda13` bring it.")
    return nccl


class AllReduce:
    """Sums run on a stream of their own, beside the backward that is still making other buckets."""

    @staticmethod
    def new_id() -> Any:
        return library().get_unique_id()

    def __init__(self, device: Device, ranks: int, unique_id: Any, rank: int) -> None:
        """Begin to join the others. It can be used once `is_ready`."""
        self._device = device
        self._nccl = library()
        self._communicator: Any = None
        self._is_aborted = False
        self._lock, self._starting = threading.Lock(), threading.Lock()
        with device.active():
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self._joined: Future[None] = Future()
        threading.Thread(target=self._join, args=(ranks, unique_id, rank), name="nccl-start", daemon=True).start()

    def is_ready(self, seconds: float) -> bool:
        """Whether it has joined, and a first sum came out right, within that time. Raises what went wrong."""
        if not wait([self._joined], seconds).done:
            return False
        self._joined.result()
        return True

    def start(self, array: CupyArray) -> None:
        """Sum `array` in place, once the work that the compute stream has now is done."""
        kind = self._nccl.NCCL_FLOAT32 if array.dtype == FLOAT32 else self._nccl.NCCL_FLOAT64
        address = array.data.ptr
        with self._starting, self._device.active():
            if (communicator := self._communicator) is None:
                raise EngineError("NCCL was aborted.")
            self._stream.wait_event(cupy.cuda.get_current_stream().record())
            communicator.allReduce(address, address, array.size, kind, self._nccl.NCCL_SUM, self._stream.ptr)

    def join(self) -> None:
        """Have the compute stream, and not the host, wait for the sums that were started."""
        with self._device.active():
            cupy.cuda.get_current_stream().wait_event(self._stream.record())

    def check(self) -> None:
        with self._lock:
            if self._communicator is not None:
                self._communicator.check_async_error()

    def abort(self) -> None:
        with self._lock:
            communicator, self._communicator = self._communicator, None
            self._is_aborted = True
        if communicator is None:
            return
        # An abort frees what a call in progress uses. One that is stuck on a dead peer is ended by nothing else.
        if self._starting.acquire(timeout=_LONGEST_CALL):
            self._starting.release()
        communicator.abort()

    def _join(self, ranks: int, unique_id: Any, rank: int) -> None:
        try:
            with self._device.active():
                communicator = self._nccl.NcclCommunicator(ranks, unique_id, rank)
                with self._lock:
                    self._communicator, came_too_late = communicator, self._is_aborted
                if came_too_late:
                    self.abort()
                probe = cupy.full(1024, rank + 1, FLOAT32)
                self.start(probe)
                finished = self._stream.record()
                while not finished.done:
                    self.check()
                    time.sleep(0.001)
                if not (self._device.to_host(probe) == ranks * (ranks + 1) // 2).all():
                    raise EngineError("its first sum was wrong")
            self._joined.set_result(None)
        except Exception as error:
            self._joined.set_exception(error)
