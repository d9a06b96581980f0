"""Acting on the decisions of the scheduler and of the failure policy, with a thread for each attempt."""

import collections
import contextlib
import functools
import logging
import math
import threading
import time
from collections.abc import Callable

from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.training.reports import Outcome, Stopped
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.rpc import translation
from oarlock_services.scheduling import failure_policy
from oarlock_services.scheduling.attempt import Attempt
from oarlock_services.scheduling.failure_policy import AttemptHistory, NextState
from oarlock_services.scheduling.scheduler import Claim, Scheduler
from oarlock_services.store.database import DISK_ERRORS, JobStore, UnknownJobError
from oarlock_services.store.records import ENDED, running_seconds
from oarlock_services.store.users import Users
from oarlock_workers.cluster import standby
from oarlock_workers.cluster.ray_cluster import RayCluster

_STOP_SECONDS = 40.0
_CANCEL_GRACE = 3.0
"""How long a cancelled job has to reach a checkpoint."""
_TICK = 1.0
_SECONDS_BETWEEN_TRIES = 10.0
_TOP_UPS = 10
"""Ticks after an attempt at which standby processes are asked for, since Ray starts only a few at a time."""
_SERVER_STOPPED = "The server stopped."
_NO_ROOM = "The server's disk is full. Delete jobs, or make room in another way."


class WrongStateError(Exception):
    pass


