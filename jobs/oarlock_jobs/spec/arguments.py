"""From the many forms that `Client.submit` takes to one recipe, and from that to parts that can travel."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.uses import label_like
from oarlock_jobs.spec import parameters
from oarlock_jobs.spec.blocks import TracedBlock
from oarlock_jobs.spec.data import ArraySource, JobData
from oarlock_jobs.spec.recipe import Recipe, Settings
from oarlock_mx import initializer as initializers
from oarlock_mx import metric
from oarlock_mx import optimizer as optimizers
from oarlock_mx._custom import Custom
from oarlock_mx._registry import option_names
from oarlock_mx.gluon.block import HybridBlock
from oarlock_mx.metric._composite import flattened
from oarlock_mx.symbol.symbol import Symbol

_SENT_APART = ("param_idx2name", "sym", "param_dict", "lr_scheduler")


def recipe(
    symbol: Any,
    train: Any,
    validation: Any,
    settings: Settings,
    optimizer: Any,
    optimizer_params: Mapping[str, Any] | None,
    initializer: Any,
    metrics: Any,
) -> Recipe:
    if isinstance(symbol, HybridBlock):
        traced = TracedBlock(symbol, train)
        data = traced.by_name(train), traced.by_name(validation)
        job = recipe(traced.symbol, *data, settings, optimizer, optimizer_params, initializer, metrics)
        job.params = parameters.by_plain_name(traced.weights(job.model))
        return job
    if not isinstance(symbol, Symbol):
        kind = f"{type(symbol).__module__}.{type(symbol).__name__}".removeprefix("builtins.")
        raise TypeError(
            f"The model must be an oarlock_mx Symbol or HybridBlock, not {kind}. "
            "To train a saved one, pass model.symbol and params=model.params, from oarlock.Model.load."
        )
    if initializer is None:
        initializer = initializers.Uniform(0.01)
    elif isinstance(initializer, type):
        raise TypeError(f"{initializer.__name__} is a class; pass an instance, as in {initializer.__name__}().")
    return Recipe(
        symbol=symbol,
        train=dataset("train", train, symbol._graph),
        validation=None if validation is None else dataset("validation", validation, symbol._graph),
        settings=settings,
        optimizer=_optimizer(optimizer, dict(optimizer_params or {})),
        initializer=initializer if callable(initializer) else initializers.create(initializer),
        metrics=list(flattened(metric.create(() if metrics is None else metrics))),
        params={},
    )


def dtype_name(dtype: Any) -> Any:
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def set_params(job: Recipe, params: Any, allow_missing: bool, allow_extra: bool) -> None:
    if params is not None:
        given = {**job.params, **parameters.by_plain_name(params)}
        parameters.check_given(job.model, given, allow_missing, allow_extra)
        job.params = {name: values for name, values in given.items() if name in job.model.parameters}


def dataset(role: str, given: Any, graph: Graph) -> JobData:
    if hasattr(given, "read") and hasattr(given, "__len__"):
        return JobData(given)
    if isinstance(given, Mapping):
        return JobData(ArraySource(given))
    if hasattr(given, "shape"):
        given = (given, {})
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise TypeError(
            f"{role} must be (inputs, labels), a dict of arrays by input name, or a source with __len__ and "
            f"read(indices, rng); not {type(given).__name__}. oarlock.sources reads files. "
            "An MXNet iterator works only in a script: see client.submit_script."
        )
    inputs, labels = given
    candidates = label_like(graph)
    if labels is not None and not isinstance(labels, Mapping):
        if len(candidates) != 1:
            found = f"the labels {', '.join(candidates)}" if candidates else "no input that is called a label"
            advice = "" if candidates else " If it has no loss yet, end it with one, such as SoftmaxOutput."
            raise ValueError(f"The symbol has {found}, so give {role}'s labels as a dict by name.{advice}")
        labels = {candidates[0]: labels}
    if not isinstance(inputs, Mapping):
        others = [name for name in graph.argument_names if name not in candidates and name not in (labels or ())]
        inputs = {"data" if "data" in others or not others else others[0]: inputs}
    return JobData(ArraySource({**inputs, **(labels or {})}), list(labels or ()))


def _optimizer(given: Any, options: dict[str, Any]) -> optimizers.Optimizer:
    factors = {kind: options.pop(kind, {}) for kind in ("lr_mult", "wd_mult")}
    if not all(isinstance(chosen, Mapping) for chosen in factors.values()):
        raise TypeError("lr_mult and wd_mult must be dicts of factors by parameter name.")
    # Copies, since setting them up changes them, and the user may submit the same objects again.
    if "lr_scheduler" in options:
        options["lr_scheduler"] = copy.copy(options["lr_scheduler"])
    built = copy.copy(optimizers.create(given, **options))
    built._rescale_given |= built.rescale_grad != 1
    built.set_lr_mult({**built.lr_mult, **factors["lr_mult"]})
    built.set_wd_mult({**built.wd_mult, **factors["wd_mult"]})
    return built


def describe_optimizer(optimizer: Any) -> tuple[str, dict[str, Any]] | None:
    """A built-in optimizer's name and plain options, without its schedule and factors; None for a user's."""
    if not type(optimizer).__module__.startswith(optimizers.__name__):
        return None
    names = [name for name in option_names(type(optimizer)) if name not in (*_SENT_APART, "learning_rate")]
    options = {name: getattr(optimizer, name) for name in names}
    # A schedule already has the rate that won, and must not be given another.
    options["learning_rate"] = optimizer.lr if optimizer.lr_scheduler is None else None
    options["rescale_grad"] = optimizer.rescale_grad if optimizer._rescale_given else None
    return type(optimizer).__name__.lower(), options


def portable_start(job: Recipe) -> tuple[Mapping[str, np.ndarray], Any]:
    """The starting weights to upload, and a built-in initializer for the rest. A user's initializer runs here."""
    if parameters.is_built_in(job.model, job.initializer):
        return {
            name: values.astype(parameters.stored_dtype(job.model, name)) for name, values in job.params.items()
        }, job.initializer
    return parameters.starting_values(job.model, job.initializer, job.params, job.settings.seed), None


def custom_operators(symbol: Symbol) -> dict[str, type]:
    found: dict[str, type] = {}
    for node in symbol._graph.nested_nodes():
        if (
            isinstance(node.op, Custom)
            and found.setdefault(node.op.op_type, node.op.prop_class) is not node.op.prop_class
        ):
            raise ValueError(
                f"{node} was made before or after {node.op.op_type!r} was redefined. Build the symbol again."
            )
    return found
