"""Taking in a job, new or resumed, or a sweep, unless it is wrong, impossible or over a limit."""

import contextlib
import itertools
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from oarlock_jobs.spec.admission import OverLimitError, check_job
from oarlock_jobs.spec.job_spec import OBJECTS_FILE
from oarlock_jobs.spec.limits import LONGEST_NAME, LONGEST_REQUEST_ID, Limits
from oarlock_jobs.spec.same_upload import differing_file
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.rpc import sweep_checks, translation, uploads
from oarlock_services.scheduling.dispatcher import Dispatcher, WrongStateError
from oarlock_services.store.database import JobStore
from oarlock_services.store.sweeps import Sweeps
from oarlock_workers.cluster.ray_cluster import RayCluster


class ImpossibleJobError(Exception):
    """This cluster can never run it."""


class _Earlier(NamedTuple):
    """The job or the sweep that has a request_id already."""

    kind: str
    id: str
    request: pb.JobRequest
    inputs: Path

    def differs_in(self, difference: str) -> ImpossibleJobError:
        return ImpossibleJobError(
            f"The request_id {self.request.request_id!r} belongs to {self.kind} {self.id}, which differs from this one "
            f"in its {difference}. Use another id, or delete that {self.kind}."
        )


class Intake:
    def __init__(self, store: JobStore, dispatcher: Dispatcher, cluster: RayCluster, limits: Limits) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._cluster = cluster
        self._limits = limits

    def submit(self, parts: Iterator[pb.SubmitJobRequest], owner: str) -> pb.Job:
        """Whatever can be refused from the request alone is, before the upload."""
        first = next(parts, None)
        if first is None or not first.HasField("job"):
            raise ValueError("The first message must be the JobRequest.")
        request = _well_formed(first.job)
        if job := self._store.with_request_id(request.request_id, owner):
            self._require_same(self._earlier(job), request, parts)
        else:
            spec = translation.job_spec(request, request.workers)
            translation.environment(request).check()
            self._check_fit(request, owner)
            self._check_size(sum(file.size for file in request.files))
            with self._store.files.temporary() as folder:
                uploads.receive(request.files, parts, folder)
                check_job(spec, folder, self._limits)
                job = self._store.add(request, folder, owner)
                # It is still here if another call with this id was first.
                if folder.exists():
                    self._compare(self._earlier(job), request, folder)
        self._dispatcher.enqueue(job.id)
        return job

    def submit_sweep(self, parts: Iterator[pb.SubmitJobRequest], owner: str) -> pb.Sweep:
        first = next(parts, None)
        if first is None or not first.HasField("sweep"):
            raise ValueError("The first message must be the SweepRequest.")
        request, sweeps = first.sweep, Sweeps(self._store)
        job = _well_formed(request.job)
        if not (sweep := sweeps.with_request_id(job.request_id, owner)):
            translation.environment(job).check()
            most = self._dispatcher.max_workers
            room = min(most, self._dispatcher.users.worker_limits.get(owner.casefold(), most))
            plan = sweep_checks.checked_plan(request, room)
            self._check_fit(job, owner)
            self._check_size(sum(file.size for file in job.files))
            # Another call with this id may be first.
            with self._store.files.temporary() as folder, contextlib.suppress(sqlite3.IntegrityError):
                uploads.receive(job.files, parts, folder)
                sweep_checks.check_trials(request, folder, self._limits)
                return sweeps.add(request, plan, folder, owner)
            sweep = sweeps.with_request_id(job.request_id, owner)
        assert sweep is not None
        submitted = sweeps.request(sweep.id)
        earlier = _Earlier("sweep", sweep.id, submitted.job, self._store.files.of_sweep(sweep.id).inputs)
        if submitted.plan != request.plan:
            raise earlier.differs_in("plan")
        self._require_same(earlier, job, parts)
        return sweep

    def resume(self, changes: pb.ResumeJobRequest) -> None:
        job = self._dispatcher.require_ended(changes.job_id)
        request = self._store.request(job.id)
        for field in ("arguments", "restartable") if job.kind == "model" else ("epochs", "min_workers"):
            if changes.HasField(field):
                kind = "a model job" if job.kind == "model" else "a script"
                raise ValueError(f"Job {job.id} is {kind}, so it cannot be resumed with {field}.")
        only_lacks_its_end = job.state != pb.JOB_STATE_SUCCEEDED and changes.epochs in (0, request.model.epochs)
        if changes.HasField("epochs"):
            request.model.epochs = changes.epochs
        if changes.HasField("workers"):
            request.workers, request.min_workers = changes.workers, 0
        if changes.HasField("min_workers"):
            request.min_workers = changes.min_workers
        if changes.HasField("priority"):
            request.priority = changes.priority
        if changes.HasField("arguments"):
            request.script.arguments[:] = changes.arguments.words
        if changes.HasField("restartable"):
            request.script.restartable = changes.restartable
        translation.job_spec(request, request.workers)
        if job.kind == "model" and request.model.epochs <= (done := job.last_epoch.epoch) and not only_lacks_its_end:
            raise WrongStateError(f"Job {job.id} has finished epoch {done}. Resume it with more epochs than that.")
        self._check_fit(request, job.owner)
        self._dispatcher.resume(job.id, request)

    def _earlier(self, job: pb.Job) -> _Earlier:
        files = self._store.files.of(job.id)
        return _Earlier("job", job.id, files.submitted_request() or self._store.request(job.id), files.inputs)

    def _require_same(self, earlier: _Earlier, request: pb.JobRequest, parts: Iterator[pb.SubmitJobRequest]) -> None:
        """A retry may leave out its files."""
        if (first := next(parts, None)) is None:
            return self._compare(earlier, request, None)
        self._check_size(sum(file.size for file in request.files))
        with self._store.files.temporary() as folder:
            uploads.receive(request.files, itertools.chain([first], parts), folder)
            return self._compare(earlier, request, folder)

    def _compare(self, earlier: _Earlier, request: pb.JobRequest, folder: Path | None) -> None:
        if _content(request) != _content(earlier.request):
            difference = "settings"
        elif folder is None:
            difference = "files" * (request.files != earlier.request.files)
        else:
            difference = differing_file(folder, earlier.inputs)
        if difference:
            raise earlier.differs_in(difference)

    def _check_fit(self, request: pb.JobRequest, owner: str) -> None:
        most, least = self._dispatcher.max_workers, request.min_workers or request.workers
        if least > most:
            advice = f" Submit with workers={most} and shards={request.shards} for the same result." if most else ""
            has = "can grow to" if self._cluster.autoscales else "has"
            raise ImpossibleJobError(
                f"Job asks for {least} {self._cluster.device.upper()} workers; the cluster {has} {most}.{advice}"
            )
        if least > (allowed := self._dispatcher.users.worker_limits.get(owner.casefold(), least)):
            raise ImpossibleJobError(
                f"Job asks for {least} workers; {owner} may hold {allowed}. "
                f"Submit with workers={allowed} and shards={request.shards} for the same result."
            )
        if request.model.kvstore == "nccl" and not self._cluster.has_a_card_for_each:
            raise ImpossibleJobError(
                f"kvstore='nccl' needs a GPU for each worker, and the cluster has {self._cluster.describe()}."
            )
        own_python = f"{sys.version_info.major}.{sys.version_info.minor}"
        if any(file.name == OBJECTS_FILE for file in request.files) and request.python_version != own_python:
            raise ImpossibleJobError(
                f"The job's code was pickled by Python {request.python_version[:20]}, but workers run {own_python}."
            )
        if self._dispatcher.waiting_jobs >= self._limits.queued_jobs:
            raise OverLimitError(f"The queue is full: the server's --max-queue allows {self._limits.queued_jobs} jobs.")

    def _check_size(self, size: int) -> None:
        if size > self._limits.upload_bytes:
            raise OverLimitError(
                f"The job's files have {size} bytes, and the server's --max-upload allows {self._limits.upload_bytes}."
            )
        if size > (room := self._store.files.room()):
            raise OverLimitError(
                f"The job's files have {size} bytes, and the server's disk has room for {max(room, 0)}. "
                "Delete old jobs to make more."
            )


def _well_formed(request: pb.JobRequest) -> pb.JobRequest:
    if len(request.name) > LONGEST_NAME or not request.name.isprintable():
        raise ValueError(f"A job's name is one line of at most {LONGEST_NAME} characters.")
    if len(request.request_id) > LONGEST_REQUEST_ID:
        raise ValueError(f"A request_id has at most {LONGEST_REQUEST_ID} characters.")
    uploads.check_manifest(request.files)
    return translation.with_defaults(request)


def _content(request: pb.JobRequest) -> tuple[object, ...]:
    """What decides a job's result, apart from its files."""
    return request.model, request.script, request.shards, request.stop_at_nan, translation.environment(request)
