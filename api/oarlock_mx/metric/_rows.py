"""Metrics that need only one number from each row of class scores, which a GPU finds where the scores are."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from oarlock_engine.ir.arrays import FLOAT64, Array, Spec, is_float, widened
from oarlock_engine.ir.devices import Device
from oarlock_mx.metric._fetching import Arriving, Fetch, arriving, device_of
from oarlock_mx.metric._shapes import check_scores, rows_of_scores
from oarlock_mx.metric._tallied import TalliedMetric

LEAST_READ_IN_PLACE = 2**20
"""Scores. Fewer are copied to the host in the time of the launches that would read them."""
Reading = Callable[[Any, Array, Array], Array]
"""From `xp`, a matrix of scores and a float64 label for each row, to a number for each row."""


def label_scores(xp: Any, scores: Array, labels: Array) -> Array:
    """That of class 0 where the label is no class."""
    return scores[xp.arange(len(scores)), _as_classes(xp, scores, labels)]


def label_ranks(xp: Any, scores: Array, labels: Array) -> Array:
    """How many classes come before the label's. NaN if it is no class, or if the row has a NaN."""
    own, wanted = label_scores(xp, scores, labels)[:, None], _as_classes(xp, scores, labels)[:, None]
    ahead = xp.where(xp.arange(scores.shape[1]) < wanted, scores >= own, scores > own).sum(axis=1)
    return xp.where(_are_classes(scores, labels) & ~xp.isnan(scores).any(axis=1), ahead, np.nan)


def _are_classes(scores: Array, labels: Array) -> Array:
    return (labels >= 0) & (labels < scores.shape[1])


def _as_classes(xp: Any, scores: Array, labels: Array) -> Array:
    return xp.where(_are_classes(scores, labels), labels, 0).astype(np.int64)


def _read(device: Device, reading: Reading, label: Array, pred: Array, axis: int) -> Array:
    scores = device.xp.moveaxis(pred.astype(widened(pred.dtype), copy=False), axis, -1).reshape(label.size, -1)
    return reading(device.xp, scores, label.astype(FLOAT64).reshape(-1)).astype(FLOAT64)


class RowMetric(TalliedMetric):
    """The numbers are picked or counted, and all arithmetic is the host's, so every device gives the same value."""

    _reading: ClassVar[Any]

    @property
    def _class_axis(self) -> int:
        return 1

    def _has_scores(self, label: Array, pred: Array) -> bool:
        """By their shapes. If not, the subclass has a `_tally_pair` of its own."""
        return True

    def _tally_rows(self, label: np.ndarray, numbers: np.ndarray, class_count: int) -> tuple[Any, ...]:
        raise NotImplementedError

    def _tally_pair(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, ...]:
        scores = rows_of_scores(self.name, label, pred, self._class_axis)
        numbers = self._reading(np, scores, label.astype(FLOAT64).reshape(-1))
        return self._tally_rows(label, numbers.astype(FLOAT64), scores.shape[1])

    def _start_pair(self, label: Array, pred: Array, fetch: Fetch) -> Arriving:
        device, axis = device_of(pred), self._class_axis
        is_worth_it = device.kind == "gpu" and pred.size >= LEAST_READ_IN_PLACE and is_float(pred.dtype)
        if not (is_worth_it and self._has_scores(label, pred)):
            return super()._start_pair(label, pred, fetch)
        check_scores(self.name, label, pred, axis)
        found = device.run(_read, self._reading, device.take(label), pred, axis, gives=Spec((label.size,), FLOAT64))
        labels, numbers, class_count = fetch(label), arriving(found), pred.shape[axis]

        def tally() -> np.ndarray:
            with np.errstate(all="ignore"):
                return np.array(self._tally_rows(labels(), numbers(), class_count), FLOAT64)

        return tally
