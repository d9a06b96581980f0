"""Refusing a sweep whose trials would be wrong, before any is made."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from oarlock_jobs.spec.admission import OverLimitError, check_job, metric_names
from oarlock_jobs.spec.job_spec import JobSpec
from oarlock_jobs.spec.limits import Limits
from oarlock_jobs.spec.script_spec import ScriptSpec
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.rpc import translation
from oarlock_services.store.sweeps import public_plan
from oarlock_services.sweeps import scores, space, trial_request

_CHECKED_IN_FULL = 3
"""At each end of the lists. A full check reads the job's data."""


def checked_plan(request: pb.SweepRequest, workers: int) -> pb.SweepPlan:
    """As it is to be shown, for an owner who can have so many `workers`."""
    job = request.job
    plan = space.completed(public_plan(request), workers // max(job.workers, 1))
    if not job.WhichOneof("kind"):
        raise ValueError("The sweep describes no job: set its job's `model` or `script`.")
    with _explained(request):
        trial_request.check_names(job, plan)
    for values in space.samples(request.plan):
        with _explained(request, values):
            _spec(job, values)
    return plan


def check_trials(request: pb.SweepRequest, folder: Path, limits: Limits) -> None:
    samples = list(space.samples(request.plan))
    if isinstance(first := _spec(request.job, samples[0]), ScriptSpec):
        check_job(first, folder, limits)
        return
    del samples[_CHECKED_IN_FULL:-_CHECKED_IN_FULL]
    for values in samples:
        with _explained(request, values):
            check_job(_spec(request.job, values), folder, limits)
    _check_figure(first, request.plan.metric)


def _spec(job: pb.JobRequest, values: space.Values) -> JobSpec | ScriptSpec:
    return translation.job_spec(trial_request.with_values(job, values), job.workers)


def _check_figure(spec: JobSpec, metric: str) -> None:
    role, name = scores.role_and_name(metric)
    if role == scores.VALIDATION and spec.validation is None:
        raise ValueError(f"The sweep goes by {metric!r}, but the job has no validation data.")
    names = metric_names(spec)
    # A name that is taken gets a number after it.
    if names is not None and name not in names and names.count(re.sub(r"_\d+$", "", name)) < 2:
        has = f"only {', '.join(names)}" if names else "no metrics"
        raise ValueError(f"The sweep goes by {name!r}, but the job reports {has}. Name one of its metrics.")


@contextlib.contextmanager
def _explained(request: pb.SweepRequest, values: space.Values | None = None) -> Iterator[None]:
    try:
        yield
    except OverLimitError:
        raise
    except ValueError as error:
        is_model = request.job.HasField("model")
        message = f"With {space.in_words(request.plan, values)}: {error}" if values and is_model else str(error)
        raise ValueError(translation.environment(request.job).redacted(message)) from None
