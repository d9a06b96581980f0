"""Every use of what Ray does not promise to keep. Check each of these before allowing another version of Ray.

Ray is imported inside the functions, since it reads its environment on import, and `local_ray` must set that first.
"""

import os
from typing import Any

_CALL_SECONDS = 5.0


def disable_dashboard() -> None:
    """Even with statistics off, the dashboard process asks cloud metadata addresses where it is. No option stops it."""
    from ray._private.node import Node

    if not hasattr(Node, "start_api_server"):
        raise RuntimeError("This version of Ray cannot be kept from contacting outside addresses. Install ray==2.61.*.")
    Node.start_api_server = lambda self, **options: None  # type: ignore[method-assign]


def wrap_raylet(wrapper: list[str]) -> None:
    """Put these words before the command of the raylet, from which every worker descends."""
    from ray._private import ray_constants, services

    start = services.start_ray_process

    def start_wrapped(command: list[str], process_type: str, *arguments: Any, **options: Any) -> Any:
        is_raylet = process_type == ray_constants.PROCESS_TYPE_RAYLET
        return start([*wrapper, *command] if is_raylet else command, process_type, *arguments, **options)

    services.start_ray_process = start_wrapped


def configure_for_one_host() -> None:
    # Despite its name, this keeps every socket on loopback on Linux too.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # At Ray's default of 15, any other busy process on the host starves the workers.
    os.environ.setdefault("RAY_worker_niceness", "0")
    os.environ.setdefault("RAY_raylet_start_wait_time_s", "120")


def default_object_store_bytes() -> int:
    from ray._private.utils import estimate_available_memory, resolve_object_store_memory

    return resolve_object_store_memory(estimate_available_memory())


def idle_process_options(count: int, module: str) -> dict[str, Any]:
    """For `ray.init`: keep up to `count` idle processes, each of which imports `module` as it starts."""
    return {"_system_config": {"preload_python_modules": [module], "num_workers_soft_limit": count}}


def is_idle_process(command: list[str]) -> bool:
    """One that is still starting counts too."""
    return command[:1] == ["ray::IDLE"] or any(word.endswith("/default_worker.py") for word in command[:3])


def start_idle_processes(count: int) -> None:
    """Tasks would not do: Ray never makes an actor of a process that has run one."""
    import ray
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


class LocalNodes:
    """A Ray of several nodes on this machine. Its head has no workers, so that any node with workers can be lost."""

    def __init__(self) -> None:
        from ray.cluster_utils import Cluster

        self._ray = Cluster()
        self._nodes: list[Any] = []
        # Ray's defaults take a quarter of a minute to notice a dead node. A slow one still has as long to answer.
        self._start(0, _system_config={"health_check_initial_delay_ms": 0, "health_check_period_ms": 500})
        self.address: str = self._ray.address

    def add(self, workers: int) -> int:
        """Gives the new node's number."""
        self._nodes.append(self._start(workers))
        return len(self._nodes) - 1

    def process_ids(self, node: int) -> list[int]:
        return [each.process.pid for group in self._nodes[node].all_processes.values() for each in group]

    def kill(self, node: int) -> None:
        self._ray.remove_node(self._nodes[node], allow_graceful=False)

    def _start(self, workers: int, **options: Any) -> Any:
        return self._ray.add_node(num_cpus=workers, include_dashboard=False, object_store_memory=200 * 2**20, **options)
