"""Sweep: following one sweep, and taking its result."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from oarlock import _records, _text
from oarlock._connection import CALL_SECONDS, Connection
from oarlock._errors import JobCancelled, JobFailed
from oarlock._job import Job, command_line
from oarlock_proto.settings import settings_of, values_of
from oarlock_proto.v1 import training_pb2 as pb

_SECONDS_BETWEEN_POLLS = 0.5
_SECONDS_TO_DELETE_A_TRIAL = 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """`state` is "queued", "running", "succeeded", "failed", "cancelled", or "stopped" if it was stopped early."""

    number: int
    job: Job | None
    """None until it has one, and once that has been deleted."""
    values: dict[str, Any]
    state: str
    detail: str
    score: float | None
    """The latest value of the sweep's figure."""
    _texts: dict[str, str] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepStatus:
    """`state` is "running", "succeeded", "failed" or "cancelled", and `detail` says more."""

    id: str
    name: str
    owner: str | None
    kind: str
    settings: dict[str, Any]
    """What its trials have in common, as in `JobStatus`."""
    state: str
    detail: str
    metric: str
    maximize: bool
    planned_trials: int
    ended_trials: int
    parallel: int
    submitted_at: datetime
    ended_at: datetime | None
    best: Trial | None
    """Among those that have succeeded so far."""
    trials: list[Trial] = dataclasses.field(repr=False)


def sweep_status(sweep: pb.Sweep, connection: Connection) -> SweepStatus:
    names = [varied.name for varied in sweep.plan.varied]

    def trial(message: pb.Trial) -> Trial:
        values = values_of(message)
        return Trial(
            number=message.number,
            job=Job(connection, message.job_id) if message.job_id else None,
            values={name: values[name] for name in names},
            state=pb.TrialState.Name(message.state).removeprefix("TRIAL_STATE_").lower(),
            detail=message.detail,
            score=message.score if message.HasField("score") else None,
            _texts={name: message.values[name].text for name in names},
        )

    return SweepStatus(
        id=sweep.id,
        name=sweep.name,
        owner=sweep.owner or None,
        kind=sweep.job.kind,
        settings=settings_of(sweep.job),
        state=_records.state_name(sweep.state),
        detail=sweep.detail,
        metric=sweep.plan.metric,
        maximize=sweep.plan.maximize,
        planned_trials=sweep.plan.trials,
        ended_trials=sweep.ended_trials,
        parallel=sweep.plan.parallel,
        submitted_at=sweep.submitted_at.ToDatetime(UTC),
        ended_at=sweep.ended_at.ToDatetime(UTC) if sweep.HasField("ended_at") else None,
        best=trial(sweep.best) if sweep.HasField("best") else None,
        trials=[*map(trial, sweep.trials)],
    )


def values_in_words(trial: Trial) -> str:
    return " ".join(f"{name}={text}" for name, text in trial._texts.items())


class Sweep:
    """Made by `Client.sweep`, `Client.find_sweep` and `Client.sweeps`."""

    def __init__(self, connection: Connection, id: str) -> None:
        self._connection = connection
        self.id = id

    def status(self) -> SweepStatus:
        return sweep_status(self._connection.call("GetSweep", pb.GetSweepRequest(sweep_id=self.id)), self._connection)

    def wait(self, timeout: float | None = None, progress: bool = True) -> SweepStatus:
        """Follow the sweep to its end, with `progress` on standard error. What it gives has a `best` trial.

        Raises `JobFailed` or `JobCancelled`; or `TimeoutError` after `timeout` seconds, which leaves the sweep running.
        """
        ended = self._follow(lambda line: print(line, file=sys.stderr) if progress else None, timeout)
        require_success(ended)
        return ended

    def cancel(self) -> SweepStatus:
        """Make no more trials, and cancel those under way. One that has already ended stays as it is."""
        cancelled = self._connection.call("CancelSweep", pb.CancelSweepRequest(sweep_id=self.id))
        return sweep_status(cancelled, self._connection)

    def delete(self, *, keep_jobs: bool = False) -> None:
        """Remove the sweep from the server, with its trials' jobs. Raises `JobRefused` if it has not ended."""
        seconds = CALL_SECONDS + len(self.status().trials) * _SECONDS_TO_DELETE_A_TRIAL
        request = pb.DeleteSweepRequest(sweep_id=self.id, keep_jobs=bool(keep_jobs))
        self._connection.call_once("DeleteSweep", request, seconds)

    def _follow(self, tell: Callable[[str], object], timeout: float | None) -> SweepStatus:
        began, told = time.monotonic(), dict[int, str]()
        with self._detaching():
            while True:
                status = self.status()
                for subject, line in _news(status).items():
                    if line and told.get(subject) != line:
                        tell(_text.safe_line(line))
                    told[subject] = line
                if status.state != "running":
                    return status
                if timeout is not None and time.monotonic() - began >= timeout:
                    done = f"{status.ended_trials} of its {status.planned_trials} trials have"
                    raise TimeoutError(f"Sweep {self.id} has not ended after {timeout:g} s. So far, {done}.")
                time.sleep(_SECONDS_BETWEEN_POLLS)

    @contextlib.contextmanager
    def _detaching(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt as interrupt:
            if self._connection.is_to_standing_server:
                interrupt.add_note(
                    f"Sweep {self.id} stays on the server.\n"
                    f"  To follow it again:  {command_line(self._connection, 'sweeps watch', self.id)}\n"
                    f"  To cancel it:        {command_line(self._connection, 'sweeps cancel', self.id)}"
                )
            raise

    def __repr__(self) -> str:
        return f"<oarlock.Sweep {self.id}>"


def require_success(ended: SweepStatus) -> None:
    if ended.state == "cancelled":
        raise JobCancelled(f"Sweep {ended.id} was cancelled.")
    if ended.state == "failed":
        raise JobFailed(f"Sweep {ended.id} failed. {ended.detail}")


def _news(sweep: SweepStatus) -> dict[int, str]:
    """A line for each trial, by its number, and at 0 what the sweep waits for."""
    lines, is_idle = {}, all(trial.state != "running" for trial in sweep.trials)
    for trial in (trial for trial in sweep.trials if trial.job or trial.state != "queued"):
        job = f", job {trial.job.id}" if trial.job else ""
        parts = [f"Trial {trial.number}/{sweep.planned_trials}{job}", values_in_words(trial), trial.state]
        if trial.state == "succeeded":
            parts.append(f"{sweep.metric} {trial.score:.6g}")
        if trial.state != "queued":
            lines[trial.number] = "  ".join([*parts, trial.detail]).rstrip()
        elif is_idle and trial.detail:
            lines.setdefault(0, f"Trial {trial.number} is queued. {trial.detail}")
    if sweep.state == "running" and sweep.detail:
        lines[0] = sweep.detail
    return lines
