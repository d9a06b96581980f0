"""A trial's job: the sweep's, with the trial's values put in."""

import re

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.sweeps.space import NAME, Values

_PLACEHOLDER = re.compile(rf"\{{\{{(?P<escaped>{NAME.pattern})\}}\}}|\{{(?P<name>{NAME.pattern})\}}")
_SETTINGS = {"batch_size": "integer", "epochs": "integer", "seed": "integer", "shuffle": "flag", "dtype": "text"}
_KINDS = {"integer": "whole numbers", "flag": "True and False", "text": "strings"}


def check_names(job: pb.JobRequest, plan: pb.SweepPlan) -> None:
    names = [varied.name for varied in plan.varied]
    for variable, value in job.environment.items():
        if any(f"{{{name}}}" in value for name in names):
            raise ValueError(f"{variable} cannot be varied, since variables' values are secret. Pass an argument.")
    if not job.HasField("script"):
        return
    used = [match["name"] for word in job.script.arguments for match in _PLACEHOLDER.finditer(word) if match["name"]]
    for name in used:
        if name not in names:
            raise ValueError(
                f"The script's arguments have {{{name}}}, but the sweep varies only {', '.join(names)}. "
                f"To pass it to the script as it is, write {{{{{name}}}}}."
            )
    for name in names:
        if name not in used:
            raise ValueError(f"{name} is varied, but used nowhere. Put {{{name}}} among the script's arguments.")


def with_values(template: pb.JobRequest, values: Values) -> pb.JobRequest:
    job = pb.JobRequest()
    job.CopyFrom(template)
    if not job.HasField("script"):
        for name, value in values.items():
            _set(job.model, name, value.plain)
        return job

    def replacement(match: re.Match[str]) -> str:
        return values[match["name"]].text if match["name"] else f"{{{match['escaped']}}}"

    words = ((word, _PLACEHOLDER.sub(replacement, word)) for word in template.script.arguments)
    # An empty value leaves its argument out, so that a switch can be varied.
    job.script.arguments[:] = [filled for word, filled in words if filled or not word]
    return job


def _set(model: pb.ModelJob, name: str, value: pb.Option) -> None:
    if kind := _SETTINGS.get(name):
        if value.WhichOneof("value") != kind:
            raise ValueError(f"{name} takes only {_KINDS[kind]}.")
        try:
            setattr(model, name, getattr(value, kind))
        except ValueError:
            raise ValueError(f"{name} cannot be {value.integer}.") from None
    elif name == "optimizer":
        if not value.text:
            raise ValueError("optimizer takes only the names of built-in optimizers.")
        model.optimizer.rule.name = value.text
    else:
        component, option = _option_called(model, name)
        component.options[option].CopyFrom(value)


def _option_called(model: pb.ModelJob, name: str) -> tuple[pb.Component, str]:
    optimizer = model.optimizer
    part, _, option = name.rpartition(".")
    if name == "learning_rate" and optimizer.HasField("lr_scheduler"):
        # Some optimizers let their schedule's rate win.
        part, option = "lr_scheduler", "base_lr"
    parts = {"": optimizer.rule, "lr_scheduler": optimizer.lr_scheduler, "initializer": model.initializer}
    if part not in parts:
        raise ValueError(f"{name} cannot be varied. Only 'lr_scheduler.' and 'initializer.' go before an option.")
    if parts[part].object_key or (part and not parts[part].name):
        raise ValueError(f"{name} cannot be varied, since the job has no built-in {part or 'optimizer'}.")
    return parts[part], option
