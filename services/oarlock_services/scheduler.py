"""Which waiting jobs start. It decides and does nothing else, so a test can step it without a cluster."""

import dataclasses
import itertools


@dataclasses.dataclass(frozen=True)
class _Waiting:
    job_id: str
    workers: int
    priority: int
    arrival: int


class Scheduler:
    """Jobs start whole, by priority and then by age. None overtakes, so small jobs cannot starve a large one."""

    def __init__(self) -> None:
        self._waiting: dict[str, _Waiting] = {}
        self._running: dict[str, int] = {}
        self._arrivals = itertools.count()

    @property
    def busy_workers(self) -> int:
        return sum(self._running.values())

    def enqueue(self, job_id: str, workers: int, priority: int) -> None:
        self._waiting[job_id] = _Waiting(job_id, workers, priority, next(self._arrivals))

    def forget(self, job_id: str) -> None:
        """The job has ended, or was cancelled while it waited."""
        self._waiting.pop(job_id, None)
        self._running.pop(job_id, None)

    def start_next(self, capacity: int) -> list[str]:
        """The jobs that start now, which count as running from here on."""
        started = []
        for job in self._queue():
            # The cluster has shrunk since it was accepted. It waits for the nodes to return, but holds nobody up.
            if job.workers > capacity:
                continue
            if job.workers > capacity - self.busy_workers:
                break
            self._running[job.job_id] = self._waiting.pop(job.job_id).workers
            started.append(job.job_id)
        return started

    def reason_for_waiting(self, job_id: str, capacity: int) -> str:
        job = self._waiting.get(job_id)
        if job is None:
            return ""
        if job.workers > capacity:
            return f"Needs {job.workers} workers, and the cluster now has {capacity}."
        ahead = sum(other.workers <= capacity and _turn(other) < _turn(job) for other in self._waiting.values())
        if ahead:
            return f"Behind {ahead} other waiting job{'s' * (ahead > 1)}."
        return f"Needs {job.workers} of the {capacity} workers, and {max(capacity - self.busy_workers, 0)} are free."

    def _queue(self) -> list[_Waiting]:
        return sorted(self._waiting.values(), key=_turn)


def _turn(job: _Waiting) -> tuple[int, int]:
    return -job.priority, job.arrival
