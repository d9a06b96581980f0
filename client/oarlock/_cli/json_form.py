"""What `--json` prints. It is public: keys are only ever added, so each one is chosen here by name."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from oarlock._records import EpochResult, Event, JobStatus, LogLine, Progress, StateChange, User, Waiting
from oarlock._sweep import SweepStatus, Trial

if TYPE_CHECKING:
    from oarlock_engine.formats.onnx.exporting import Exported
    from oarlock_jobs.porting.findings import Obstacle

Json = dict[str, Any]


def echo(value: Any) -> None:
    """On one line, in ASCII."""
    click.echo(json.dumps(value, allow_nan=False))


def summary(job: JobStatus) -> Json:
    """All that a listing knows."""
    return {
        "id": job.id,
        "name": job.name,
        "kind": job.kind,
        "owner": job.owner,
        "settings": _plain(job.settings),
        "env": job.env,
        "sweep": job.sweep,
        "values": _plain(job.values),
        "state": job.state,
        "detail": job.detail,
        "waiting": job.waiting,
        "priority": job.priority,
        "workers": job.workers,
        "min_workers": job.min_workers,
        "running_workers": job.running_workers,
        "shards": job.shards,
        "checkpoint_step": job.checkpoint_step,
        "restarts": job.restarts,
        "submitted_at": _time(job.submitted_at),
        "started_at": job.started_at and _time(job.started_at),
        "ended_at": job.ended_at and _time(job.ended_at),
        "running_seconds": job.running_seconds,
        "progress": job.progress and _progress(job.progress),
        "last_epoch": job.last_epoch and _epoch(job.last_epoch),
        "failure": job.failure and {"message": job.failure.message, "worker": job.failure.worker},
    }


def status(job: JobStatus) -> Json:
    whole: Json = summary(job) | {"files": [{"name": name, "bytes": size} for name, size in job.files.items()]}
    whole["requirements"] = job.requirements
    if job.failure:
        whole["failure"]["traceback"] = job.failure.traceback
    return whole


def event(at: datetime, event: Event) -> Json:
    match event:
        case StateChange():
            kind, fields = "state", {"state": event.state, "detail": event.detail}
        case Progress():
            kind, fields = "progress", _progress(event)
        case EpochResult():
            kind, fields = "epoch", _epoch(event)
        case Waiting():
            kind, fields = "waiting", {"reason": event.reason}
    return {"type": kind, "time": _time(at), **fields}


def sweep_summary(found: SweepStatus) -> Json:
    """All that a listing knows."""
    return {
        "id": found.id,
        "name": found.name,
        "owner": found.owner,
        "kind": found.kind,
        "settings": _plain(found.settings),
        "state": found.state,
        "detail": found.detail,
        "metric": found.metric,
        "maximize": found.maximize,
        "planned_trials": found.planned_trials,
        "ended_trials": found.ended_trials,
        "parallel": found.parallel,
        "submitted_at": _time(found.submitted_at),
        "ended_at": found.ended_at and _time(found.ended_at),
        "best": found.best and _trial(found.best),
    }


def sweep(found: SweepStatus) -> Json:
    return sweep_summary(found) | {"trials": [*map(_trial, found.trials)]}


def _trial(trial: Trial) -> Json:
    return {
        "number": trial.number,
        "job": trial.job and trial.job.id,
        "values": _plain(trial.values),
        "state": trial.state,
        "detail": trial.detail,
        "score": _plain(trial.score),
    }


def user(found: User) -> Json:
    return {
        "name": found.name,
        "read_only": found.read_only,
        "max_workers": found.max_workers,
        "added_at": _time(found.added_at),
    }


def log_line(line: LogLine) -> Json:
    return {"worker": line.worker, "text": line.text}


def exported(model: "Exported") -> Json:
    inputs, outputs = (
        [{"name": name, "dtype": dtype.name, "shape": list(shape)} for name, dtype, shape in ports]
        for ports in (model.inputs, model.outputs)
    )
    return {"files": [*map(str, model.files)], "inputs": inputs, "outputs": outputs, "difference": float(model.gap)}


def finding(found: "Obstacle") -> Json:
    return {
        "path": str(found.path),
        "cell": found.cell,
        "line": found.line,
        "kind": found.kind.value,
        "severity": "problem" if found.is_problem else "note",
        "message": found.message,
        "remedy": found.remedy,
    }


def _progress(progress: Progress) -> Json:
    return {
        "epoch": progress.epoch,
        "epochs": progress.epochs,
        "step": progress.step,
        "steps": progress.steps,
        "rows_per_second": _number(progress.rows_per_second),
        "learning_rate": _number(progress.learning_rate),
        "metrics": _numbers(progress.metrics),
        "step_seconds": _numbers(progress.step_seconds),
    }


def _epoch(result: EpochResult) -> Json:
    return {
        "epoch": result.epoch,
        "seconds": result.seconds,
        "metrics": {role: _numbers(result.metrics.get(role, {})) for role in ("train", "validation")},
        "loss_scale": result.loss_scale,
        "skipped_steps": result.skipped_steps,
    }


def _time(at: datetime) -> str:
    """Always of one length, so that times sort as strings."""
    return at.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _number(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return value if math.isfinite(value) else None


def _numbers(values: Mapping[str, float]) -> Json:
    return {name: _number(value) for name, value in values.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [*map(_plain, value)]
    return _number(value) if isinstance(value, float) else value
