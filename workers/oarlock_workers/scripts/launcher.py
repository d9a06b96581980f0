"""The process of `oarlock run`. With one worker it becomes the script; with more it starts Ray, and then the script."""

import contextlib
import dataclasses
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from oarlock_engine.ir.devices import gpu_count, why_no_gpu
from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.training.reports import Failed, Finished, Outcome
from oarlock_mx._visible_cards import cards_in_environment
from oarlock_workers.cluster import local_ray, processes
from oarlock_workers.group.supervisor import End, ReleasePeers, Supervisor
from oarlock_workers.scripts.interruption import quiet_interrupt
from oarlock_workers.scripts.running import run_order
from oarlock_workers.scripts.script_order import ScriptOrder

_PEERS_GRACE_SECONDS = 10.0
_DRIVER_SECONDS = 120.0
_TICK = 0.1


def _ask_cuda() -> tuple[int, str]:
    return gpu_count(), why_no_gpu()


def _count_gpus() -> tuple[int, str]:
    """In a child, since a process that has asked CUDA anything can fork no children that use it."""
    with multiprocessing.get_context("fork").Pool(1) as child:
        try:
            return child.apply_async(_ask_cuda).get(_DRIVER_SECONDS)
        except multiprocessing.TimeoutError:
            sys.exit(f"Error: the NVIDIA driver did not answer in {_DRIVER_SECONDS:g} s. --device cpu does without it.")


def main(device: str, workers: int | None, shards: int | None, replicas: int, **program: Any) -> int:
    gpus, why_none = (0, "") if device == "cpu" else _count_gpus()
    if device == "gpu" and not gpus:
        sys.exit(f"Error: --device gpu was given, but there is no usable GPU: {why_none}")
    named = cards_in_environment()
    hides_cards, shards = named == 0 and not shards, shards or named
    workers = workers or (replicas if replicas > 1 else max(min(gpus, shards or gpus), 1))
    try:
        sizes: dict[str, Any] = {"workers": workers, "shards": shards or workers // replicas or 1, "replicas": replicas}
        order = ScriptOrder(device="gpu" if gpus else "cpu", hides_cards=hides_cards, **sizes, **program)
    except ValueError as error:
        sys.exit(f"Error: {error}")
    if device == "auto":
        print(f"oarlock: running on {workers} {order.device.upper()} worker{'s' * (workers > 1)}.", file=sys.stderr)
    if workers == 1:
        return run_order(order)
    folder = local_ray.make_temp_folder(Path("/tmp"))
    try:
        local_ray.prepare_environment(folder)
        return _run_on_ray(order, gpus)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _run_on_ray(order: ScriptOrder, gpus: int) -> int:
    # Only now, since they import Ray.
    import ray

    from oarlock_workers.actors.follower import FollowerActor
    from oarlock_workers.cluster.ray_cluster import ClusterError, start_local
    from oarlock_workers.exchange.kvstore import KVStoreActor

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    cards = [visible[rank % gpus] if gpus else None for rank in range(order.workers)]
    # What the other workers print, such as a custom operator's messages, comes to this terminal.
    try:
        cluster = start_local(order.workers, "cpu", shows_output=True)
    except ClusterError as error:
        sys.exit(f"Error: {error}")
    children: list[subprocess.Popen[bytes]] = []
    try:
        order = dataclasses.replace(order, ray_address=ray.get_runtime_context().gcs_address, prefix="run")
        peers: Any = None
        followers: list[Any] = []
        placing: list[Any] = []
        if order.replicas > 1:
            peers = KVStoreActor.options(**order.actor_options(None)).remote(order.replicas, order.deadline)
        for rank in range(order.replicas, order.workers):
            actor = FollowerActor.options(**order.actor_options(rank))
            followers.append(actor.remote(rank, order.device, cluster.threads))
            placing.append(followers[-1].set_folder_and_card.remote(os.getcwd(), cards[rank]))
            if order.stop_at_nan:
                placing.append(followers[-1].stop_at_nan.remote())
        # Ray keeps each caller's calls in order, but the script's could overtake ours.
        ray.get(placing, timeout=Limits(step_seconds=order.deadline).start_seconds)
        for replica, card in enumerate(cards[: order.replicas]):
            own = {"OMP_NUM_THREADS": str(cluster.threads)} | ({} if card is None else {"CUDA_VISIBLE_DEVICES": card})
            children.append(
                subprocess.Popen(dataclasses.replace(order, replica=replica).command(), env=os.environ | own)
            )
        # Ctrl-C reaches the script from the terminal, and it decides what happens.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: _terminate(children))
        return _supervise(children, peers)
    except ray.exceptions.RayError as error:
        sys.exit(f"Error: the workers did not start: {error}")
    finally:
        processes.end(lambda: _with_descendants(children), processes.GRACE_SECONDS)
        cluster.close()


def _with_descendants(children: list[subprocess.Popen[bytes]]) -> list[psutil.Process]:
    found = []
    for child in (child for child in children if child.poll() is None):
        with contextlib.suppress(psutil.Error):
            found += [process := psutil.Process(child.pid), *process.children(recursive=True)]
    return found


def _terminate(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.terminate()


def _supervise(children: list[subprocess.Popen[bytes]], peers: Any) -> int:
    """The first exit status that is not 0. There is no step deadline: the user may stop a script in a debugger."""
    running = dict(enumerate(children))
    names = [f"Replica {rank}" for rank in running]
    supervisor = Supervisor(
        names=names, is_script=True, started_at=time.monotonic(), failure_grace=_PEERS_GRACE_SECONDS
    )
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            next(iter(running.values())).wait(_TICK)
        ended: dict[int, Outcome] = {}
        for rank in [rank for rank, child in running.items() if child.poll() is not None]:
            ended[rank] = Failed(f"{names[rank]} failed.", rank) if running.pop(rank).returncode else Finished()
        for action in supervisor.step(time.monotonic(), ended):
            match action:
                case ReleasePeers(rank):
                    status = children[rank].returncode
                    peers.abort.remote(f"{names[rank]} ended, with status {status}, while this one waited for it.")
                case End(Failed(worker=int(rank))):
                    status = children[rank].returncode
                    return status if status > 0 else 128 - status
                case End():
                    return 0


if __name__ == "__main__":
    with quiet_interrupt():
        sys.exit(main(**json.loads(sys.argv[1])))
