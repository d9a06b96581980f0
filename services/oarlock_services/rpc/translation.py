"""Between the protocol's messages and the workers' plain values."""

from collections.abc import Mapping
from typing import Any

from oarlock_jobs.spec.environment import JobEnvironment
from oarlock_jobs.spec.job_spec import Component, DataSpec, JobSpec
from oarlock_jobs.spec.recipe import Settings
from oarlock_jobs.spec.script_spec import ScriptSpec
from oarlock_jobs.training import reports
from oarlock_proto.settings import options_of
from oarlock_proto.v1 import training_pb2 as pb


def with_defaults(request: pb.JobRequest) -> pb.JobRequest:
    """A job's shards are fixed at submission, since results depend on them and its workers may change."""
    request.shards = request.shards or request.workers // (request.script.replicas or 1) or 1
    return request


def environment(request: pb.JobRequest) -> JobEnvironment:
    return JobEnvironment(dict(request.environment), request.requirements)


def job_spec(request: pb.JobRequest, workers: int, job: pb.Job | None = None) -> JobSpec | ScriptSpec:
    """For a `job`'s next attempt, on so many `workers`. Raises ValueError for a request that is wrong in itself."""
    if request.min_workers > request.workers:
        raise ValueError(f"min_workers={request.min_workers} is more than workers={request.workers}.")
    if request.HasField("script"):
        if request.min_workers not in (0, request.workers):
            raise ValueError("min_workers is for model jobs: a script cannot change its workers.")
        script, job = request.script, job or pb.Job()
        return ScriptSpec(
            script=script.script,
            is_module=script.is_module,
            arguments=list(script.arguments),
            workers=workers,
            shards=request.shards,
            replicas=script.replicas or 1,
            stop_at_nan=request.stop_at_nan,
            is_restartable=script.restartable,
            attempt=job.attempts + 1,
            metrics=dict(sorted(script.metrics.items())),
            job_id=job.id,
            steps_before=job.progress.step,
        )
    if not request.HasField("model"):
        raise ValueError("The request describes no job: set its `model` or its `script`.")
    model, optimizer = request.model, request.model.optimizer
    uploaded = {file.name for file in request.files}
    return JobSpec(
        settings=Settings(
            batch_size=model.batch_size,
            epochs=model.epochs,
            seed=model.seed,
            workers=workers,
            shards=request.shards,
            shuffle=model.shuffle,
            dtype=model.dtype or "float32",
            kvstore=model.kvstore or "device",
            deterministic=model.deterministic,
            checkpoint_every=model.checkpoint_every or None,
            profile_steps=model.profile_steps,
            stop_at_nan=request.stop_at_nan,
        ),
        train=_data("train", model.train, uploaded),
        validation=_data("validation", model.validation, uploaded) if model.HasField("validation") else None,
        optimizer=_component(optimizer.rule, "sgd"),
        lr_scheduler=_component(optimizer.lr_scheduler) if optimizer.HasField("lr_scheduler") else None,
        lr_mult=dict(optimizer.lr_mult),
        wd_mult=dict(optimizer.wd_mult),
        initializer=_component(model.initializer)
        if model.HasField("initializer")
        else Component("uniform", {"scale": 0.01}),
        metrics=[_component(metric) for metric in model.metrics],
    )


def _data(role: str, dataset: pb.Dataset, uploaded: set[str]) -> DataSpec:
    if bool(dataset.array_files) == bool(dataset.object_key):
        raise ValueError(f"The {role} data must have either array_files or an object_key.")
    if missing := sorted(set(dataset.array_files.values()) - uploaded):
        raise ValueError(f"The {role} data names the file {missing[0]!r}, which is not among the job's files.")
    return DataSpec(dict(dataset.array_files), dataset.object_key, list(dataset.label_names))


def _component(component: pb.Component, default_name: str = "") -> Component:
    if component.object_key and component.options:
        raise ValueError(f"Options cannot be given to the pickled object {component.object_key!r}.")
    return Component(component.name or default_name, options_of(component), component.object_key)


def _metrics(values: Mapping[str, float]) -> list[pb.Metric]:
    return [pb.Metric(name=name, value=value) for name, value in values.items()]


def state_event(state: pb.JobState, detail: str = "", workers: int = 0) -> pb.Event:
    return pb.Event(state=pb.StateChange(state=state, detail=detail, workers=workers))


def report_event(report: reports.ProgressReport | reports.EpochReport | reports.Kernels | reports.Waiting) -> pb.Event:
    if isinstance(report, reports.Waiting):
        return pb.Event(waiting=pb.Waiting(reason=report.reason))
    if isinstance(report, reports.Kernels):
        uses = [
            pb.KernelUse(operator=operator, kernel=kernel, nodes=count)
            for (operator, kernel), count in report.nodes.items()
        ]
        return pb.Event(kernels=pb.KernelUses(uses=uses))
    fields: dict[str, Any] = {
        name: _metrics(value) if isinstance(value, dict) else value for name, value in vars(report).items()
    }
    if isinstance(report, reports.ProgressReport):
        return pb.Event(progress=pb.Progress(**fields))
    return pb.Event(epoch=pb.EpochResult(**fields))


def failure_message(failure: reports.Failed) -> pb.Failure:
    return pb.Failure(message=failure.message, worker=failure.worker, traceback=failure.traceback)
