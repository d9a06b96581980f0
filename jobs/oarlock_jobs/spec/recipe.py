"""A model job's parts, and the checks that can be made on them before any worker is taken."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.graph import Node
from oarlock_engine.support.errors import EngineError, did_you_mean
from oarlock_jobs.spec import parameters
from oarlock_jobs.spec.data import ArraySource, JobData, Purpose
from oarlock_jobs.spec.model import ModelSpecs
from oarlock_jobs.spec.scoring import Scoreboard
from oarlock_jobs.spec.tables import table_lookups
from oarlock_mx.context import cpu
from oarlock_mx.metric import EvalMetric
from oarlock_mx.ndarray.creation import zeros
from oarlock_mx.optimizer import Optimizer
from oarlock_mx.optimizer._base import BuiltInOptimizer
from oarlock_mx.symbol.symbol import Symbol

MOST_SHARDS = 4096
_LARGEST_COUNT = 2**31 - 1


def require_count(name: str, value: Any, least: int = 1, most: int = _LARGEST_COUNT) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The parts of a job that are plain numbers and switches."""

    batch_size: int
    epochs: int
    seed: int
    workers: int
    shards: int
    shuffle: bool
    dtype: str = "float32"
    kvstore: str = "device"
    deterministic: bool = False
    checkpoint_every: int | None = None
    profile_steps: int = 0
    stop_at_nan: bool = False

    def __post_init__(self) -> None:
        require_count("batch_size", self.batch_size)
        require_count("epochs", self.epochs)
        require_count("seed", self.seed, 0, 2**63 - 1)
        require_count("workers", self.workers, most=MOST_SHARDS)
        require_count("shards", self.shards, most=MOST_SHARDS)
        require_count("profile_steps", self.profile_steps, 0)
        if self.checkpoint_every is not None:
            require_count("checkpoint_every", self.checkpoint_every)
        for name, choices in (("dtype", ("float32", "bfloat16", "float16")), ("kvstore", ("device", "local", "nccl"))):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {getattr(self, name)!r}.")
        if self.shards < self.workers:
            raise ValueError(f"shards={self.shards} would leave some of the {self.workers} workers with nothing to do.")


@dataclasses.dataclass(kw_only=True)
class Recipe:
    symbol: Symbol
    train: JobData
    validation: JobData | None
    settings: Settings
    optimizer: Optimizer
    initializer: Any
    metrics: Sequence[EvalMetric]
    params: Mapping[str, np.ndarray]

    @functools.cached_property
    def model(self) -> ModelSpecs:
        return ModelSpecs(self.symbol._graph, self._sample_shapes("train", self.train)[0], self.train.label_names)

    @functools.cached_property
    def trained(self) -> list[str]:
        """The parameters that get gradients. Asking for them also tells the optimizer their names."""
        names, optimizer = self.model.trainable(), self.optimizer
        for kind, chosen in (("lr_mult", optimizer._chosen_lr_mult), ("wd_mult", optimizer._chosen_wd_mult)):
            for name, factor in chosen.items():
                if name not in self.model.parameters:
                    advice = did_you_mean(str(name), self.model.parameters)
                    raise ValueError(f"{kind} names {name!r}, but the model has no such parameter. {advice}")
                if not isinstance(factor, numbers.Real):
                    raise TypeError(f"{kind}[{name!r}] must be a number, not {factor!r}.")
        optimizer._name_parameters(dict(enumerate(names)), self.symbol)
        return [name for name in names if optimizer.lr_mult.get(name) != 0]

    @functools.cached_property
    def tables(self) -> dict[str, list[Node]]:
        return table_lookups(self.model, self.trained, self.settings.dtype)

    def check(self) -> None:
        model = self.model
        if self.tables and isinstance(self.optimizer, BuiltInOptimizer):
            # It raises if it lacks the lazy update that MXNet would make.
            self.optimizer._is_lazy(zeros(1, cpu()))
        model.check_losses(self.trained)
        for role, dataset in (("train", self.train), ("validation", self.validation)):
            if dataset is not None:
                self._check_data(role, dataset)
        if self.validation is not None and not self.metrics:
            raise ValueError("There is validation data, but no metric to score it. Pass metrics, such as ['accuracy'].")
        rows = self.train.shard_sizes(self.settings.batch_size, self.settings.shards)[0]
        scores = Scoreboard(model, self.metrics)
        # The server checks too, and a small file can declare any size.
        if sum(spec.size for spec in model.output_specs()) <= parameters.LARGEST_TRIAL:
            scores.rehearse(self.train.read(np.arange(rows), self.settings.seed, Purpose.LOADING))
        parameters.check_given(model, self.params, allow_missing=True, allow_extra=False)
        if parameters.is_built_in(model, self.initializer):
            parameters.try_initializer(model, self.initializer, self.params)

    def _check_data(self, role: str, dataset: JobData) -> None:
        for position, shapes in enumerate(self._sample_shapes(role, dataset)):
            try:
                self.model.check_shapes(shapes)
            except (EngineError, ValueError) as error:
                hint = " Batches are not padded, so the graph must not fix their size." if position else ""
                raise ValueError(
                    f"The model does not fit a shard of {role} with shapes {shapes}. {error}{hint}"
                ) from None
        if isinstance(dataset.source, ArraySource):
            try:
                self.model.check_values(dataset.source.arrays)
            except ValueError as error:
                raise ValueError(f"In {role}, {error}") from None

    def _sample_shapes(self, role: str, dataset: JobData) -> list[dict[str, tuple[int, ...]]]:
        """The inputs' shapes for each size of shard."""
        if len(dataset.source) == 0:
            raise ValueError(f"{role} has no rows.")
        sizes = dataset.shard_sizes(self.settings.batch_size, self.settings.shards)
        if isinstance(dataset.source, ArraySource):
            return [{name: (size, *array.shape[1:]) for name, array in dataset.source.arrays.items()} for size in sizes]
        samples = (dataset.read(np.arange(size), self.settings.seed, Purpose.LOADING) for size in sizes)
        return [{name: array.shape for name, array in sample.items()} for sample in samples]
