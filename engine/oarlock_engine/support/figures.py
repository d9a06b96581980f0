"""The file to which a job's script and its children append their figures, for their worker to read.

Each line is a JSON list: a kind, the size that the worker's log had, and the arguments of the method of that name in
the workers' `Tally`. The size says which printed lines came before. Nothing is buffered, since a process may be killed.
"""

import functools
import json
import os
from typing import Any

VARIABLE = "OARLOCK_FIGURES"
"""The paths of the file and of the log. Only replica 0 of a job has it."""
LARGEST_STEP = 2**62
_SHORTEST_GAP, _LONGEST_GAP = 0.25, 10.0


def seconds_between_reports(age: float) -> float:
    """Reports thin out as a job ages, since every one is stored."""
    return min(max(age / 200, _SHORTEST_GAP), _LONGEST_GAP)


@functools.cache
def _descriptors() -> tuple[int, int] | None:
    try:
        figures, log = json.loads(os.environ[VARIABLE])
        return os.open(figures, os.O_WRONLY | os.O_APPEND), os.open(log, os.O_RDONLY)
    except (KeyError, OSError, ValueError):
        return None


# A child may close what it has inherited.
os.register_at_fork(after_in_child=_descriptors.cache_clear)


def are_wanted() -> bool:
    return _descriptors() is not None


def tell(kind: str, *arguments: Any) -> None:
    if descriptors := _descriptors():
        try:
            line = json.dumps([kind, os.lseek(descriptors[1], 0, os.SEEK_END), *arguments])
            os.write(descriptors[0], f"{line}\n".encode())
        except OSError:
            # A full disk is no reason to stop training.
            return
