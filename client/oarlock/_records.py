"""What the server says of a job, as plain Python values."""

import dataclasses
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from oarlock_proto.settings import settings_of, values_of
from oarlock_proto.v1 import training_pb2 as pb

ENDED_STATES = ("succeeded", "failed", "cancelled")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StateChange:
    time: datetime
    state: str
    detail: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Progress:
    """`epoch` counts from 1, `step` over all epochs, and `metrics` cover this epoch's training rows so far.

    A script's `metrics` are the figures that it gave at this step, and in a status the latest of each. Whatever else
    it has not given is 0.
    """

    epoch: int
    epochs: int
    step: int
    steps: int
    rows_per_second: float
    learning_rate: float
    metrics: dict[str, float]
    step_seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    """Worker 0's recent seconds per step: "data", "compute", "custom_operators", "exchange", "update", "metrics"."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpochResult:
    """`metrics` has "train" and, if the job has such data, "validation": each a dict of values by name."""

    epoch: int
    seconds: float
    metrics: dict[str, dict[str, float]]
    loss_scale: float | None
    """With dtype="float16", the scale at the epoch's end."""
    skipped_steps: int
    """Since the job began, because their float16 gradients overflowed."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Waiting:
    """A running job is held up by something that will pass, such as the compiling of kernels on a new machine."""

    reason: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogLine:
    worker: int
    text: str

    def __str__(self) -> str:
        return f"[worker {self.worker}] {self.text}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Failure:
    """Why a job failed. `worker` is the rank at fault, if one was, and `traceback` is that worker's."""

    message: str
    worker: int | None
    traceback: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class User:
    name: str
    read_only: bool
    max_workers: int | None
    added_at: datetime


@dataclasses.dataclass(frozen=True, kw_only=True)
class JobStatus:
    """`state` is "queued", "starting", "running", "succeeded", "failed" or "cancelled", and `detail` says more."""

    id: str
    name: str
    kind: str
    """"model" or "script"."""
    state: str
    detail: str
    priority: int
    workers: int
    min_workers: int
    running_workers: int
    shards: int
    checkpoint_step: int
    """The step that it would go on from."""
    restarts: int
    """How often it has been started after the first time."""
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    progress: Progress | None
    last_epoch: EpochResult | None
    failure: Failure | None
    files: dict[str, int]
    """What can be downloaded, with the bytes of each."""
    kernels: dict[str, dict[str, int]]
    """For each operator, how many of its nodes each kernel runs. The names are for people, and may change."""
    waiting: str = ""
    """The reason of the latest `Waiting`, until the job goes on."""
    owner: str | None = None
    """None for a job that was submitted with the server's own token."""
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What it is, by the names of the arguments of `submit` or `submit_script`."""
    env: list[str] = dataclasses.field(default_factory=list)
    """The names of its variables."""
    requirements: list[str] = dataclasses.field(default_factory=list)
    running_seconds: float = 0.0
    """How long it has held workers, over all its attempts."""
    sweep: str | None = None
    """The id of the sweep that made it."""
    values: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What that sweep chose for it."""


Event = StateChange | Progress | EpochResult | Waiting


def state_name(state: int) -> str:
    return pb.JobState.Name(state).removeprefix("JOB_STATE_").lower()


def _values(metrics: Iterable[pb.Metric]) -> dict[str, float]:
    return {metric.name: metric.value for metric in metrics}


def _progress(message: pb.Progress) -> Progress:
    fields = {field.name: getattr(message, field.name) for field in dataclasses.fields(Progress)}
    fields["metrics"], fields["step_seconds"] = _values(message.metrics), _values(message.step_seconds)
    return Progress(**fields)


def epoch_result(message: pb.EpochResult) -> EpochResult:
    validation = {"validation": _values(message.validation)} if message.validation else {}
    return EpochResult(
        epoch=message.epoch,
        seconds=message.seconds,
        metrics={"train": _values(message.train), **validation},
        loss_scale=message.loss_scale if message.HasField("loss_scale") else None,
        skipped_steps=message.skipped_steps,
    )


def event(message: pb.Event) -> Event | None:
    """None for a kind that only the status shows, or that only a newer client knows."""
    match message.WhichOneof("kind"):
        case "state":
            change = message.state
            return StateChange(time=message.time.ToDatetime(UTC), state=state_name(change.state), detail=change.detail)
        case "progress":
            return _progress(message.progress)
        case "epoch":
            return epoch_result(message.epoch)
        case "waiting":
            return Waiting(reason=message.waiting.reason)
    return None


def failure(message: pb.Failure) -> Failure:
    worker = message.worker if message.HasField("worker") else None
    return Failure(message=message.message, worker=worker, traceback=message.traceback)


def job_status(job: pb.Job) -> JobStatus:
    kernels: dict[str, dict[str, int]] = {}
    for use in job.kernels.uses:
        kernels.setdefault(use.operator, {})[use.kernel] = use.nodes
    return JobStatus(
        id=job.id,
        name=job.name,
        kind=job.kind,
        state=state_name(job.state),
        detail=job.detail,
        priority=job.priority,
        workers=job.workers,
        min_workers=job.min_workers,
        running_workers=job.running_workers,
        shards=job.shards,
        checkpoint_step=job.checkpoint_step,
        restarts=job.restarts,
        submitted_at=job.submitted_at.ToDatetime(UTC),
        started_at=job.started_at.ToDatetime(UTC) if job.HasField("started_at") else None,
        ended_at=job.ended_at.ToDatetime(UTC) if job.HasField("ended_at") else None,
        progress=_progress(job.progress) if job.HasField("progress") else None,
        last_epoch=epoch_result(job.last_epoch) if job.HasField("last_epoch") else None,
        failure=failure(job.failure) if job.HasField("failure") else None,
        files={file.name: file.size for file in job.files},
        kernels=kernels,
        waiting=job.waiting,
        owner=job.owner or None,
        settings=settings_of(job),
        env=list(job.environment),
        requirements=job.requirements.splitlines(),
        running_seconds=job.running_seconds,
        sweep=job.sweep_id or None,
        values=values_of(job),
    )


def user(message: pb.User) -> User:
    return User(
        name=message.name,
        read_only=message.read_only,
        max_workers=message.max_workers or None,
        added_at=message.added_at.ToDatetime(UTC),
    )
