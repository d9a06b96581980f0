"""What the dashboard's page asks for, as values for JSON. Each has a bounded size, however many jobs there are."""

import functools
import time
from typing import Any

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring.curves import JobCurves
from oarlock_services.scheduling.dispatcher import Dispatcher
from oarlock_services.store.database import JobStore

PAGE = 25
_MOST_RUNNING = 256
_JOBS_SEARCHED, _JOBS_AT_A_TIME = 10_000, 250
_CURVES_KEPT = 64
"""Jobs whose curves stay in memory."""
_LONGEST_TEXT = 2**16
LOG_CHARACTERS = 2**17
_LOG_CHUNKS = 1000


def state_name(state: int) -> str:
    return pb.JobState.Name(state).removeprefix("JOB_STATE_").lower()


class Views:
    def __init__(self, store: JobStore, dispatcher: Dispatcher, device: str) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._device = device
        self._curves_of = functools.lru_cache(_CURVES_KEPT)(functools.partial(JobCurves, store))

    def overview(self) -> dict[str, Any]:
        dispatcher, claims = self._dispatcher, self._dispatcher.claims_in_turn()
        running = [claim.job_id for claim in claims if claim.held]
        waiting = [claim.job_id for claim in claims if not claim.held]
        return {
            "now": time.time(),
            "device": self._device,
            "workers": dispatcher.capacity,
            "free_workers": dispatcher.free_workers,
            "counts": {state_name(state): count for state, count in self._store.counts().items()},
            "running": [*map(self._summary, self._store.existing(running[:_MOST_RUNNING]))],
            "queue": [*map(self._summary, self._store.existing(waiting[:PAGE]))],
            "waiting": len(waiting),
        }

    def jobs(self, search: str, before: int | None) -> dict[str, Any]:
        """The newest that have each word of `search` in their name, id or state. `before` leads to older ones."""
        words = search.casefold().split()
        found: list[dict[str, Any]] = []
        for _ in range(_JOBS_SEARCHED // _JOBS_AT_A_TIME):
            page = self._store.page(before, _JOBS_AT_A_TIME if words else PAGE + 1)
            if not page:
                return {"jobs": found, "before": None}
            for number, job in page:
                text = f"{job.name} {job.id} {state_name(job.state)}".casefold()
                if all(word in text for word in words):
                    if len(found) == PAGE:
                        return {"jobs": found, "before": before}
                    found.append(self._summary(job))
                before = number
        return {"jobs": found, "before": before}

    def job(self, job_id: str) -> dict[str, Any]:
        job = self._store.job(job_id)
        failure = {
            "message": job.failure.message[:_LONGEST_TEXT],
            "worker": job.failure.worker if job.failure.HasField("worker") else None,
            "traceback": job.failure.traceback[-_LONGEST_TEXT:],
        }
        return self._summary(job) | {
            "shards": job.shards,
            "restarts": job.restarts,
            "checkpoint_step": job.checkpoint_step,
            "failure": failure if job.HasField("failure") else None,
        }

    def curves(self, job_id: str) -> dict[str, Any]:
        return self._curves_of(self._store.job(job_id).id).latest()

    def log(self, job_id: str, after: int) -> dict[str, Any]:
        """The end of what follows chunk `after`."""
        last = start = self._store.last_log_sequence(self._store.job(job_id).id)
        chunks: list[tuple[int, str]] = []
        room = LOG_CHARACTERS
        while start > after and room > 0 and len(chunks) < _LOG_CHUNKS:
            start -= 1
            for chunk in self._store.logs(job_id, start)[:1]:
                chunks.append((chunk.worker, chunk.text[-room:]))
                room -= len(chunk.text)
        return {"chunks": chunks[::-1], "after": last, "is_cut": start > after or room < 0}

    def _summary(self, job: pb.Job) -> dict[str, Any]:
        job = self._dispatcher.explained(job)
        progress, epoch = job.progress, job.last_epoch
        role, metrics = (
            ("validation", epoch.validation) if epoch.validation else ("train", progress.metrics or epoch.train)
        )
        return {
            **{name: getattr(job, name) for name in ("id", "name", "kind", "detail", "waiting", "priority")},
            **{name: getattr(job, name) for name in ("workers", "min_workers", "running_workers")},
            **{name: getattr(job, name).seconds for name in ("submitted_at", "started_at", "ended_at")},
            **{name: getattr(progress, name) for name in ("step", "steps", "epochs", "rows_per_second")},
            "state": state_name(job.state),
            "epoch": progress.epoch or epoch.epoch,
            # As text, since JSON has no NaN.
            "score": f"{role} {metrics[0].name[:80]} {metrics[0].value:.4g}" if metrics else "",
        }
