"""What the dashboard's page asks for, as values for JSON. Each has a bounded size, however many jobs there are."""

import functools
import shlex
import time
from typing import Any

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring import sweep_views
from oarlock_services.monitoring.curves import JobCurves
from oarlock_services.monitoring.job_settings import command_of, named_settings
from oarlock_services.monitoring.search import JobSearch, state_name
from oarlock_services.rpc.access import may_change
from oarlock_services.scheduling.dispatcher import Dispatcher
from oarlock_services.store.database import JobStore, UnknownJobError
from oarlock_services.store.sweeps import Sweeps

PAGE = 25
_MOST_RUNNING = 256
MOST_FILES = 100
_MOST_NAMED = _SWEEPS_ON_A_PAGE = 5
_CURVES_KEPT = 64
"""Jobs whose curves stay in memory."""
_LONGEST_TEXT = 2**16
LOG_CHARACTERS = 2**17
_LOG_CHUNKS = 1000


class Views:
    def __init__(self, store: JobStore, dispatcher: Dispatcher, device: str) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._device = device
        self._search = JobSearch(store)
        self._sweeps = Sweeps(store)
        self._curves_of = functools.lru_cache(_CURVES_KEPT)(functools.partial(JobCurves, store))

    def overview(self, caller: pb.User) -> dict[str, Any]:
        dispatcher, claims = self._dispatcher, self._dispatcher.claims_in_turn()
        running = [claim.job_id for claim in claims if claim.held]
        waiting = [claim.job_id for claim in claims if not claim.held]
        return {
            "now": time.time(),
            "caller": {"name": caller.name, "read_only": caller.read_only},
            "device": self._device,
            "workers": dispatcher.capacity,
            "free_workers": dispatcher.free_workers,
            "counts": {state_name(state): count for state, count in self._store.counts().items()},
            "running": [*map(self._summary, self._store.existing(running[:_MOST_RUNNING]))],
            "queue": [*map(self._summary, self._store.existing(waiting[:PAGE]))],
            "waiting": len(waiting),
        }

    def jobs(self, search: str, before: int | None) -> dict[str, Any]:
        """The best matches, or the newest. An answer's `before` leads to the next page."""
        if search.strip():
            found = self._search.best(search, before, PAGE + 1)
            places, jobs = [place for place, _ in found], self._store.existing(job_id for _, job_id in found[:PAGE])
        else:
            page = self._store.page(before, PAGE + 1)
            places, jobs = [number for number, _ in page], [job for _, job in page[:PAGE]]
        return {"jobs": [*map(self._summary, jobs)], "before": places[PAGE - 1] if len(places) > PAGE else None}

    def find(self, start: str) -> dict[str, str]:
        """The one job or sweep whose id begins so."""
        jobs = self._store.existing(self._store.ids_from("jobs", start.lower(), _MOST_NAMED + 1))
        sweeps = map(self._sweeps.stored, self._store.ids_from("sweeps", start.lower(), _MOST_NAMED + 1))
        found = [("job", job.id, job.name) for job in jobs] + [("sweep", each.id, each.name) for each in sweeps]
        if not found:
            raise UnknownJobError(f"There is no job {start[:80]!r}.")
        if len(found) > 1:
            named = ", ".join(f"{id} ({name or kind})" for kind, id, name in found[:_MOST_NAMED])
            more = " and others" if len(found) > _MOST_NAMED else ""
            raise UnknownJobError(f"Several ids start with {start!r}: {named}{more}. Give more of the id.")
        return {"kind": found[0][0], "id": found[0][1]}

    def sweeps(self, before: int | None) -> dict[str, Any]:
        page = self._sweeps.page(before, _SWEEPS_ON_A_PAGE + 1)
        return {
            "sweeps": [sweep_views.summary(sweep) for _, sweep in page[:_SWEEPS_ON_A_PAGE]],
            "before": page[-2][0] if len(page) > _SWEEPS_ON_A_PAGE else None,
        }

    def sweep(self, sweep_id: str, caller: pb.User) -> dict[str, Any]:
        sweep = self._sweeps.sweep(sweep_id)
        return sweep_views.with_trials(sweep) | {"may_change": may_change(caller, sweep.owner)}

    def job(self, job_id: str, caller: pb.User) -> dict[str, Any]:
        job = self._store.job(job_id)
        failure = {
            "message": job.failure.message[:_LONGEST_TEXT],
            "worker": job.failure.worker if job.failure.HasField("worker") else None,
            "traceback": job.failure.traceback[-_LONGEST_TEXT:],
        }
        is_script, arguments = job.HasField("script"), shlex.join(job.script.arguments)
        return self._summary(job) | {
            "shards": job.shards,
            "restarts": job.restarts,
            "checkpoint_step": job.checkpoint_step,
            "updated_at": job.updated_at.ToMilliseconds(),
            "failure": failure if job.HasField("failure") else None,
            "settings": named_settings(job),
            "command": command_of(job),
            # To edit for a resume. Those that are too long to send stay as they are.
            "arguments": arguments if is_script and len(arguments) <= _LONGEST_TEXT else None,
            "sweep_id": job.sweep_id,
            "trial": job.trial,
            "planned_epochs": job.model.epochs,
            "may_change": may_change(caller, job.owner),
        }

    def files(self, job_id: str, search: str) -> dict[str, Any]:
        files, words = self._store.job_with_files(job_id).files, search.casefold().split()
        found = [file for file in files if all(word in file.name.casefold() for word in words)]
        return {
            "files": [{"name": file.name, "size": file.size, "link": file.link} for file in found[:MOST_FILES]],
            "found": len(found),
            "count": len(files),
            "size": sum(file.size for file in files),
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
            **{name: getattr(job, name) for name in ("id", "name", "kind", "detail", "priority", "owner", "waiting")},
            "seconds": job.running_seconds,
            **{name: getattr(job, name) for name in ("workers", "min_workers", "running_workers")},
            **{name: getattr(job, name).seconds for name in ("submitted_at", "started_at", "ended_at")},
            **{name: getattr(progress, name) for name in ("step", "steps", "epochs", "rows_per_second")},
            "state": state_name(job.state),
            "epoch": progress.epoch or epoch.epoch,
            # As text, since JSON has no NaN.
            "score": f"{role} {metrics[0].name[:80]} {metrics[0].value:.4g}" if metrics else "",
        }
