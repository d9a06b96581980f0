"""The log of training. Its lines of epochs and batches have MXNet's form, since programs parse them."""

import math
import time
from typing import Any

from oarlock_mx.gluon.contrib.estimator._events import (
    BatchBegin,
    BatchEnd,
    EpochBegin,
    EpochEnd,
    TrainBegin,
    TrainEnd,
    listed_metrics,
)


class LoggingHandler(TrainBegin, TrainEnd, EpochBegin, EpochEnd, BatchBegin, BatchEnd):
    """Logs `metrics` after each epoch and, if `log_interval` is a number, after every so many batches."""

    def __init__(self, log_interval: int | str = "epoch", metrics: Any = None, priority: float = math.inf) -> None:
        if log_interval != "epoch" and not (isinstance(log_interval, int) and log_interval > 0):
            raise ValueError(f"log_interval must be 'epoch' or a number of batches, not {log_interval!r}.")
        self.log_interval, self.metrics, self.priority = log_interval, listed_metrics(metrics), priority
        self.batch_index = self.current_epoch = self.processed_samples = 0
        self.log_interval_time = 0.0
        self._is_training = False

    def _scores(self) -> list[str]:
        return [f"{name}: {value:.4f}" for metric in self.metrics for name, value in metric.get_name_value()]

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.train_start, self._is_training = time.time(), True
        self.batch_index = self.current_epoch = self.processed_samples = 0
        self.log_interval_time = 0.0
        extent = f"{estimator.max_epoch} epochs" if estimator.max_epoch else f"{estimator.max_batch} batches"
        estimator.logger.info("Training for %s with %s.", extent, type(estimator.trainer.optimizer).__name__)

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self._is_training = False
        seconds = time.time() - self.train_start
        estimator.logger.info("Trained %d epochs in %.0fs. %s", self.current_epoch, seconds, ", ".join(self._scores()))

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.epoch_start = time.time()
        if self._is_training:
            rate = estimator.trainer.learning_rate
            estimator.logger.info("[Epoch %d] Begin, current learning rate: %.4f", self.current_epoch, rate)
        else:
            estimator.logger.info("Validation Begin")

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        heading = f"[Epoch {self.current_epoch}] Finished in {time.time() - self.epoch_start:.3f}s"
        estimator.logger.info(", ".join([heading, *self._scores()]))
        self.current_epoch += 1
        self.batch_index = 0

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.batch_start = time.time()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self.log_interval, int):
            self.processed_samples += kwargs["batch"][0].shape[estimator.batch_axis]
            self.log_interval_time += time.time() - self.batch_start
            if self.batch_index % self.log_interval == 0:
                place = f"[Epoch {self.current_epoch}][Batch {self.batch_index}][Samples {self.processed_samples}]"
                estimator.logger.info(
                    "%s time/interval: %.3fs %s", place, self.log_interval_time, ", ".join(self._scores())
                )
                self.log_interval_time = 0.0
        self.batch_index += 1
