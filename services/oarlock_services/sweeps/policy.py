"""What a sweep makes of its jobs, and does next. It changes only the sweep's message, and the sweeper acts."""

import math
import statistics
from collections.abc import Mapping

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.scheduling.failure_policy import was_cut_off
from oarlock_services.sweeps import search
from oarlock_services.sweeps.scores import SOURCES, STEPS, VALIDATION, Scores, badness

UNDER_WAY = (pb.TRIAL_STATE_QUEUED, pb.TRIAL_STATE_RUNNING)
_MOST_TRIES = 10
_FAILURES, _FAILURES_WITH_NANS, _WITHOUT_THE_FIGURE = 5, 10, 2
"""How many trials of each kind end a sweep in which none has succeeded."""
_FEWEST_PEERS = 3
_WARM_UP = 0.2
_NAMES_SHOWN = 20
_NO_FIGURE = "It reported no figure"
_SWEEP_CANCELLED = "Its sweep was cancelled."
_WITHDRAWN = "Its sweep withdrew it, since the trials before it failed."


class SweepPolicy:
    def __init__(self, sweep: pb.Sweep) -> None:
        self.sweep = sweep
        self._plan = sweep.plan

    @property
    def under_way(self) -> list[pb.Trial]:
        return [trial for trial in self.sweep.trials if trial.state in UNDER_WAY]

    def follow(self, trial: pb.Trial, job: pb.Job, scores: Scores) -> None:
        """Bring a trial up to date with its job."""
        if trial.state not in UNDER_WAY:
            trial.is_resumed, trial.stop_reason = True, ""
        if source := scores.source:
            trial.score, trial.is_validation = scores.curves[source].latest, source == VALIDATION
        if job.state == pb.JOB_STATE_QUEUED:
            trial.state, trial.detail = pb.TRIAL_STATE_QUEUED, job.detail
        elif job.state in (pb.JOB_STATE_STARTING, pb.JOB_STATE_RUNNING):
            trial.state, trial.detail = pb.TRIAL_STATE_RUNNING, job.waiting
        elif job.state == pb.JOB_STATE_SUCCEEDED:
            trial.detail, trial.stop_reason = self._why_no_score(trial, scores), ""
            trial.state = pb.TRIAL_STATE_FAILED if trial.detail else pb.TRIAL_STATE_SUCCEEDED
        elif trial.stop_reason == _WITHDRAWN:
            _try_anew(trial)
        elif trial.stop_reason:
            is_poor = trial.stop_reason != _SWEEP_CANCELLED
            trial.state = pb.TRIAL_STATE_STOPPED if is_poor else pb.TRIAL_STATE_CANCELLED
            trial.detail = trial.stop_reason
        elif was_cut_off(job) and len(trial.earlier_job_ids) + 1 < _MOST_TRIES:
            _try_anew(trial)
        else:
            trial.state = pb.TRIAL_STATE_FAILED if job.state == pb.JOB_STATE_FAILED else pb.TRIAL_STATE_CANCELLED
            trial.detail = job.detail

    def lose(self, trial: pb.Trial, why: str) -> None:
        """Its job is no longer the trial's. One that had ended keeps its result."""
        if trial.state in UNDER_WAY:
            trial.state, trial.detail = pb.TRIAL_STATE_CANCELLED, why

    def decide(self, scores: Mapping[str, Scores]) -> list[pb.Trial]:
        """Gives the trials that need a job, new ones among them. Those to cancel get a `stop_reason`.

        `scores` are by job, and are needed only to stop trials early.
        """
        sweep = self.sweep
        if sweep.is_cancelling or self._is_hopeless():
            self._wind_down()
            return []
        if self._plan.stop_early:
            for trial in self.under_way:
                if trial.job_id in scores and not (trial.stop_reason or trial.is_resumed):
                    trial.stop_reason = self._why_stop(trial, scores)
        for _ in range(min(self._plan.parallel - len(self.under_way), self._plan.trials - len(sweep.trials))):
            values = search.next_values(self._plan, sweep.trials)
            sweep.trials.add(number=len(sweep.trials) + 1, values=values, state=pb.TRIAL_STATE_QUEUED)
        if not self.under_way:
            self._end()
        return [trial for trial in self.under_way if not trial.job_id]

    def sum_up(self) -> None:
        sweep = self.sweep
        sweep.ended_trials = len(sweep.trials) - len(self.under_way)
        if succeeded := self._in_state(pb.TRIAL_STATE_SUCCEEDED):
            # A training figure says nothing against a validation figure.
            best = min(succeeded, key=lambda each: (not each.is_validation, badness(each.score, self._plan.maximize)))
            sweep.best.CopyFrom(best)
        else:
            sweep.ClearField("best")

    def _in_state(self, state: int) -> list[pb.Trial]:
        return [trial for trial in self.sweep.trials if trial.state == state]

    def _why_no_score(self, trial: pb.Trial, scores: Scores) -> str:
        if trial.HasField("score"):
            return "" if math.isfinite(trial.score) else f"Its {self._plan.metric} is {trial.score}."
        if scores.names:
            return f"{_NO_FIGURE} {self._plan.metric!r}, only {', '.join(sorted(scores.names)[:_NAMES_SHOWN])}."
        return f"{_NO_FIGURE} {self._plan.metric!r}, nor any other. Call oarlock.report, or pass --metric NAME=REGEX."

    def _is_hopeless(self) -> bool:
        if self._in_state(pb.TRIAL_STATE_SUCCEEDED):
            return False
        failed = self._in_state(pb.TRIAL_STATE_FAILED)
        is_unknown = not any(trial.HasField("score") for trial in self.sweep.trials)
        return (
            len(failed) >= _FAILURES_WITH_NANS
            or sum(math.isfinite(trial.score) for trial in failed) >= _FAILURES
            or (is_unknown and sum(trial.detail.startswith(_NO_FIGURE) for trial in failed) >= _WITHOUT_THE_FIGURE)
        )

    def _wind_down(self) -> None:
        """Trials that work take longer than those that fail, so a hopeless sweep waits for those that have begun."""
        with_jobs = [trial for trial in self.under_way if trial.job_id]
        for trial in with_jobs:
            if self.sweep.is_cancelling:
                trial.stop_reason = _SWEEP_CANCELLED
            elif trial.state == pb.TRIAL_STATE_QUEUED and not (trial.HasField("score") or trial.is_resumed):
                trial.stop_reason = _WITHDRAWN
        if not with_jobs:
            for trial in self.under_way:
                self.lose(trial, _SWEEP_CANCELLED if self.sweep.is_cancelling else _WITHDRAWN)
            self._end()

    def _end(self) -> None:
        sweep, failed = self.sweep, self._in_state(pb.TRIAL_STATE_FAILED)
        sweep.ended_at.GetCurrentTime()
        if sweep.is_cancelling:
            sweep.state, sweep.detail, sweep.is_cancelling = pb.JOB_STATE_CANCELLED, "", False
        elif self._in_state(pb.TRIAL_STATE_SUCCEEDED):
            sweep.state, sweep.detail = pb.JOB_STATE_SUCCEEDED, ""
        elif failed:
            ending = f"It gave up after {len(failed)} of {self._plan.trials} trials had failed."
            if len(failed) == self._plan.trials or not self._is_hopeless():
                ending = "No trial succeeded."
            sweep.state, sweep.detail = pb.JOB_STATE_FAILED, f"{ending} Trial {failed[0].number}: {failed[0].detail}"
        else:
            sweep.state, sweep.detail = pb.JOB_STATE_FAILED, "All its trials were cancelled."

    def _why_stop(self, trial: pb.Trial, scores: Mapping[str, Scores]) -> str:
        """The median rule. Optuna's own compares only equal steps, and jobs report their steps by the clock."""
        finished = [scores[each.job_id] for each in self._in_state(pb.TRIAL_STATE_SUCCEEDED) if each.job_id in scores]
        source = next((source for source in SOURCES if any(source in each.curves for each in finished)), None)
        if source is None or (curve := scores[trial.job_id].curves.get(source)) is None:
            return ""
        length = max(each.curves[source].position for each in finished if source in each.curves)
        if not (self._plan.stop_after or length * _WARM_UP) <= curve.position < length:
            return ""
        others = (each for each in self.sweep.trials if each.number != trial.number and each.job_id in scores)
        curves = (scores[each.job_id].curves.get(source) for each in others if each.state != pb.TRIAL_STATE_FAILED)
        peers = [best for each in curves if each and (best := each.best_by(curve.position)) is not None]
        own = curve.best_by(curve.position) if math.isfinite(curve.latest) else math.inf
        if own is None or len(peers) < _FEWEST_PEERS or own <= (median := statistics.median(peers)):
            return ""
        sign = -1 if self._plan.maximize else 1
        return (
            f"Its sweep stopped it early: by {'step' if source == STEPS else 'epoch'} {curve.position}, its "
            f"{self._plan.metric} was {sign * own if math.isfinite(own) else curve.latest:.4g}, "
            f"and the median of {len(peers)} other trials {sign * median:.4g}."
        )


def _try_anew(trial: pb.Trial) -> None:
    """In a new job, since a script that is not restartable may not cope with its own files."""
    earlier = [*trial.earlier_job_ids, trial.job_id]
    anew = pb.Trial(number=trial.number, values=trial.values, state=pb.TRIAL_STATE_QUEUED, earlier_job_ids=earlier)
    trial.CopyFrom(anew)
