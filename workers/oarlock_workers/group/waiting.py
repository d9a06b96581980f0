"""A crew's waits, each of which ends at a deadline or when the crew is told to stop."""

import math
import time
from collections.abc import Callable
from typing import Any

import ray

from oarlock_jobs.training.reports import Failure

TICK = 0.25


class StoppedError(Exception):
    pass


class FailedError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Halt:
    """Asks a crew to stop. A model job that is training gets `grace` seconds to reach a checkpoint first."""

    def __init__(self) -> None:
        self._is_wished = False
        self._due = math.inf

    def ask(self, grace: float) -> None:
        """With no end to its grace, the job may refuse."""
        self._due = min(self._due, time.monotonic() + grace)
        self._is_wished = True

    def refuse(self) -> None:
        self._is_wished = False

    @property
    def may_be_refused(self) -> bool:
        return math.isinf(self._due)

    @property
    def is_asked(self) -> bool:
        return self._is_wished or not self.may_be_refused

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
