"""A job's record, as it follows from its request and its events."""

import re
from collections.abc import Iterable

from oarlock_jobs.spec.environment import JobEnvironment
from oarlock_proto.v1 import training_pb2 as pb

ENDED = (pb.JOB_STATE_SUCCEEDED, pb.JOB_STATE_FAILED, pb.JOB_STATE_CANCELLED)
HOLDING_WORKERS = (pb.JOB_STATE_STARTING, pb.JOB_STATE_RUNNING)
_MOST_FIGURES = 256
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s]*@")


def take_request(job: pb.Job, request: pb.JobRequest) -> None:
    """Everyone may read the record, so no secret of the request goes into it."""
    redacted = JobEnvironment(request.environment).redacted
    job.priority, job.shards = request.priority, request.shards
    job.workers, job.min_workers = request.workers, request.min_workers or request.workers
    job.environment[:] = sorted(request.environment)
    job.requirements = redacted(_PASSWORD_IN_URL.sub("***@", request.requirements))
    if request.HasField("script"):
        job.script.CopyFrom(request.script)
        job.script.arguments[:] = map(redacted, request.script.arguments)
        job.script.metrics.update({name: redacted(pattern) for name, pattern in request.script.metrics.items()})
    else:
        job.model.CopyFrom(request.model)


def take_event(job: pb.Job, event: pb.Event) -> bool:
    """Whether the event is news, and so is to be kept."""
    kind = event.WhichOneof("kind")
    if kind in ("progress", "epoch", "state"):
        job.waiting = ""
    match kind:
        case "waiting":
            # Each worker tells of it.
            if job.waiting == event.waiting.reason:
                return False
            job.waiting = event.waiting.reason
        case "progress":
            job.progress.CopyFrom(_latest(job.progress, event.progress) if job.kind == "script" else event.progress)
        case "epoch":
            # A job that goes on from a checkpoint trains some epochs again, to the same result.
            if job.kind == "model" and event.epoch.epoch <= job.last_epoch.epoch:
                return False
            validation = _merged(job.last_epoch.validation if job.kind == "script" else (), event.epoch.validation)
            job.last_epoch.CopyFrom(event.epoch)
            job.last_epoch.ClearField("validation")
            job.last_epoch.validation.extend(validation)
        case "kernels":
            job.kernels.CopyFrom(event.kernels)
        case "checkpoint":
            job.checkpoint_step = event.checkpoint.step
    job.running_seconds = running_seconds(job, event.time.ToNanoseconds())
    job.updated_at.CopyFrom(event.time)
    if kind == "state":
        _change_state(job, event)
    if job.state not in HOLDING_WORKERS:
        job.ClearField("updated_at")
    return True


def _latest(earlier: pb.Progress, new: pb.Progress) -> pb.Progress:
    """A script gives some figures only now and then."""
    return pb.Progress(
        **{name: getattr(new, name) for name in ("epoch", "epochs", "step", "steps")},
        rows_per_second=new.rows_per_second or earlier.rows_per_second,
        learning_rate=new.learning_rate or earlier.learning_rate,
        metrics=_merged(earlier.metrics, new.metrics),
        step_seconds=new.step_seconds or earlier.step_seconds,
    )


def _merged(earlier: Iterable[pb.Metric], new: Iterable[pb.Metric]) -> list[pb.Metric]:
    if not (values := {metric.name: metric.value for metric in earlier}):
        return list(new)
    values |= {metric.name: metric.value for metric in new}
    return [pb.Metric(name=name, value=value) for name, value in list(values.items())[-_MOST_FIGURES:]]


def running_seconds(job: pb.Job, now_ns: int) -> float:
    if not job.HasField("updated_at"):
        return job.running_seconds
    return job.running_seconds + max(now_ns - job.updated_at.ToNanoseconds(), 0) / 1e9


def _change_state(job: pb.Job, event: pb.Event) -> None:
    job.attempts += event.state.state == pb.JOB_STATE_RUNNING != job.state
    job.state, job.detail, job.running_workers = event.state.state, event.state.detail, event.state.workers
    if job.state == pb.JOB_STATE_STARTING and job.HasField("started_at"):
        job.restarts += 1
    elif job.state == pb.JOB_STATE_STARTING:
        job.started_at.CopyFrom(event.time)
    elif job.state in ENDED and not job.HasField("ended_at"):
        job.ended_at.CopyFrom(event.time)
