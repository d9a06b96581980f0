"""The Ray cluster that jobs run on, and what one worker takes of it."""

import dataclasses
import logging
import math
import os
from collections.abc import Callable

import ray

from oarlock_engine.devices import gpu_count, why_no_gpu
from oarlock_workers import standby


class ClusterError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Cluster:
    device: str
    """"cpu" or "gpu"."""
    share: float = 1
    """How much of a GPU or CPU one worker reserves."""
    threads: int = 1
    """For each worker's kernels."""
    limit: int | None = None
    autoscales: bool = False
    """Ray adds nodes on request, until there is room for `limit` workers."""
    keeps_standby: bool = False
    """Processes are started ahead of the jobs that will need them."""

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


def start_local(workers: int | None, device: str, shows_output: bool = False, keeps_standby: bool = False) -> Cluster:
    """A Ray of our own. `local_ray.prepare_environment` must have been called."""
    gpus = 0 if device == "cpu" else gpu_count()
    device = _choose_device(device, gpus, why_no_gpu)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = workers or gpus or min(cores, 2)
    # Ray counts resources in ten-thousandths.
    share = math.floor(10_000 / math.ceil(workers / gpus)) / 10_000 if gpus else 1
    ray.init(
        address="local",
        num_cpus=workers,
        num_gpus=min(gpus, workers),
        include_dashboard=False,
        log_to_driver=shows_output,
        logging_level=logging.ERROR,
        _system_config=standby.ray_settings(workers) if keeps_standby else None,
    )
    return Cluster(device, share, max(1, cores // workers), workers, keeps_standby=keeps_standby)


def join(address: str, device: str, max_workers: int | None) -> Cluster:
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ClusterError(f"Cannot join the Ray cluster at {address}: {error}") from None
    # A cluster that has yet to grow may have no GPU now.
    gpus = ray.cluster_resources().get("GPU", 0) or (max_workers if device == "gpu" else 0)
    device = _choose_device(device, gpus or 0, lambda: "no node has one. If it scales itself, pass --max-workers.")
    return Cluster(device, limit=max_workers, autoscales=max_workers is not None)
