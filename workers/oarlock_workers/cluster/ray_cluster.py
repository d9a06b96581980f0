"""The Ray cluster that jobs run on, and what one worker takes of it."""

import dataclasses
import logging
import math
import shutil
import sys
from collections.abc import Callable, Sequence

import ray

from oarlock_engine.ir.devices import gpu_count, why_no_gpu
from oarlock_engine.support.threads import usable_cores
from oarlock_workers.cluster import ray_internals, standby

_SMALLEST_STORE = 2**28


class ClusterError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class RayCluster:
    device: str
    """"cpu" or "gpu"."""
    share: float = 1
    """How much of a GPU or CPU one worker reserves."""
    threads: int | None = 1
    """For each worker's kernels and decoding. With None, each asks `threads_on_this_node`."""
    limit: int | None = None
    autoscales: bool = False
    """Ray adds nodes on request, until there is room for `limit` workers."""
    keeps_standby: bool = False
    """Processes are started ahead of the jobs that will need them."""
    hides_state: bool = False
    """Workers cannot see the server's state folder."""

    @property
    def worker_resources(self) -> dict[str, float]:
        return {self.device.upper(): self.share}

    @property
    def has_a_card_for_each(self) -> bool:
        return self.device == "gpu" and self.share == 1

    def capacity(self) -> int:
        """How many workers fit on the nodes that are alive."""
        amounts = (node["Resources"].get(self.device.upper(), 0) for node in ray.nodes() if node["Alive"])
        fitting = sum(math.floor(amount / self.share + 1e-6) for amount in amounts)
        return fitting if self.limit is None else min(fitting, self.limit)

    def ask_for(self, workers: int) -> None:
        """Tell the autoscaler how many workers there is work for."""
        from ray.autoscaler.sdk import request_resources

        request_resources(bundles=[{self.device.upper(): 1}] * workers)

    def describe(self) -> str:
        count = self.capacity()
        sharing = f", {round(1 / self.share)} to a card" if self.share < 1 else ""
        growing = f", and room to grow to {self.limit}" if self.autoscales else ""
        return f"{count} {self.device.upper()} worker{'s' * (count != 1)}{sharing}{growing}"

    def close(self) -> None:
        ray.shutdown()


def _choose_device(asked: str, gpus: float, why_none: Callable[[], str]) -> str:
    if asked == "gpu" and not gpus:
        raise ClusterError(f"GPU workers were asked for, but there is no usable GPU: {why_none()}")
    return "gpu" if gpus and asked != "cpu" else "cpu"


def threads_on_this_node() -> int:
    here = ray.get_runtime_context().get_node_id()
    resources = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == here)
    return max(1, int((resources.get("CPU") or usable_cores()) // resources.get("GPU", 1)))


def _object_store_bytes() -> int | None:
    """Ray's own choice, but within half of /dev/shm. Ray would outgrow a small one, and then use the disk."""
    room = shutil.disk_usage("/dev/shm").free // 2 if sys.platform == "linux" else 0
    return min(room, ray_internals.default_object_store_bytes()) if room > _SMALLEST_STORE else None


def start_local(
    workers: int | None,
    device: str,
    shows_output: bool = False,
    keeps_standby: bool = False,
    wrapper: Sequence[str] = (),
) -> RayCluster:
    """A Ray of our own. `local_ray.prepare_environment` must have been called. `wrapper` is from `hiding`."""
    if wrapper:
        ray_internals.wrap_raylet(list(wrapper))
    gpus = 0 if device == "cpu" else gpu_count()
    device = _choose_device(device, gpus, why_no_gpu)
    cores = usable_cores()
    workers = workers or gpus or min(cores, 2)
    # Ray counts resources in ten-thousandths.
    share = math.floor(10_000 / math.ceil(workers / gpus)) / 10_000 if gpus else 1
    try:
        ray.init(
            address="local",
            num_cpus=workers,
            num_gpus=min(gpus, workers),
            object_store_memory=_object_store_bytes(),
            include_dashboard=False,
            log_to_driver=shows_output,
            logging_level=logging.ERROR,
            **(standby.ray_options(workers) if keeps_standby else {}),
        )
    except Exception as error:
        ray.shutdown()
        raise ClusterError(f"Ray did not start, as can happen on a very busy host: {error}") from None
    return RayCluster(
        device, share, max(1, cores // workers), workers, keeps_standby=keeps_standby, hides_state=bool(wrapper)
    )


def join(address: str, device: str, max_workers: int | None) -> RayCluster:
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ClusterError(f"Cannot join the Ray cluster at {address}: {error}") from None
    # A cluster that has yet to grow may have no GPU now.
    gpus = ray.cluster_resources().get("GPU", 0) or (max_workers if device == "gpu" else 0)
    device = _choose_device(device, gpus or 0, lambda: "no node has one. If it scales itself, pass --max-workers.")
    threads = None if device == "gpu" else 1
    return RayCluster(device, threads=threads, limit=max_workers, autoscales=max_workers is not None)
