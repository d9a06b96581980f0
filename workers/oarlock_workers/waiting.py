"""A crew's waits, each of which ends at a deadline or when the crew is told to stop."""

import math
import time
from collections.abc import Callable
from typing import Any

import ray

from oarlock_workers.reports import Failure

TICK = 0.25


class StoppedError(Exception):
    pass


class FailedError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Halt:
    """Asks a crew to stop. A model job that is training gets `grace` seconds to reach a checkpoint first."""

    def __init__(self) -> None:
        self.is_asked = False
        self._due = math.inf

    def ask(self, grace: float) -> None:
        self._due = min(self._due, time.monotonic() + grace)
        self.is_asked = True

    @property
    def seconds_overdue(self) -> float:
        return time.monotonic() - self._due


def wait_for(references: list[Any], seconds: float, complaint: str, is_called_off: Callable[[], bool]) -> list[Any]:
    give_up = time.monotonic() + seconds
    pending = references
    while pending:
        # One at a time, so that a dead actor is noticed while another is slow.
        ready, pending = ray.wait(pending, timeout=TICK)
        ray.get(ready)
        if is_called_off():
            raise StoppedError
        if pending and time.monotonic() > give_up:
            raise FailedError(Failure(f"{complaint} within {seconds:g} s.", is_loss=True))
    return ray.get(references)