class Dispatcher:
    """Every change of a job's state happens under its lock, apart from those of an attempt under way."""

    def __init__(self, store: JobStore, cluster: RayCluster, limits: Limits, users: Users) -> None:
        self._store = store
        self.users = users
        self._cluster = cluster
        self._limits = limits
        self._scheduler = Scheduler()
        self._lock = threading.RLock()
        self._attempts: dict[str, tuple[Attempt, threading.Thread | None]] = {}
        self._unrecorded: list[tuple[Attempt, Outcome]] = []
        """Attempts that have ended, which the disk has yet to take."""
        self._losses: collections.Counter[str] = collections.Counter()
        self._closing = threading.Event()
        self._has_room = store.files.has_room()
        self._asked_for = -1 if cluster.autoscales else 0
        """Workers requested from the autoscaler. A killed server's request still stands, so at first it is unknown."""
        self._top_ups_left = _TOP_UPS
        self._unstored = {name for name in store.files.names() if store.files.of(name).has_working_folders()}
        """Scripts that have files on their nodes still."""
        self._storing = threading.Lock()
        self.capacity = cluster.capacity()
        with self._lock:
            for job in store.unfinished():
                self._take_over(job)
            self._dispatch()
        threading.Thread(target=self._store_late_files, name="late-files", daemon=True).start()
        self._watcher = threading.Thread(target=self._watch, name="dispatcher", daemon=True)
        self._watcher.start()

    @property
    def max_workers(self) -> int:
        return (self._cluster.limit or 0) if self._cluster.autoscales else self.capacity

    @property
    def free_workers(self) -> int:
        return max(self.capacity - self._scheduler.busy_workers, 0)

    @property
    def waiting_jobs(self) -> int:
        return self._scheduler.waiting_jobs

    def claims_in_turn(self) -> list[Claim]:
        return self._scheduler.claims_in_turn()

    def enqueue(self, job_id: str) -> None:
        with self._lock:
            # It may have been cancelled, or submitted again, in the moment since it was stored.
            job = self._store.job(job_id)
            if job.state == pb.JOB_STATE_QUEUED and job_id not in self._scheduler.claims:
                self._scheduler.enqueue(self._claim(job))
                self._dispatch()

    def explained(self, job: pb.Job) -> pb.Job:
        """`job`, saying what it waits for if it does, and with its running time up to now."""
        job.running_seconds = running_seconds(job, time.time_ns())
        if job.state == pb.JOB_STATE_QUEUED and (claim := self._scheduler.claims.get(job.id)):
            reason = claim.reason if self._has_room else _NO_ROOM
            if self._cluster.autoscales and self.capacity < self._asked_for:
                reason += f" Ray has been asked for room for {self._asked_for}."
            job.detail = f"{job.detail} {reason}".lstrip()
        return job

    def cancel(self, job_id: str, reason: str = "", wait: bool = True) -> None:
        with self._lock:
            if job_id not in self._attempts:
                if self._store.job(job_id).state not in ENDED:
                    self._move(job_id, NextState(pb.JOB_STATE_CANCELLED, reason))
                    self._dispatch()
                return
            attempt, thread = self._attempts[job_id]
            attempt.cancel(_CANCEL_GRACE, reason)
        if thread and wait:
            thread.join(_STOP_SECONDS)

    def resume(self, job_id: str, request: pb.JobRequest) -> None:
        with self._lock:
            self.require_ended(job_id)
            self._store.reopen(job_id, request)
            self.enqueue(job_id)

    def delete(self, job_id: str) -> None:
        with self._lock:
            self.require_ended(job_id)
            is_unstored = job_id in self._unstored
            self._unstored.discard(job_id)
        if is_unstored:
            with self._storing:
                self._store.files.of(job_id).script_outputs().discard()
        with self._lock:
            self.require_ended(job_id)
            self._store.delete(job_id)

    def require_ended(self, job_id: str) -> pb.Job:
        if (job := self._store.job(job_id)).state not in ENDED:
            raise WrongStateError(f"Job {job_id} has not ended. Cancel it first.")
        return job

    def close(self, grace: float) -> None:
        """Model jobs get `grace` seconds to reach a checkpoint, and then wait for the next server, as do
        restartable scripts. Other scripts fail.
        """
        with self._lock:
            self._closing.set()
            attempts = list(self._attempts.values())
        for attempt, _ in attempts:
            attempt.pause(_SERVER_STOPPED, grace)
        for thread in (self._watcher, *(thread for _, thread in attempts if thread)):
            thread.join(_STOP_SECONDS + grace)
        if self._asked_for:
            self._cluster.ask_for(0)

    def _take_over(self, job: pb.Job) -> None:
        """Adopt a job that an earlier server left unfinished."""
        self._scheduler.enqueue(claim := self._claim(job))
        if job.state != pb.JOB_STATE_QUEUED:
            attempt = Attempt(self._store, job.id, job.running_workers)
            attempt.history = AttemptHistory(
                has_started=job.state == pb.JOB_STATE_RUNNING, pause_reason=_SERVER_STOPPED
            )
            claim.held = job.running_workers
            if job.id in self._unstored:
                self._begin(attempt, attempt.clear_up)
            else:
                self._attempts[job.id] = attempt, None
                self._conclude(attempt, Stopped())

    def _claim(self, job: pb.Job) -> Claim:
        return Claim(
            job_id=job.id,
            priority=job.priority,
            ticket=self._store.ticket(job.id),
            workers=job.workers,
            min_workers=job.min_workers,
            can_pause=job.kind == "model" or job.script.restartable,
            owner=job.owner.casefold(),
        )

    def _watch(self) -> None:
        while not self._closing.wait(_TICK):
            try:
                self._tick()
            except Exception:
                logging.exception("The cluster could not be reached.")

    def _tick(self) -> None:
        capacity, has_room = self._cluster.capacity(), self._store.files.has_room()
        with self._lock:
            self.capacity, self._has_room = capacity, has_room
            unrecorded, self._unrecorded = self._unrecorded, []
            for attempt, outcome in unrecorded:
                self._conclude(attempt, outcome)
            self._dispatch()
            wanted = min(self._scheduler.wanted_workers(self.users.worker_limits), self.max_workers)
            # New processes would take cores from a job that is starting.
            tops_up = self._top_ups_left > 0 and all(each.history.has_started for each, _ in self._attempts.values())
            self._top_ups_left -= tops_up
        if self._cluster.autoscales and wanted != self._asked_for:
            self._cluster.ask_for(wanted)
            self._asked_for = wanted
        if tops_up and self._cluster.keeps_standby:
            standby.top_up(self.free_workers)

    def _dispatch(self) -> None:
        if self._closing.is_set() or not self._has_room:
            return
        for job_id, (attempt, _) in self._attempts.items():
            if attempt.cannot_give_way:
                self._scheduler.pin(job_id)
        decisions = self._scheduler.decide(self.capacity, self.users.worker_limits)
        for job_id, reason in decisions.pause.items():
            # A step's own deadline bounds the wait.
            self._attempts[job_id][0].pause(reason, math.inf)
        for job_id, workers in decisions.start.items():
            attempt = Attempt(self._store, job_id, workers)
            self._begin(attempt, functools.partial(self._attempt, attempt, self.capacity))

    def _attempt(self, attempt: Attempt, capacity: int) -> Outcome:
        if attempt.job_id in self._unstored:
            # It takes over the folders that an earlier attempt has left.
            with self._storing:
                self._unstored.discard(attempt.job_id)
        return attempt.run(self._cluster, capacity, self._limits)

    def _begin(self, attempt: Attempt, work: Callable[[], Outcome]) -> None:
        thread = threading.Thread(target=self._run, args=(attempt, work), name=attempt.job_id, daemon=True)
        self._attempts[attempt.job_id] = attempt, thread
        thread.start()

    def _store_late_files(self) -> None:
        """Keep trying to store ended scripts' files: a node may come back, and deleting other jobs makes room."""
        while not self._closing.wait(_SECONDS_BETWEEN_TRIES):
            self._store.finish_deletions()
            for job in self._store.existing(self._unstored.copy()):
                with self._storing, contextlib.suppress(*DISK_ERRORS, UnknownJobError):
                    if job.state in ENDED and job.id in self._unstored:
                        outputs = (files := self._store.files.of(job.id)).script_outputs()
                        outputs.end_processes()
                        outputs.finish()
                        outputs.store_superseded()
                        if files.list_outputs() != list(job.files):
                            self._store.list_files_again(job.id)
                        if not files.has_working_folders():
                            self._unstored.discard(job.id)

    def _run(self, attempt: Attempt, work: Callable[[], Outcome]) -> None:
        outcome = work()
        with contextlib.suppress(Exception):
            self.capacity = self._cluster.capacity()
        with self._lock:
            self._has_room = self._store.files.has_room()
            self._top_ups_left = _TOP_UPS
            self._conclude(attempt, outcome)
            self._dispatch()

    def _conclude(self, attempt: Attempt, outcome: Outcome) -> None:
        job_id, retries = attempt.job_id, self._limits.retries
        can_pause, losses = self._scheduler.claims[job_id].can_pause, self._losses[job_id]
        decision = failure_policy.decide(outcome, attempt.history, can_pause=can_pause, losses=losses, retries=retries)
        try:
            self._move(job_id, decision)
        except DISK_ERRORS as error:
            logging.error("The end of job %s cannot be stored yet: %s", job_id, error)
            self._unrecorded.append((attempt, outcome))
        else:
            del self._attempts[job_id]

    def _move(self, job_id: str, to: NextState) -> None:
        event, files = translation.state_event(to.state, to.detail), self._store.files.of(job_id)
        if to.state == pb.JOB_STATE_QUEUED:
            self._store.record(job_id, event)
            self._scheduler.requeue(job_id)
            self._losses[job_id] = to.losses
            return
        outputs = files.publish(is_finished=to.state == pb.JOB_STATE_SUCCEEDED)
        self._store.record(job_id, event, failure=to.failure and translation.failure_message(to.failure), files=outputs)
        self._scheduler.forget(job_id)
        del self._losses[job_id]
        if files.has_working_folders():
            self._unstored.add(job_id)
