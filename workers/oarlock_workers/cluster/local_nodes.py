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

import psutil

from oarlock_workers.cluster import local_ray
from oarlock_workers.cluster.ray_internals import LocalNodes


def _answer(nodes: LocalNodes, request: dict[str, int]) -> dict[str, int]:
    if "add" in request:
        return {"node": nodes.add(request["add"])}
    # As in a power cut, the node's workers get no chance to notice.
    workers = [child for pid in nodes.process_ids(request["kill"]) for child in _descendants(pid)]
    nodes.kill(request["kill"])
    _kill(workers)
    return {}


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
        nodes = LocalNodes()
        names = [name for name in os.environ if name.startswith("RAY_") or name == "GRPC_ENABLE_FORK_SUPPORT"]
        how_to_join = {"address": nodes.address, "environment": {name: os.environ[name] for name in names}}
        parent.sendall(json.dumps(how_to_join).encode() + b"\n")
        for line in parent.makefile("rb"):
            parent.sendall(json.dumps(_answer(nodes, json.loads(line))).encode() + b"\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
