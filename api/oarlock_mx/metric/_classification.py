"""Metrics that count right and wrong choices of a class."""

import math
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_mx.metric._base import Names, register
from oarlock_mx.metric._rows import RowMetric, label_ranks
from oarlock_mx.metric._shapes import are_measurements, best_classes, classes, lines_up, whole
from oarlock_mx.metric._tallied import AveragedMetric


class Accuracy(RowMetric):
    """The share of labels whose class scores highest along `axis`. Scores with a NaN are wrong.

    An output with one value for each label holds classes or, beside labels of 0 and 1, the probability of 1. One-hot or
    soft labels may stand beside probabilities. Any other label with a fraction has no class, and makes the value NaN.
    """

    _reading = staticmethod(best_classes)

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        self.axis = axis
        super().__init__(name, output_names, label_names, axis=axis)

    @property
    def _class_axis(self) -> int:
        return self.axis

    def _has_scores(self, label: Array, pred: Array) -> bool:
        return not lines_up(label.shape, pred.shape)

    def _tally_rows(self, label: np.ndarray, numbers: np.ndarray, class_count: int) -> tuple[Any, ...]:
        return np.count_nonzero((numbers == whole(label)) & (numbers >= 0)), label.size

    def _tally_pair(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, ...]:
        if self._has_scores(label, pred):
            return super()._tally_pair(label, pred)
        # This is `fit`'s default metric, so a regression meets it unasked, and must still train.
        if are_measurements(label, pred, self.axis):
            return math.nan, label.size
        actual, chosen, has_choice = classes(self.name, label, pred, self.axis)
        return np.count_nonzero((chosen == actual) & has_choice), actual.size


class TopKAccuracy(RowMetric):
    """The share of labels among the `top_k` highest scores. As in `Accuracy`, a tie goes to the earlier class."""

    _reading = staticmethod(label_ranks)

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if not isinstance(top_k, int | np.integer) or top_k < 1:
            raise ValueError(f"top_k must be a whole number from 1 up, not {top_k!r}.")
        self.top_k = int(top_k)
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=self.top_k)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name.removesuffix(f"_{self.top_k}")}

    def _tally_rows(self, label: np.ndarray, numbers: np.ndarray, class_count: int) -> tuple[Any, ...]:
        return np.count_nonzero(numbers < self.top_k), label.size


class _BinaryMetric(AveragedMetric):
    """Tallies true positives, false positives, false negatives and rows. Class 1 is the positive one."""

    _tally_length = 4

    def _tally_pair(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, ...]:
        labelled, chosen, has_choice = classes(self.name, label, pred, 1)
        seen = np.unique(labelled).tolist()
        if not (set(seen) <= {0, 1} or set(seen) <= {-1, 1}):
            raise ValueError(f"Metric {self.name!r} is for two classes, labelled 0 and 1, but got labels {seen[:10]}.")
        actual = labelled == 1
        predicted = np.where(has_choice, chosen == 1, ~actual)
        return (predicted & actual).sum(), (predicted & ~actual).sum(), (~predicted & actual).sum(), actual.size


@register
class F1(_BinaryMetric):
    """The harmonic mean of precision and recall: of all rows, or with `average="macro"` the mean over the calls."""

    def __init__(
        self, name: str = "f1", output_names: Names = None, label_names: Names = None, average: str = "micro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, tally: np.ndarray) -> float:
        hits, false_alarms, misses, _ = tally.tolist()
        return hits / (hits + (false_alarms + misses) / 2) if hits else 0.0


@register
class MCC(_BinaryMetric):
    """Matthews' correlation coefficient: of all rows, or with `average="macro"` the mean over the calls."""

    def __init__(
        self, name: str = "mcc", output_names: Names = None, label_names: Names = None, average: str = "micro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _score(self, tally: np.ndarray) -> float:
        hits, false_alarms, misses, rows = tally.tolist()
        predicted, actual = hits + false_alarms, hits + misses
        spread = math.sqrt(predicted * (rows - predicted) * actual * (rows - actual))
        return (rows * hits - predicted * actual) / spread if spread else 0.0


register(Accuracy, "acc")
register(TopKAccuracy, "top_k_accuracy")
register(TopKAccuracy, "top_k_acc")
