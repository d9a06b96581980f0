"""Acting on the scheduler's decisions: a thread and a crew for each running job, and its story kept in the store."""

import dataclasses
import functools
import logging
import threading
import traceback

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services import translation
from oarlock_services.scheduler import Scheduler
from oarlock_services.store import ENDED, JobStore
from oarlock_workers.cluster import Cluster
from oarlock_workers.crew import CancelledError, Crew, Limits
from oarlock_workers.reports import Failure, Output, Report

STOP_SECONDS = 30.0
_CAPACITY_CHECK_SECONDS = 5.0
_SERVER_STOPPED = Failure("The server stopped while the job was running. Submit it again.")


@dataclasses.dataclass
class _Attempt:
    thread: threading.Thread
    cancelled: threading.Event


class Dispatcher:
    def __init__(self, store: JobStore, cluster: Cluster, limits: Limits) -> None:
        self._store = store
        self._cluster = cluster
        self._limits = limits
        self._scheduler = Scheduler()
        self._lock = threading.RLock()
        self._attempts: dict[str, _Attempt] = {}
        self._closing = threading.Event()
        self.capacity = cluster.capacity()
        for job in store.unfinished():
            if job.state == pb.JOB_STATE_QUEUED:
                self._scheduler.enqueue(job.id, job.workers, job.priority)
            else:
                self._record_failure(job.id, _SERVER_STOPPED)
        self._dispatch()
        self._watcher = threading.Thread(target=self._watch_capacity, name="capacity", daemon=True)
        self._watcher.start()

    @property
    def free_workers(self) -> int:
        with self._lock:
            return max(self.capacity - self._scheduler.busy_workers, 0)

    def enqueue(self, job: pb.Job) -> None:
        with self._lock:
            # It may have been cancelled in the moment since it was stored.
            if self._store.job(job.id).state == pb.JOB_STATE_QUEUED:
                self._scheduler.enqueue(job.id, job.workers, job.priority)
                self._dispatch()

    def explained(self, job: pb.Job) -> pb.Job:
        """`job`, saying what it waits for if it does."""
        if job.state == pb.JOB_STATE_QUEUED:
            with self._lock:
                job.detail = self._scheduler.reason_for_waiting(job.id, self.capacity)
        return job

    def cancel(self, job_id: str) -> None:
        with self._lock:
            attempt = self._attempts.get(job_id)
            if attempt is None:
                if self._store.job(job_id).state not in ENDED:
                    self._store.record(job_id, translation.state_event(pb.JOB_STATE_CANCELLED))
                    self._scheduler.forget(job_id)
                    self._dispatch()
                return
        attempt.cancelled.set()
        attempt.thread.join(STOP_SECONDS)

    def close(self) -> None:
        """Running jobs fail. Waiting ones stay in the store, for the next server."""
        with self._lock:
            self._closing.set()
            attempts = list(self._attempts.values())
        for attempt in attempts:
            attempt.cancelled.set()
        for thread in (self._watcher, *(attempt.thread for attempt in attempts)):
            thread.join(STOP_SECONDS)

    def _watch_capacity(self) -> None:
        while not self._closing.wait(_CAPACITY_CHECK_SECONDS):
            try:
                self.capacity = self._cluster.capacity()
                self._dispatch()
            except Exception:
                logging.exception("The cluster's size could not be read.")

    def _dispatch(self) -> None:
        with self._lock:
            for job_id in () if self._closing.is_set() else self._scheduler.start_next(self.capacity):
                cancelled = threading.Event()
                thread = threading.Thread(target=self._run, args=(job_id, cancelled), name=job_id, daemon=True)
                self._attempts[job_id] = _Attempt(thread, cancelled)
                thread.start()

    def _run(self, job_id: str, cancelled: threading.Event) -> None:
        try:
            self._attempt(job_id, cancelled)
        except Exception as error:
            logging.exception("Job %s could not be supervised.", job_id)
            self._record_failure(job_id, Failure(f"The server failed: {error}", traceback=traceback.format_exc()))
        finally:
            with self._lock:
                del self._attempts[job_id]
                self._scheduler.forget(job_id)
                self._dispatch()

    def _attempt(self, job_id: str, cancelled: threading.Event) -> None:
        store = self._store
        store.record(job_id, translation.state_event(pb.JOB_STATE_STARTING))
        spec = translation.job_spec(store.request(job_id))
        crew = Crew(self._cluster, spec, self._limits, functools.partial(self._record_report, job_id), cancelled)
        try:
            failure = crew.run(store.inputs(job_id), store.outputs(job_id))
        except CancelledError:
            if not self._closing.is_set():
                store.record(job_id, translation.state_event(pb.JOB_STATE_CANCELLED), files=store.list_outputs(job_id))
                return
            failure = _SERVER_STOPPED
        if failure:
            self._record_failure(job_id, failure)
        else:
            store.record(job_id, translation.state_event(pb.JOB_STATE_SUCCEEDED), files=store.list_outputs(job_id))

    def _record_report(self, job_id: str, report: Report) -> None:
        if isinstance(report, Output):
            self._store.append_log(job_id, report.worker, report.text)
        else:
            self._store.record(job_id, translation.report_event(report))

    def _record_failure(self, job_id: str, failure: Failure) -> None:
        event = translation.state_event(pb.JOB_STATE_FAILED, failure.message.partition("\n")[0][:300])
        self._store.record(
            job_id, event, failure=translation.failure_message(failure), files=self._store.list_outputs(job_id)
        )
