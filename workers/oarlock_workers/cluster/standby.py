"""Processes that have done a worker's imports before there is a job for them, on a Ray of our own.

They are Ray's own idle processes. Ray gives one its card only as it becomes an actor, and ends it with that actor, so
every job still gets processes in which no other job's code has run.
"""

import contextlib
from typing import Any

import psutil
import ray

PRELOADED = "oarlock_workers.actors.worker"
"""Importing it must not touch CUDA, since the process has no card yet."""
_CALL_SECONDS = 5.0


def ray_settings(workers: int) -> dict[str, Any]:
    return {"preload_python_modules": [PRELOADED], "num_workers_soft_limit": _processes_for(workers)}


def top_up(workers: int) -> None:
    """Have processes stand by for a job of that size."""
    if (missing := _processes_for(workers) - len(standing_by(psutil.Process()))) > 0:
        _start(missing)


def standing_by(server: psutil.Process) -> list[psutil.Process]:
    """Those that are still starting count too."""
    found = []
    for process in server.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            command = process.cmdline()
            if command[:1] == ["ray::IDLE"] or any(word.endswith("/default_worker.py") for word in command[:3]):
                found.append(process)
    return found


def _processes_for(workers: int) -> int:
    """Several workers need a kvstore too."""
    return workers + (workers > 1)


def _start(count: int) -> None:
    """Ray has no public call for this, and never makes an actor of a process that has run a task."""
    from ray._private.grpc_utils import init_grpc_channel
    from ray.core.generated import node_manager_pb2, node_manager_pb2_grpc

    context = ray.get_runtime_context()
    node = next(node for node in ray.nodes() if node["NodeID"] == context.get_node_id())
    request = node_manager_pb2.PrestartWorkersRequest(  # type: ignore[attr-defined]
        language="PYTHON", job_id=bytes.fromhex(context.get_job_id()), num_workers=count
    )
    address = f"{node['NodeManagerAddress']}:{node['NodeManagerPort']}"
    with init_grpc_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        node_manager_pb2_grpc.NodeManagerServiceStub(channel).PrestartWorkers(request, timeout=_CALL_SECONDS)
