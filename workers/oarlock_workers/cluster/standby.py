"""Processes that have done a worker's imports before there is a job for them, on a Ray of our own.

They are Ray's own idle processes. Ray gives one its card only as it becomes an actor, and ends it with that actor, so
every job still gets processes in which no other job's code has run.
"""

import contextlib
from typing import Any

import psutil

from oarlock_workers.cluster import ray_internals

PRELOADED = "oarlock_workers.actors.worker"
"""Importing it must not touch CUDA, since the process has no card yet."""


def ray_options(workers: int) -> dict[str, Any]:
    return ray_internals.idle_process_options(_processes_for(workers), PRELOADED)


def top_up(workers: int) -> None:
    """Have processes stand by for a job of that size."""
    if (missing := _processes_for(workers) - len(standing_by(psutil.Process()))) > 0:
        ray_internals.start_idle_processes(missing)


def standing_by(server: psutil.Process) -> list[psutil.Process]:
    found = []
    for process in server.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if ray_internals.is_idle_process(process.cmdline()):
                found.append(process)
    return found


def _processes_for(workers: int) -> int:
    """Several workers need a kvstore too."""
    return workers + (workers > 1)
