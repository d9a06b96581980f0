"""A model job as it travels and is stored: plain values, and a folder of files that they refer to."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.formats.params import load_params
from oarlock_jobs.spec.data import ArraySource, JobData
from oarlock_jobs.spec.parameters import by_plain_name
from oarlock_jobs.spec.recipe import Recipe, Settings
from oarlock_mx import initializer, lr_scheduler, metric, operator, optimizer
from oarlock_mx.symbol.symbol import load_json

SYMBOL_FILE = "symbol.json"
PARAMS_FILE = "start.params"
OBJECTS_FILE = "objects.pickle"
"""One dict: "operators" holds `CustomOpProp` classes by `op_type`, and other keys what components refer to."""
CODE_FILE = "code.zip"


class Component(NamedTuple):
    """A built-in, by `name` and `options`; or, with a `key`, one of the user's pickled objects."""

    name: str = ""
    options: Mapping[str, Any] = {}
    key: str = ""

    def build(self, create: Callable[..., Any], objects: Mapping[str, Any], **extra: Any) -> Any:
        return objects[self.key] if self.key else create(self.name, **self.options, **extra)


class DataSpec(NamedTuple):
    """`.npy` files by input name; or, with a `key`, a pickled source."""

    files: Mapping[str, str]
    key: str
    label_names: Sequence[str]

    def build(self, folder: Path, objects: Mapping[str, Any]) -> JobData:
        if self.key:
            return JobData(objects[self.key], self.label_names)
        return JobData(
            ArraySource({name: _mapped(folder / file) for name, file in self.files.items()}), self.label_names
        )


def _mapped(path: Path) -> np.ndarray:
    """Mapped, not read: the workers on a host then share one copy, and touch only their own rows."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError, OverflowError) as error:
        reason = "it was not uploaded" if isinstance(error, FileNotFoundError) else error
        raise ValueError(f"{path.name} is not a readable .npy file: {reason}.") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class JobSpec:
    settings: Settings
    train: DataSpec
    validation: DataSpec | None
    optimizer: Component
    lr_scheduler: Component | None
    lr_mult: Mapping[str, float]
    wd_mult: Mapping[str, float]
    initializer: Component
    metrics: Sequence[Component]

    @property
    def workers(self) -> int:
        return self.settings.workers

    def object_keys(self) -> set[str]:
        parts = (self.train, self.validation, self.optimizer, self.lr_scheduler, self.initializer, *self.metrics)
        return {part.key for part in parts if part is not None and part.key}

    def build_optimizer(self, objects: Mapping[str, Any]) -> Any:
        schedule = {"lr_scheduler": self.lr_scheduler.build(lr_scheduler._create, objects)} if self.lr_scheduler else {}
        built = self.optimizer.build(optimizer.create, objects, **schedule)
        built.set_lr_mult({**built._chosen_lr_mult, **self.lr_mult})
        built.set_wd_mult({**built._chosen_wd_mult, **self.wd_mult})
        return built

    def build(self, folder: Path, objects: Mapping[str, Any]) -> Recipe:
        for op_type, prop_class in objects.get("operators", {}).items():
            operator.register(op_type)(prop_class)
        params = folder / PARAMS_FILE
        return Recipe(
            symbol=load_json((folder / SYMBOL_FILE).read_text("utf-8")),
            train=self.train.build(folder, objects),
            validation=self.validation.build(folder, objects) if self.validation else None,
            settings=self.settings,
            optimizer=self.build_optimizer(objects),
            initializer=self.initializer.build(initializer.create, objects),
            metrics=[component.build(metric.create, objects) for component in self.metrics],
            params=by_plain_name(load_params(params) or {}) if params.exists() else {},
        )
