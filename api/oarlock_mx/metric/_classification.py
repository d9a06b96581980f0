"""Metrics that count right and wrong choices of a class."""

import math
from typing import Any

import numpy as np

from oarlock_mx.metric._base import Names, register
from oarlock_mx.metric._shapes import are_measurements, classes, rows_of_scores
from oarlock_mx.metric._tallied import AveragedMetric, TalliedMetric


class Accuracy(TalliedMetric):
    """The share of labels whose class scores highest along `axis`. Scores with a NaN are wrong.

    An output with one value for each label holds classes or, beside labels of 0 and 1, the probability of 1. One-hot or
    soft labels may stand beside probabilities. Any other label with a fraction has no class, and makes the value NaN.
    """

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        self.axis = axis
        super().__init__(name, output_names, label_names, axis=axis)

    def _tally_pair(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, ...]:
        # This is `fit`'s default metric, so a regression meets it unasked, and must still train.
        if are_measurements(label, pred, self.axis):
            return math.nan, label.size
        actual, chosen, has_choice = classes(self.name, label, pred, self.axis)
        return np.count_nonzero((chosen == actual) & has_choice), actual.size


class TopKAccuracy(TalliedMetric):
    """The share of labels among the `top_k` highest scores. As in `Accuracy`, a tie goes to the earlier class."""

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        if not isinstance(top_k, int | np.integer) or top_k < 1:
            raise ValueError(f"top_k must be a whole number from 1 up, not {top_k!r}.")
        self.top_k = int(top_k)
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=self.top_k)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"name": self.name.removesuffix(f"_{self.top_k}")}

    def _tally_pair(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, ...]:
        scores = rows_of_scores(self.name, label, pred, 1).astype(np.float64)
        given = label.astype(np.float64).reshape(-1, 1)
        is_class = (given >= 0) & (given < scores.shape[1])
        wanted = np.where(is_class, given, 0).astype(np.intp)
        own = np.take_along_axis(scores, wanted, axis=1)
        ahead = np.where(np.arange(scores.shape[1]) < wanted, scores >= own, scores > own).sum(axis=1, keepdims=True)
        return np.count_nonzero(
            (ahead < self.top_k) & is_class & ~np.isnan(scores).any(axis=1, keepdims=True)
        ), label.size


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
