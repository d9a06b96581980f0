"""Gradients summed from GPU to GPU by NCCL. The kvstore hands out its id, carries the notes and keeps the deadline."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import psutil
import ray

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.parallel.nccl import AllReduce, library
from oarlock_engine.support.errors import EngineError
from oarlock_workers.exchange.kvstore import ExchangeAbortedError
from oarlock_workers.exchange.kvstore_exchange import Meetings

LONGEST_START = 120.0
_WATCH_SECONDS = 0.2


def choose_interface(addresses: Sequence[str], rank: int) -> None:
    """NCCL's sockets have no authentication, and by default it opens them on the first interface that is not loopback.

    Workers of one node keep to loopback, and others to the network that Ray uses. An operator's own choice stands.
    """
    wanted = "127.0.0.1" if len(set(addresses)) == 1 else addresses[rank]
    for name, of_interface in psutil.net_if_addrs().items():
        if wanted in [each.address for each in of_interface]:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={name}")


class NcclExchange(Meetings, Exchange):
    overlaps = True
    route = "NCCL"

    def __init__(self, kvstore: Any, rank: int, device: Device, layout: FlatLayout, deadline: float) -> None:
        """If NCCL does not start on one worker, all raise the same `EngineError`, and the kvstore can still be used."""
        super().__init__(kvstore, rank, layout.buckets(), deadline)
        self._failure: str | None = None
        self._collective: AllReduce
        choose_interface(self.gather(ray.util.get_node_ip_address()), rank)
        # The rest of the first step's deadline is left for the kvstore to take over.
        self._join(device, min(deadline / 2, LONGEST_START))
        self.gradients = device.zeros((layout.size,), layout.dtype)
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="nccl-watch", daemon=True)
        self._watcher.start()
        # Ray ends a process with status 1 if a thread still calls it after its own exit handler.
        atexit.register(self._stop_watching)

    def push(self, bucket: int) -> None:
        self._start(self._newly_finished(bucket))

    def pull(self, note: Any = None) -> tuple[Array, list[Any]]:
        self._start(self._remaining())
        self._collective.join()
        # Only the hosts meet here. They run a step ahead of their GPUs, which do not wait for this.
        notes = self.gather(note, to_all=False)
        return self.gradients, notes

    def gather(self, value: Any, to_all: bool = True) -> list[Any]:
        values = super().gather(value, to_all)
        self._stop_if_failed()
        return values

    def close(self) -> None:
        atexit.unregister(self._stop_watching)
        self._stop_watching()
        self._collective.abort()

    def _join(self, device: Device, seconds: float) -> None:
        """The workers keep meeting while NCCL starts, so all hear at once of one's failure, or of an abort."""

        def first_id() -> Any:
            library()
            return None if self.rank else AllReduce.new_id()

        def begin() -> None:
            self._collective = AllReduce(device, len(ids), ids[0], self.rank)

        def is_ready() -> bool:
            ready = self._collective.is_ready(_WATCH_SECONDS)
            if not ready and time.monotonic() > give_up:
                raise TimeoutError(f"it took over {seconds:g} s")
            return ready

        ids, give_up = self._together(first_id), time.monotonic() + seconds
        try:
            self._together(begin)
            while not all(self._together(is_ready)):
                pass
        except BaseException:
            if hasattr(self, "_collective"):
                self._collective.abort()
            raise

    def _together(self, act: Callable[[], Any]) -> list[Any]:
        """Every worker's result, unless one of them failed."""
        try:
            own: tuple[Any, str | None] = act(), None
        except Exception as error:
            own = None, str(error).rstrip(".") or type(error).__name__
        results, failures = zip(*self.gather(own))
        for rank, failure in enumerate(failures):
            if failure:
                raise EngineError(
                    f"NCCL did not start on worker {rank}: {failure}. NCCL_DEBUG=INFO in the workers' environment "
                    "logs more."
                )
        return list(results)

    def _stop_watching(self) -> None:
        self._closed.set()
        self._watcher.join(5 * _WATCH_SECONDS)

    def _start(self, buckets: range) -> None:
        for bucket in buckets:
            self._stop_if_failed()
            try:
                self._collective.start(self.gradients[self._buckets[bucket]])
            except Exception:
                self._stop_if_failed()
                raise

    def _stop_if_failed(self) -> None:
        if self._failure:
            raise ExchangeAbortedError(self._failure)

    def _watch(self) -> None:
        """A GPU that waits for a dead peer waits for ever, and its host with it. Only an abort frees them."""
        verdict = self._kvstore.until_aborted.remote()
        while not self._closed.is_set():
            try:
                if ray.wait([verdict], timeout=_WATCH_SECONDS)[0]:
                    self.answer(verdict)
                self._collective.check()
            except Exception as error:
                self._failure = str(error) if isinstance(error, ExchangeAbortedError) else f"NCCL failed: {error}"
                self._kvstore.abort.remote(self._failure)
                self._collective.abort()
                return
