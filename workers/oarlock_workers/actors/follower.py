"""A worker that runs shards for the Modules of a script in another process."""

import os
import pickle
import socket
import sys
import traceback
from typing import Any

import ray
import threadpoolctl

from oarlock_engine.ir.devices import HOST, Device, cuda_device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import Exchange, SoloExchange
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.probes.finite import FiniteGuard
from oarlock_jobs.shipping import live_code
from oarlock_mx._aliasing import SHIM_FOLDER
from oarlock_mx._legacy import restore_removed_names
from oarlock_mx.context import Context
from oarlock_workers.cluster.ray_cluster import threads_on_this_node
from oarlock_workers.exchange.kvstore_exchange import kvstore_exchange


class FollowerError(Exception):
    """Its text is all that travels, since the user's own exception may not be picklable."""


def connector(kvstore: Any, rank: int, deadline: float) -> Any:
    def connect(device: Device, layout: FlatLayout, nccl_after: Exchange | None = None) -> Exchange:
        if kvstore is None:
            return SoloExchange(device, layout)
        if nccl_after is None:
            return kvstore_exchange(kvstore, rank, device, layout, deadline)
        # It needs CuPy.
        from oarlock_workers.exchange.nccl_exchange import NcclExchange

        return NcclExchange(kvstore, rank, device, layout, deadline, nccl_after)

    return connect


class Follower:
    def __init__(self, rank: int, device_kind: str, threads: int | None) -> None:
        self._rank = rank
        self._device_kind = device_kind
        self._threads = threads or threads_on_this_node()
        self._built: dict[int, Any] = {}

    def set_folder_and_card(self, folder: str, card: str | None) -> None:
        """For a launcher on this host: work in the script's directory, on the card that it chose."""
        if card is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = card
        os.chdir(folder)

    def stop_at_nan(self) -> None:
        probes.active.append(FiniteGuard())

    def build(self, number: int, order: bytes, kvstore: Any, deadline: float) -> None:
        def construct() -> None:
            device = self._device()
            sys.path.append(str(SHIM_FOLDER))
            make, arguments = pickle.loads(order)
            self._built[number] = make(device, connector(kvstore, self._rank, deadline), *arguments)

        self._guarded(construct)

    def call(self, number: int, method: str, arguments: bytes) -> Any:
        """Arguments come pickled, so that an error in loading a user's code is reported like any other."""
        return self._guarded(lambda: getattr(self._built[number], method)(*pickle.loads(arguments)))

    def take_changes(self, changes: bytes) -> None:
        context = Context(self._device_kind)
        self._guarded(lambda: live_code.take_changes(context, *pickle.loads(changes)))

    def drop(self, number: int) -> None:
        self._built.pop(number, None)

    def _device(self) -> Device:
        """Make this process ready to compute, and to run a user's code."""
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(self._threads)
        threadpoolctl.threadpool_limits(self._threads)
        restore_removed_names()
        # A worker is shown only its own card.
        return cuda_device(0) if self._device_kind == "gpu" else HOST

    def _guarded(self, work: Any) -> Any:
        try:
            return work()
        except BaseException as error:
            where = f"Worker {self._rank} on {socket.gethostname()}"
            raise FollowerError(f"{where}: {error}\n\n{traceback.format_exc()}") from None


FollowerActor = ray.remote(num_cpus=0)(Follower)
