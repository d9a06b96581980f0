"""Telling whether a metric has improved."""

import math
import warnings
from typing import Any

from oarlock_mx.metric import EvalMetric


class Monitoring:
    """Keeps the `best` value of the metric `monitor`."""

    best: float

    def _watch(self, monitor: Any, mode: str) -> None:
        """With the mode "auto", more is better for an accuracy or an F1 score, and less for anything else."""
        if not isinstance(monitor, EvalMetric):
            raise ValueError(f"monitor must be one of the estimator's train_metrics or val_metrics, not {monitor!r}.")
        if mode not in ("auto", "min", "max"):
            warnings.warn(
                f"mode must be 'auto', 'min' or 'max', not {mode!r}. Using 'auto'.", RuntimeWarning, stacklevel=3
            )
        name = str(monitor.get()[0]).lower()
        self._maximizes = mode == "max" or (mode != "min" and ("acc" in name or "f1" in name))
        self.monitor: Any = monitor
        self._forget_best()

    def _forget_best(self, baseline: float | None = None) -> None:
        self.best = (-math.inf if self._maximizes else math.inf) if baseline is None else baseline

    def _improved(self, margin: float = 0) -> bool | None:
        """Whether it beats the best by more than `margin`, and so becomes that. None while it has no value."""
        name, value = self.monitor.get()
        if math.isnan(value):
            message = f"{type(self).__name__} monitors {name!r}, which has no value. Is it updated before this handler?"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None
        better = bool(value - margin > self.best if self._maximizes else value + margin < self.best)
        if better:
            self.best = value
        return better
