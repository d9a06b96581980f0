"""One attempt at a job, as the server sees it: what its worker group reports goes into the store."""

import contextlib
import dataclasses
import logging
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from oarlock_jobs.spec.environment import JobEnvironment
from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.training.checkpoint_store import CheckpointPosition
from oarlock_jobs.training.reports import CannotGiveWay, Failed, Figures, LogText, Outcome, Report, Started, Stopped
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.monitoring.event_file import EventFile
from oarlock_services.rpc import translation
from oarlock_services.scheduling.failure_policy import AttemptHistory
from oarlock_services.store.database import DISK_ERRORS, JobStore
from oarlock_workers.cluster.ray_cluster import RayCluster
from oarlock_workers.group.job_kinds import JobStorage
from oarlock_workers.group.supervisor import StopRequest
from oarlock_workers.group.worker_group import WorkerGroup

_LEAST_LOG_PER_WORKER = 2**14
"""For an attempt whose earlier ones have filled the log, so that its failure can still be explained."""


class Attempt:
    def __init__(self, store: JobStore, job_id: str, workers: int) -> None:
        self.job_id = job_id
        self.history = AttemptHistory()
        self.cannot_give_way = False
        self._stop_request = StopRequest()
        self._store = store
        self._workers = workers
        self._files = store.files.of(job_id)
        self._event_file = EventFile(store, job_id)
        self._environment = JobEnvironment()
        self._epochs_before = 0

    def pause(self, reason: str, grace: float) -> None:
        self.history.pause_reason = reason
        self._stop(grace)

    def cancel(self, grace: float, reason: str) -> None:
        self.history.cancel_reason = self.history.cancel_reason or reason
        self.history.is_cancelled = True
        self._stop(grace)

    def run(self, cluster: RayCluster, capacity: int, limits: Limits) -> Outcome:
        store = self._store
        try:
            job = store.record(self.job_id, translation.state_event(pb.JOB_STATE_STARTING, workers=self._workers))
            self._event_file.catch_up()
            request, self._epochs_before = store.request(self.job_id), job.last_epoch.epoch
            spec = translation.job_spec(request, self._workers, job)
            self._environment = environment = translation.environment(request)
            log_bytes = max(limits.log_bytes - store.log_bytes(self.job_id), _LEAST_LOG_PER_WORKER * self._workers)
            own_limits = dataclasses.replace(limits, log_bytes=log_bytes)
            with self._files.lent() as (inputs, start):
                storage = JobStorage(inputs, start, self._files.outputs, self._files.script_outputs(), self._receiving)
                group = WorkerGroup(cluster, spec, environment, own_limits, storage, self._report, self._stop_request)
                outcome = group.run(capacity)
            if not isinstance(outcome, Failed):
                return outcome
            self.history.has_checkpointed |= storage.script_outputs.has_stored and not outcome.is_out_of_memory
            message, stack = map(environment.redacted, (outcome.message, outcome.traceback))
            return dataclasses.replace(outcome, message=message, traceback=stack)
        except DISK_ERRORS as error:
            logging.error("Job %s could not be stored: %s", self.job_id, error)
            return Failed(f"The server's disk is full or failing ({error}). What it had stored is intact.")
        except Exception as error:
            logging.exception("Job %s could not be supervised.", self.job_id)
            return Failed(f"The server failed: {error}", traceback=traceback.format_exc())
        finally:
            self._event_file.close()

    def clear_up(self) -> Outcome:
        """In place of `run`, after a server that died in it."""
        outputs = self._files.script_outputs()
        outputs.end_processes()
        return Stopped(outputs.finish())

    @contextlib.contextmanager
    def _receiving(self, position: CheckpointPosition) -> Iterator[Path]:
        earlier = self._files.position()
        with self._files.receiving(position) as folder:
            yield folder
        self.history.has_checkpointed |= position != earlier
        self._files.publish(is_finished=False)
        self._store.record(self.job_id, pb.Event(checkpoint=pb.Checkpoint(step=position.step)))

    def _stop(self, grace: float) -> None:
        # One that is still loading has nothing to save.
        self._stop_request.ask(time.monotonic() + (grace if self.history.has_started else 0))

    def _report(self, report: Report) -> None:
        if isinstance(report, LogText):
            self._store.append_log(self.job_id, report.worker, self._environment.redacted(report.text))
        elif isinstance(report, CannotGiveWay):
            self.cannot_give_way = True
            self._stop_request.refuse()
            note = f"This job will not give way, since its checkpoints cannot hold {', '.join(report.lacking)}.\n"
            self._store.append_log(self.job_id, 0, note)
        elif isinstance(report, Started):
            self.history.has_started = True
            self._store.record(self.job_id, translation.state_event(pb.JOB_STATE_RUNNING, report.detail, self._workers))
        else:
            reports = report.reports if isinstance(report, Figures) else [report]
            job = self._store.record_all(self.job_id, [*map(translation.report_event, reports)])
            self.history.has_checkpointed |= job.kind == "script" and job.last_epoch.epoch > self._epochs_before
            self._event_file.catch_up()
