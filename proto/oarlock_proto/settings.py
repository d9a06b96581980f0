"""What a job is, as plain values. The client and the dashboard show the same."""

from typing import Any

from oarlock_proto.v1 import training_pb2 as pb


def settings_of(job: pb.Job) -> dict[str, Any]:
    """By the names of the arguments of `Client.submit` and `Client.submit_script`. A part in Python is "custom"."""
    if job.HasField("script"):
        return {
            "script": job.script.script,
            "is_module": job.script.is_module,
            "arguments": list(job.script.arguments),
            "replicas": job.script.replicas or 1,
            "restartable": job.script.restartable,
            **({"metrics": dict(sorted(job.script.metrics.items()))} if job.script.metrics else {}),
        }
    if not job.HasField("model"):
        return {}
    model, optimizer = job.model, job.model.optimizer
    return {
        "optimizer": _name(optimizer.rule) or "sgd",
        "optimizer_params": options_of(optimizer.rule),
        "lr_scheduler": _name(optimizer.lr_scheduler),
        "lr_scheduler_params": options_of(optimizer.lr_scheduler),
        "initializer": _name(model.initializer),
        "initializer_params": options_of(model.initializer),
        "metrics": [_name(metric) for metric in model.metrics],
        **{name: getattr(model, name) for name in ("batch_size", "epochs", "seed", "shuffle", "deterministic")},
        "dtype": model.dtype or "float32",
        "kvstore": model.kvstore or "device",
    }


def options_of(component: pb.Component) -> dict[str, Any]:
    return {name: _value(option) for name, option in sorted(component.options.items())}


def values_of(trial: pb.Job | pb.Trial) -> dict[str, Any]:
    """What a sweep chose for it."""
    return {name: _value(value.plain) for name, value in sorted(trial.values.items())}


def _name(component: pb.Component) -> str | None:
    return "custom" if component.object_key else component.name or None


def _value(option: pb.Option) -> Any:
    kind = option.WhichOneof("value")
    if kind == "items":
        return [_value(item) for item in option.items.items]
    return getattr(option, kind) if kind else None
