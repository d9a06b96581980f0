"""Metrics that boil a batch down to a few sums, so that workers can send those instead of their outputs."""

import functools
from typing import Any, Self, TypeGuard

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_mx.metric._base import EvalMetric, Names, as_stored, paired
from oarlock_mx.metric._fetching import Arriving, Fetch, arriving


def _total(name: str) -> Any:
    """An attribute that is read and written only once the latest batch has been counted."""

    def read(metric: "TalliedMetric") -> Any:
        metric._settle()
        return vars(metric).get(name, getattr(EvalMetric, name))

    def write(metric: "TalliedMetric", value: Any) -> None:
        metric._settle()
        vars(metric)[name] = value

    return property(read, write)


class TalliedMetric(EvalMetric):
    """The mean of a value for each row, unless a subclass absorbs its tallies in another way.

    A tally is a float64 vector whose last entry counts the rows. Tallies add up: that of a batch is the sum of those
    of its slices. A batch on a GPU is counted at the next update or read, so that the GPU does not stand idle.
    """

    _tally_length = 2
    sum_metric, num_inst = _total("sum_metric"), _total("num_inst")
    global_sum_metric, global_num_inst = _total("global_sum_metric"), _total("global_num_inst")

    def __init__(self, name: str, output_names: Names, label_names: Names, **options: Any) -> None:
        super().__init__(name, output_names, label_names, has_global_stats=True, **options)

    def update(self, labels: Any, preds: Any) -> None:
        labels, preds = as_stored(labels), as_stored(preds)
        if all(isinstance(array, np.ndarray) for array in labels + preds):
            self._absorb(self._tally(labels, preds))
            return
        tally = functools.cache(self._start_tally(labels, preds))
        self._settle()
        self._uncounted = tally
        if not is_built_in(self):
            self._settle()

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return vars(self)

    def _settle(self) -> None:
        if tally := vars(self).pop("_uncounted", None):
            self._absorb(tally())

    def _as_it_stands(self) -> Self:
        """A copy, made without waiting."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _start_tally(self, labels: list[Array], preds: list[Array], fetch: Fetch = arriving) -> Arriving:
        """`_tally`, of arrays on any device. They may change once this has returned."""
        parts = [self._start_pair(label, pred, fetch) for label, pred in paired(self, labels, preds)]
        return lambda: sum((part() for part in parts), np.zeros(self._tally_length))

    def _start_pair(self, label: Array, pred: Array, fetch: Fetch) -> Arriving:
        labels, preds = fetch(label), fetch(pred)
        return lambda: self._tally([labels()], [preds()])

    def _tally(self, labels: list[np.ndarray], preds: list[np.ndarray]) -> np.ndarray:
        """The sums over these rows. It changes neither the metric nor the arrays."""
        tally = np.zeros(self._tally_length)
        # A run that has diverged shows as NaN in the value, without warnings besides.
        with np.errstate(all="ignore"):
            for label, pred in paired(self, labels, preds):
                if label.size or pred.size:
                    tally += self._tally_pair(label, pred)
        return tally

    def _tally_pair(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, ...]:
        """The sums for one output. Both keep their dtypes, so that large integers stay exact."""
        raise NotImplementedError

    def _absorb(self, tally: np.ndarray) -> None:
        self._add_to_totals(float(tally[0]), int(tally[-1]))


class PooledMetric(TalliedMetric):
    """A score that is no mean over rows, and so is worked out afresh from the sum of all tallies.

    `sum_metric` is that score times `num_inst`. With `average` "macro" it is instead the mean score of the calls.
    """

    average = "micro"
    _local_pool: np.ndarray
    _global_pool: np.ndarray

    def _score(self, tally: np.ndarray) -> float:
        raise NotImplementedError

    def _absorb(self, tally: np.ndarray) -> None:
        if tally[-1] == 0:
            return
        self._settle()
        with np.errstate(all="ignore"):
            if self.average == "macro":
                self._add_to_totals(self._score(tally), 1)
                return
            # A count of zero empties a pool, so that a subclass's own reset does too.
            self._local_pool = tally + (self._local_pool if self.num_inst else 0)
            self._global_pool = tally + (self._global_pool if self.global_num_inst else 0)
            self.num_inst, self.global_num_inst = int(self._local_pool[-1]), int(self._global_pool[-1])
            self.sum_metric = self._score(self._local_pool) * self.num_inst
            self.global_sum_metric = self._score(self._global_pool) * self.global_num_inst


class AveragedMetric(PooledMetric):
    """A pooled metric whose user chooses the `average`."""

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        if average not in ("micro", "macro"):
            raise ValueError(f"There is no average {average!r}; use 'micro' (of all rows) or 'macro' (of the calls).")
        self.average = average
        super().__init__(name, output_names, label_names, average=average)


def is_built_in(metric: object) -> TypeGuard[TalliedMetric]:
    return isinstance(metric, TalliedMetric) and type(metric).__module__.startswith("oarlock_mx.metric")
