"""Metrics of real-valued outputs."""

import math
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array
from oarlock_mx.metric._base import Names, register
from oarlock_mx.metric._fetching import Arriving, Fetch, arriving
from oarlock_mx.metric._shapes import lines_up, mismatch
from oarlock_mx.metric._tallied import AveragedMetric, PooledMetric, TalliedMetric

# A variance below this share of the mean square is only the rounding of the sums from which it came.
_ROUNDING = 1e-14


class _ErrorMetric(TalliedMetric):
    """Tallies each row's mean of `abs(output - label) ** _power`."""

    _power: int

    def _tally_pair(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, ...]:
        exact = np.int64 if label.dtype.kind == pred.dtype.kind == "i" else np.float64
        errors = np.abs(np.subtract(*self._aligned(label.astype(exact), pred.astype(exact))), dtype=np.float64)
        return (errors**self._power).mean() * len(label), len(label)

    def _aligned(self, label: np.ndarray, pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views that broadcast within a row, and never across rows."""
        if lines_up(label.shape, pred.shape):
            return label.reshape(pred.shape), pred
        if len(label) == len(pred):
            if len(label) in (label.size, pred.size):
                return label.reshape(len(label), -1), pred.reshape(len(pred), -1)
            lengths = zip(label.shape, pred.shape)
            if label.ndim == pred.ndim and all(one == other or 1 in (one, other) for one, other in lengths):
                return label, pred
        raise mismatch(self.name, label, pred, "a label for each output value, or one for each row")


@register
class MAE(_ErrorMetric):
    """The mean absolute error."""

    _power = 1

    def __init__(self, name: str = "mae", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class MSE(_ErrorMetric):
    """The mean squared error."""

    _power = 2

    def __init__(self, name: str = "mse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


@register
class RMSE(_ErrorMetric, PooledMetric):
    """The square root of the mean squared error of all rows."""

    _power = 2

    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def _score(self, tally: np.ndarray) -> float:
        return math.sqrt(tally[0] / tally[-1])


class PearsonCorrelation(AveragedMetric):
    """Pearson's correlation of labels and outputs: of all rows, or with `average="macro"` the mean over the calls."""

    _tally_length = 6

    def __init__(
        self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None, average: str = "micro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _tally_pair(self, label: np.ndarray, pred: np.ndarray) -> tuple[Any, ...]:
        if not lines_up(label.shape, pred.shape):
            raise mismatch(self.name, label, pred, "a label for each output value")
        x, y = label.astype(np.float64).reshape(-1), pred.astype(np.float64).reshape(-1)
        return x.sum(), y.sum(), (x * x).sum(), (y * y).sum(), (x * y).sum(), x.size

    def _score(self, tally: np.ndarray) -> float:
        x, y, xx, yy, xy = tally[:-1] / tally[-1]
        x_variance, y_variance = xx - x * x, yy - y * y
        if not (x_variance > _ROUNDING * xx and y_variance > _ROUNDING * yy):
            return math.nan
        return float(np.clip((xy - x * y) / np.sqrt(x_variance * y_variance), -1, 1))


@register
class Loss(TalliedMetric):
    """The mean of all output values, for a network that computes its own loss. Labels play no part."""

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        super().update([], preds)

    def _start_tally(self, labels: list[Array], preds: list[Array], fetch: Fetch = arriving) -> Arriving:
        outputs = [*map(fetch, preds)]
        return lambda: self._tally([], [wait() for wait in outputs])

    def _tally(self, labels: list[np.ndarray], preds: list[np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):
            total = sum(pred.sum(dtype=np.float64) for pred in preds)
        return np.array([total, sum(pred.size for pred in preds)], np.float64)


class Torch(Loss):
    """`Loss`, under the name that goes with Torch's criteria."""

    def __init__(self, name: str = "torch", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


class Caffe(Loss):
    """`Loss`, under the name that goes with converted Caffe models."""

    def __init__(self, name: str = "caffe", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


register(Torch)
register(Caffe)
register(PearsonCorrelation, "pearsonr")
