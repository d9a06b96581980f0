"""Running the sweeps. Each step starts from the store, so a step after a restart is like any other."""

import collections
import contextlib
import logging
import threading
import time
from collections.abc import Iterator

from oarlock_jobs.spec.limits import LONGEST_NAME, LONGEST_REQUEST_ID, Limits
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.rpc import translation
from oarlock_services.scheduling.dispatcher import Dispatcher, WrongStateError
from oarlock_services.store import records
from oarlock_services.store.database import DISK_ERRORS, JobStore, UnknownJobError
from oarlock_services.store.records import ENDED
from oarlock_services.store.sweeps import Sweeps
from oarlock_services.sweeps import space, trial_request
from oarlock_services.sweeps.policy import UNDER_WAY, SweepPolicy
from oarlock_services.sweeps.scores import Scores

_TICK = 0.5
_CANCEL_SECONDS = 40.0
_SECONDS_BETWEEN_LOOKS = 0.1


class Sweeper:
    """Every change of a sweep happens under its lock."""

    def __init__(self, store: JobStore, dispatcher: Dispatcher, limits: Limits) -> None:
        self.sweeps = Sweeps(store)
        self._store = store
        self._dispatcher = dispatcher
        self._limits = limits
        self._lock = threading.RLock()
        self._scores: dict[str, dict[str, Scores]] = collections.defaultdict(dict)
        """By sweep and job, so that each event is read once."""
        self._troubles: dict[str, str] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        closing = threading.Event()

        def watch() -> None:
            while not closing.wait(_TICK):
                self.step_all()

        (thread := threading.Thread(target=watch, name="sweeper", daemon=True)).start()
        try:
            yield
        finally:
            closing.set()
            thread.join(_CANCEL_SECONDS)

    def step_all(self) -> None:
        for sweep_id in self.sweeps.unfinished():
            try:
                self.step(sweep_id)
                self._troubles.pop(sweep_id, None)
            except Exception as error:
                if self._troubles.get(sweep_id) != repr(error):
                    logging.exception("Sweep %s cannot go on for now.", sweep_id)
                self._troubles[sweep_id] = repr(error)

    def step(self, sweep_id: str) -> None:
        with self._changing(sweep_id) as policy:
            if policy is None:
                return
            sweep = policy.sweep
            needing_jobs = policy.decide(self._scores[sweep_id])
            if sweep.state not in ENDED:
                sweep.detail = self._why_wait(sweep) if needing_jobs else ""
            # A decision is on disk before it is acted on, so that it is never made twice, nor differently.
            self._save(policy)
            # Those that wait go first, or they would start on the workers that the others free.
            for trial in sorted(policy.under_way, key=lambda each: each.state != pb.TRIAL_STATE_QUEUED):
                if trial.stop_reason:
                    self._dispatcher.cancel(trial.job_id, trial.stop_reason, wait=False)
            for trial in needing_jobs:
                if not self._why_wait(sweep):
                    self._start(sweep, trial)

    def take_note(self, job: pb.Job) -> None:
        """Before a job is resumed or deleted, so that its sweep has seen how it ended."""
        if job.sweep_id:
            with contextlib.suppress(*DISK_ERRORS), self._changing(job.sweep_id):
                pass

    def cancel(self, sweep_id: str, wait: bool = True) -> None:
        with self._changing(sweep_id) as policy:
            if policy:
                policy.sweep.is_cancelling = True
        give_up = time.monotonic() + _CANCEL_SECONDS
        self.step(sweep_id)
        while wait and self.sweeps.is_unfinished(sweep_id) and time.monotonic() < give_up:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            self.step(sweep_id)

    def delete(self, sweep_id: str, keep_jobs: bool) -> None:
        """Its jobs go first, so that a deletion that was cut short can be done again."""
        if (sweep := self.sweeps.stored(sweep_id)).state not in ENDED:
            raise WrongStateError(f"Sweep {sweep_id} has not ended. Cancel it first.")
        job_ids = [job_id for trial in sweep.trials for job_id in (*trial.earlier_job_ids, trial.job_id)]
        states = {} if keep_jobs else self.sweeps.job_states(job_ids)
        if resumed := [job_id for job_id, state in states.items() if state not in ENDED]:
            raise WrongStateError(f"Job {resumed[0]} of sweep {sweep_id} was resumed. Cancel it, or keep the jobs.")
        for job_id in states:
            with contextlib.suppress(UnknownJobError):
                self._dispatcher.delete(job_id)
        self.sweeps.delete(sweep_id)

    @contextlib.contextmanager
    def _changing(self, sweep_id: str) -> Iterator[SweepPolicy | None]:
        """The sweep, up to date with its jobs, and saved afterwards. None if it has ended or gone."""
        with self._lock:
            if not self.sweeps.is_unfinished(sweep_id):
                yield None
                return
            policy = SweepPolicy(sweep := self.sweeps.stored(sweep_id))
            self._follow(policy)
            yield policy
            self._save(policy)
            if sweep.state in ENDED:
                del self._scores[sweep_id]
                logging.info("Sweep %s has ended. %s", sweep_id, sweep.detail)

    def _save(self, policy: SweepPolicy) -> None:
        policy.sum_up()
        sweep, saved = policy.sweep, self.sweeps.stored(policy.sweep.id)
        # As bytes, in which a NaN equals itself.
        if _bytes(sweep) != _bytes(saved):
            unchanged = set(map(_bytes, saved.trials))
            self.sweeps.save(sweep, [trial for trial in sweep.trials if _bytes(trial) not in unchanged])

    def _follow(self, policy: SweepPolicy) -> None:
        sweep = policy.sweep
        for trial in policy.under_way:
            if not trial.job_id:
                self._adopt(sweep, trial)
        states = self.sweeps.job_states(trial.job_id for trial in sweep.trials)
        for trial in (trial for trial in sweep.trials if trial.job_id):
            if trial.state not in UNDER_WAY and states.get(trial.job_id, ENDED[0]) in ENDED:
                if sweep.plan.stop_early and trial.job_id in states and trial.job_id not in self._scores[sweep.id]:
                    self._scores_of(sweep, trial.job_id)
            elif not (found := self._store.existing([trial.job_id])):
                policy.lose(trial, "Its job was deleted.")
            elif self._was_changed(sweep, trial, job := found[0]):
                policy.lose(trial, "Its job was resumed with other settings.")
            elif trial.state in UNDER_WAY or job.state not in ENDED:
                # The job is read before its events, so one that has ended has reported all that it will.
                scores = self._scores_of(sweep, job.id)
                if not scores.source:
                    # A job that was taken back in from its folder has only its last figures.
                    scores.take(pb.Event(progress=job.progress))
                    scores.take(pb.Event(epoch=job.last_epoch))
                policy.follow(trial, self._dispatcher.explained(job), scores)

    def _scores_of(self, sweep: pb.Sweep, job_id: str) -> Scores:
        scores = self._scores[sweep.id].setdefault(job_id, Scores(sweep.plan))
        while events := self._store.events(job_id, scores.sequence):
            for event in events:
                scores.take(event)
        return scores

    def _why_wait(self, sweep: pb.Sweep) -> str:
        # Not an end, since a user is removed and added again to get a new token.
        if sweep.owner and not self._dispatcher.users.may_write(sweep.owner):
            return f"It waits, since {sweep.owner} may no longer submit jobs."
        if self._dispatcher.waiting_jobs >= self._limits.queued_jobs:
            return "It waits for room in the server's queue."
        if not self._store.files.has_room():
            return "It waits for room on the server's disk."
        return ""

    def _adopt(self, sweep: pb.Sweep, trial: pb.Trial) -> bool:
        """A server may have died between making a trial's job and noting it."""
        if job := self._store.with_request_id(_request_id(sweep, trial), sweep.owner):
            trial.job_id = job.id
            # They differ only if an older database was put back.
            for name, value in job.values.items():
                trial.values[name].CopyFrom(value)
            self._dispatcher.enqueue(job.id)
        return job is not None

    def _start(self, sweep: pb.Sweep, trial: pb.Trial) -> None:
        if self._adopt(sweep, trial):
            return
        files = self._store.files.of_sweep(sweep.id)
        try:
            request = self._request_of(sweep, trial)
            translation.job_spec(request, request.workers)
            if not files.inputs.is_dir():
                raise ValueError("The sweep's files are gone from the server's state folder.")
        except ValueError as error:
            trial.state, trial.detail = pb.TRIAL_STATE_FAILED, str(error)
            return
        with self._store.files.temporary() as folder:
            files.link_inputs(folder)
            self._store.add(request, folder, sweep.owner, sweep_id=sweep.id, trial=trial.number, values=trial.values)
        self._adopt(sweep, trial)

    def _request_of(self, sweep: pb.Sweep, trial: pb.Trial) -> pb.JobRequest:
        submitted, values = self.sweeps.request(sweep.id), dict(trial.values)
        # The sweep's record has no variable's value in its choices, and its request has.
        for shown, given in zip(sweep.plan.varied, submitted.plan.varied):
            if shown.choices:
                texts = [choice.text for choice in shown.choices]
                values[shown.name] = given.choices[texts.index(values[shown.name].text)]
        request = trial_request.with_values(submitted.job, values)
        name = f"{sweep.name} {space.in_words(sweep.plan, trial.values)}".lstrip()
        request.name = "".join(letter if letter.isprintable() else " " for letter in name[:LONGEST_NAME])
        request.request_id = _request_id(sweep, trial)
        return request

    def _was_changed(self, sweep: pb.Sweep, trial: pb.Trial, job: pb.Job) -> bool:
        """In what resuming can change of a job's result."""
        records.take_request(own := pb.Job(), self._request_of(sweep, trial))
        return (job.script.arguments, job.model.epochs) != (own.script.arguments, own.model.epochs)


def _request_id(sweep: pb.Sweep, trial: pb.Trial) -> str:
    """Longer than any that a client may give."""
    return f"sweep {sweep.id} trial {trial.number} try {len(trial.earlier_job_ids)}".ljust(LONGEST_REQUEST_ID + 1)


def _bytes(message: pb.Sweep | pb.Trial) -> bytes:
    return message.SerializeToString(deterministic=True)
