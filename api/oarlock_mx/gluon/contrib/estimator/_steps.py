"""The handlers that do the loop's work: updating weights, counting metrics and validating."""

from collections.abc import Callable
from typing import Any

from oarlock_mx.gluon.contrib.estimator._events import (
    BatchEnd,
    EpochBegin,
    EpochEnd,
    TrainBegin,
    is_due,
    listed_handlers,
    listed_metrics,
)
from oarlock_mx.metric import Loss


class GradientUpdateHandler(BatchEnd):
    """Takes the trainer's step, for a batch with as many examples as the loss has rows."""

    def __init__(self, priority: float = -2000) -> None:
        self.priority = priority

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        losses = kwargs["loss"]
        estimator.trainer.step(sum(loss.shape[0] for loss in (losses if isinstance(losses, list) else [losses])))


class MetricHandler(EpochBegin, BatchEnd):
    """Counts each batch in `metrics`, which start anew with each epoch."""

    def __init__(self, metrics: Any, priority: float = -1000) -> None:
        self.metrics, self.priority = listed_metrics(metrics), priority

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        for metric in self.metrics:
            metric.reset()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        for metric in self.metrics:
            metric.update(kwargs["label"], kwargs["loss" if isinstance(metric, Loss) else "pred"])


class ValidationHandler(TrainBegin, BatchEnd, EpochEnd):
    """Calls `eval_fn`, such as an Estimator's `evaluate`, after every so many epochs or batches."""

    def __init__(
        self,
        val_data: Any,
        eval_fn: Callable[..., Any],
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        priority: float = -1000,
        event_handlers: Any = None,
    ) -> None:
        self.val_data, self.eval_fn, self.priority = val_data, eval_fn, priority
        self.epoch_period, self.batch_period = epoch_period, batch_period
        self.event_handlers = listed_handlers(event_handlers)
        self.current_batch = self.current_epoch = 0

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.current_batch = self.current_epoch = 0

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.current_batch += 1
        if is_due(self.current_batch, self.batch_period):
            self._validate(estimator)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.current_epoch += 1
        if is_due(self.current_epoch, self.epoch_period):
            self._validate(estimator)

    def _validate(self, estimator: Any) -> None:
        self.eval_fn(val_data=self.val_data, batch_axis=estimator.batch_axis, event_handlers=self.event_handlers)
