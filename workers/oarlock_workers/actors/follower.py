"""A worker that holds contexts for a script in another process."""

import functools
import os
import sys
from collections.abc import Sequence

import ray
import threadpoolctl

from oarlock_engine.ir.devices import HOST, Device, cuda_device
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.probes.finite import FiniteGuard
from oarlock_engine.support.host_memory import keep_freed_memory
from oarlock_engine.support.notices import send_notices_to
from oarlock_mx._aliasing import SHIM_FOLDER
from oarlock_mx._launch import Launch, start_as
from oarlock_mx._legacy import restore_removed_names
from oarlock_workers.cluster.ray_cluster import threads_on_this_node
from oarlock_workers.scripts.network import Endpoint, ScriptNetwork


class Follower:
    def __init__(self, rank: int, device_kind: str, threads: int | None) -> None:
        self._rank = rank
        self._device_kind = device_kind
        self._threads = threads or threads_on_this_node()

    def set_folder_and_card(self, folder: str, card: str | None) -> None:
        """For a launcher on this host: work in the script's directory, on the card that it chose."""
        if card is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = card
        os.chdir(folder)

    def stop_at_nan(self) -> None:
        probes.active.append(FiniteGuard())

    def listen(self, prefix: str, deadline: float) -> tuple[Endpoint, int]:
        """From now on, threads of its own run what the script sends. This gives where, and its process's id."""
        sys.path.append(str(SHIM_FOLDER))
        keep_freed_memory()
        # The script's own process needs the same kernels, and says so.
        send_notices_to(None)
        # Whichever GPU an operator names is this worker's.
        start_as(Launch(self._device_kind, 1))
        self._network = ScriptNetwork(self._rank, prefix, deadline, functools.cache(self._device))
        return self._network.endpoint, os.getpid()

    def follow(self, endpoints: Sequence[Endpoint]) -> None:
        self._network.endpoints = endpoints
        # The script learns of this worker's death by the link's end.
        self._network.link_to(0)

    def _device(self) -> Device:
        """Make this process ready to compute, and to run a user's code."""
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(self._threads)
        threadpoolctl.threadpool_limits(self._threads)
        restore_removed_names()
        # A worker is shown only its own card.
        return cuda_device(0) if self._device_kind == "gpu" else HOST


FollowerActor = ray.remote(num_cpus=0)(Follower)
