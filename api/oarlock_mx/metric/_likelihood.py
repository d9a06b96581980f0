"""Metrics of the probability that an output gives to the right class."""

from typing import Any

import numpy as np

from oarlock_mx.metric._base import Names, register
from oarlock_mx.metric._rows import RowMetric, label_scores

_UNLABELLED = -1  # What SoftmaxOutput ignores, unless it is told another label.
_LOWEST_PROBABILITY = 1e-10


class _LikelihoodMetric(RowMetric):
    _reading = staticmethod(label_scores)

    def _likelihoods(self, label: np.ndarray, numbers: np.ndarray, class_count: int, ignored: int | None) -> np.ndarray:
        """The probability of each label that is not `ignored`."""
        label = label.astype(np.float64)
        rows = np.flatnonzero(label != ignored)
        classes = label.reshape(-1)[rows]
        strays = classes[~((classes >= 0) & (classes < class_count))]
        if strays.size:
            raise ValueError(
                f"Metric {self.name!r} got the label {strays[0]:g} for an output of {class_count} classes."
            )
        return numbers[rows]


class _LogLoss(_LikelihoodMetric):
    def __init__(self, eps: float, name: str, output_names: Names, label_names: Names) -> None:
        self.eps = eps
        super().__init__(name, output_names, label_names, eps=eps)

    def _tally_rows(self, label: np.ndarray, numbers: np.ndarray, class_count: int) -> tuple[Any, ...]:
        likelihoods = self._likelihoods(label, numbers, class_count, _UNLABELLED)
        return -np.log(likelihoods + self.eps).sum(), likelihoods.size


class CrossEntropy(_LogLoss):
    """The mean of `-log(p + eps)`, where p is the probability of the label. Rows labelled -1 are left out."""

    def __init__(
        self, eps: float = 1e-12, name: str = "cross-entropy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


class NegativeLogLikelihood(_LogLoss):
    """`CrossEntropy` under another name."""

    def __init__(
        self, eps: float = 1e-12, name: str = "nll-loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(_LikelihoodMetric):
    """`exp` of the mean of `-log(p)`, over the labels other than `ignore_label`. The classes lie along `axis`."""

    def __init__(
        self,
        ignore_label: int | None = None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.ignore_label = ignore_label
        self.axis = axis
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, axis=axis)

    @property
    def _class_axis(self) -> int:
        return self.axis

    def _tally_rows(self, label: np.ndarray, numbers: np.ndarray, class_count: int) -> tuple[Any, ...]:
        likelihoods = self._likelihoods(label, numbers, class_count, self.ignore_label)
        return -np.log(np.maximum(likelihoods, _LOWEST_PROBABILITY)).sum(), likelihoods.size

    def _value_of_totals(self, total: Any, count: Any) -> float:
        return float(np.exp(super()._value_of_totals(total, count)))


register(CrossEntropy, "ce")
register(NegativeLogLikelihood, "nll_loss")
