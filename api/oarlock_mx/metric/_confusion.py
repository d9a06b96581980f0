"""A correlation between chosen and true classes, for any number of classes."""

import collections
import dataclasses
import math
from typing import Any

import numpy as np

from oarlock_mx.metric._base import EvalMetric, Names, host_copies, paired, register
from oarlock_mx.metric._shapes import classes

_NO_CLASS = -(2**63)


@dataclasses.dataclass
class _Margins:
    """As much of a confusion matrix as the score needs."""

    hits: int = 0
    actual: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    chosen: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)

    def add(self, actual: np.ndarray, chosen: np.ndarray) -> None:
        self.hits += int(np.count_nonzero(actual == chosen))
        for counter, side in ((self.actual, actual), (self.chosen, chosen)):
            seen, counts = np.unique(side, return_counts=True)
            counter.update(dict(zip(seen.tolist(), counts.tolist())))

    def score(self) -> float:
        rows = self.actual.total()
        by_chance = sum(count * self.chosen[kind] for kind, count in self.actual.items())
        spread = math.prod(rows**2 - sum(count**2 for count in side.values()) for side in (self.actual, self.chosen))
        return (rows * self.hits - by_chance) / math.sqrt(spread) if spread else math.nan


@register
class PCC(EvalMetric):
    """Matthews' coefficient for many classes (Gorodkin, 2004). It reads outputs as `Accuracy` does."""

    def __init__(
        self, name: str = "pcc", output_names: Names = None, label_names: Names = None, has_global_stats: bool = True
    ) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=has_global_stats)

    def reset(self) -> None:
        super().reset()
        self._local, self._global = _Margins(), _Margins()

    def reset_local(self) -> None:
        super().reset_local()
        self._local = _Margins()

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in paired(self, host_copies(labels), host_copies(preds)):
            if not (label.size or pred.size):
                continue
            actual, chosen, has_choice = classes(self.name, label, pred, 1)
            if np.isnan(actual).any():
                raise ValueError(f"Metric {self.name!r} got the label NaN, which is no class.")
            chosen = np.where(has_choice, chosen, np.int64(_NO_CLASS))
            for margins in (self._local, self._global):
                margins.add(actual.astype(np.int64), chosen.astype(np.int64))
        self.num_inst, self.global_num_inst = self._local.actual.total(), self._global.actual.total()
        self.sum_metric = self._local.score() * self.num_inst
        self.global_sum_metric = self._global.score() * self.global_num_inst
