"""What an attempt leaves on a node, and looking at it from outside its workers, which may be dead or stuck."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from oarlock_workers.actors.output_log import LogPiece, read_output
from oarlock_workers.actors.stacks import Stacks, read_stacks
from oarlock_workers.cluster import processes

_PREFIX = "oarlock-attempt-"
_YOUNG_SECONDS = 10
"""A folder is made a moment before it is locked."""


class WorkerLocation(NamedTuple):
    node: str
    host: str
    process: tuple[int, float]
    """Its id, and when it began, since ids are reused."""
    folder: Path
    """The attempt's scratch folder on the node, which its workers there share."""
    log: Path
    stacks: Path
    sees_inputs: bool
    mark: str
    """The value of `processes.MARK_VARIABLE` in the attempt's processes on the node."""
    working_folder: Path
    """Where a script runs on the node."""


class PostMortem(NamedTuple):
    stacks: Stacks
    output: LogPiece | None
    """What it printed after it was last heard from."""


def lock_folder(mark: str) -> Path:
    """The attempt's scratch folder, locked while this process lives. Unlocked ones were abandoned, and are removed."""
    parent = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())
    folder = parent / f"{_PREFIX}{mark}"
    folder.mkdir(0o700, exist_ok=True)
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
    for other in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            _remove_if_abandoned(other)
    return folder


def _remove_if_abandoned(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY)
    try:
        status = os.fstat(descriptor)
        if status.st_uid == os.getuid() and time.time() - status.st_mtime > _YOUNG_SECONDS:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
    finally:
        os.close(descriptor)


def clean_up(locations: Sequence[WorkerLocation]) -> None:
    """End one node's workers and all that they started, and wait: until then their cards' memory is not free."""
    workers = {location.process for location in locations}
    processes.end(lambda: processes.marked(locations[0].mark, workers), grace=0)
    shutil.rmtree(locations[0].folder, ignore_errors=True)


def examine(location: WorkerLocation, log_offset: int, log_limit: int) -> PostMortem:
    try:
        stacks = read_stacks(location.stacks, *location.process)
        return PostMortem(stacks, read_output(location.log, log_offset, log_limit, True))
    except OSError:
        return PostMortem(Stacks(), None)
