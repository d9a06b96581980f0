"""The process that keeps a Ray of several nodes on this machine, for `oarlock.testing`.

It takes requests and answers in lines of JSON on a socket, and clears everything away when that closes.
"""

import contextlib
import json
import os
import shutil
import socket
import sys
from pathlib import Path
from typing import Any

import psutil

from oarlock_workers.cluster import local_ray

_OBJECT_STORE_BYTES = 200 * 2**20
_NOTICING_A_DEAD_NODE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
"""Ray's defaults take a quarter of a minute. A node that is merely slow still has as long to answer."""


class Nodes:
    def __init__(self) -> None:
        from ray.cluster_utils import Cluster

        self._ray = Cluster()
        self._nodes: list[Any] = []
        # The head has no workers, so that any node with workers can be lost.
        self._start(0, _system_config=_NOTICING_A_DEAD_NODE)

    def describe(self) -> dict[str, Any]:
        """What a server needs to join."""
        names = [name for name in os.environ if name.startswith("RAY_") or name == "GRPC_ENABLE_FORK_SUPPORT"]
        return {"address": self._ray.address, "environment": {name: os.environ[name] for name in names}}

    def add(self, workers: int) -> dict[str, Any]:
        self._nodes.append(self._start(workers))
        return {"node": len(self._nodes) - 1}

    def kill(self, node: int) -> dict[str, Any]:
        """As a power cut would: its workers get no chance to notice."""
        victim = self._nodes[node]
        started = [each.process.pid for group in victim.all_processes.values() for each in group]
        workers = [child for pid in started for child in _descendants(pid)]
        self._ray.remove_node(victim, allow_graceful=False)
        _kill(workers)
        return {}

    def _start(self, workers: int, **options: Any) -> Any:
        return self._ray.add_node(
            num_cpus=workers, include_dashboard=False, object_store_memory=_OBJECT_STORE_BYTES, **options
        )


def _descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=2)


def _kill_all_that_was_started() -> None:
    """Orphans are no longer our descendants, but they are still in the session that we lead."""
    started = _descendants(os.getpid())
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            started += [process] * (os.getsid(process.pid) == os.getpid() != process.pid)
    _kill(started)


def main(folder: Path, parent: socket.socket) -> None:
    parent.set_inheritable(False)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        ray_folder = local_ray.make_temp_folder(folder)
        cleanup.callback(shutil.rmtree, ray_folder, ignore_errors=True)
        cleanup.callback(_kill_all_that_was_started)
        # A killed worker cannot remove its temporary files.
        os.environ["TMPDIR"] = str(ray_folder)
        local_ray.prepare_environment(ray_folder)
        nodes = Nodes()
        parent.sendall(json.dumps(nodes.describe()).encode() + b"\n")
        for line in parent.makefile("rb"):
            request = json.loads(line)
            answer = nodes.add(request["add"]) if "add" in request else nodes.kill(request["kill"])
            parent.sendall(json.dumps(answer).encode() + b"\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
