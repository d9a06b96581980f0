"""Ending the processes that a job has started, and waiting until they have gone."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator

import psutil

MARK_VARIABLE = "OARLOCK_PROCESS_MARK"
"""Every process that a worker starts inherits it, even one that leaves its session."""
GRACE_SECONDS = 10.0
"""From SIGTERM to SIGKILL: time for a script to save."""
DYING_SECONDS = 20.0
_TRACKER_SECONDS = 2.0

Find = Callable[[], Iterable[psutil.Process]]


def marked(mark: str, also: Collection[tuple[int, float]] = ()) -> Iterator[psutil.Process]:
    """The processes that have this mark, and those in `also`, which holds ids with their start times."""
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if (pid, process.create_time()) in also or process.environ().get(MARK_VARIABLE) == mark:
                yield process


def end_marked(mark: str, grace: float) -> None:
    end(lambda: marked(mark), grace)


def end(find: Find, grace: float) -> None:
    """Parents get SIGTERM before their children, which they may need in order to save. This process is spared.

    `multiprocessing`'s tracker goes last: it removes the shared memory that the others leave.
    """
    began, asked = time.monotonic(), set[psutil.Process]()
    alive: set[psutil.Process] = set()
    others_seen = began
    while time.monotonic() < began + grace + DYING_SECONDS:
        # A process that is being taken apart no longer shows its environment, so those found earlier are kept.
        alive = {each for each in alive.union(find()) if each.pid != os.getpid() and _is_alive(each)}
        if not alive:
            return
        now, ids = time.monotonic(), {each.pid for each in alive}
        others = {each for each in alive if not is_tracker(each)}
        others_seen = now if others else others_seen
        for process in alive if now > others_seen + _TRACKER_SECONDS else others:
            with contextlib.suppress(psutil.Error):
                if now >= began + grace or not others:
                    process.kill()
                elif process not in asked and process.ppid() not in ids:
                    asked.add(process)
                    process.terminate()
                    process.resume()
        time.sleep(0.02)


def is_tracker(process: psutil.Process) -> bool:
    try:
        return any(".resource_tracker import main" in word for word in process.cmdline())
    except psutil.Error:
        return False


def _is_alive(process: psutil.Process) -> bool:
    """A process shows as a zombie once its first thread has ended."""
    try:
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False
