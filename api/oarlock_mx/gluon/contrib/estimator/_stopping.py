"""The handlers that end training."""

from typing import Any

from oarlock_mx.gluon.contrib.estimator._events import BatchEnd, EpochEnd, TrainBegin, TrainEnd
from oarlock_mx.gluon.contrib.estimator._monitoring import Monitoring


class StoppingHandler(TrainBegin, BatchEnd, EpochEnd):
    """Stops after the number of epochs or batches that `fit` was given."""

    def __init__(self, max_epoch: int | None = None, max_batch: int | None = None) -> None:
        self.max_epoch, self.max_batch = max_epoch, max_batch
        self.current_batch = self.current_epoch = 0
        self.stop_training = False

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.max_epoch, self.max_batch = estimator.max_epoch, estimator.max_batch
        self.current_batch = self.current_epoch = 0
        self.stop_training = False

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.current_batch += 1
        self.stop_training |= self.current_batch == self.max_batch
        return self.stop_training

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.current_epoch += 1
        self.stop_training |= self.current_epoch == self.max_epoch
        return self.stop_training


class EarlyStoppingHandler(TrainBegin, EpochEnd, TrainEnd, Monitoring):
    """Stops when for `patience` epochs `monitor` has not beaten its best, or `baseline`, by `min_delta`."""

    def __init__(
        self, monitor: Any, min_delta: float = 0, patience: int = 0, mode: str = "auto", baseline: float | None = None
    ) -> None:
        self._watch(monitor, mode)
        self.min_delta, self.patience, self.baseline = min_delta, patience, baseline
        self._start()

    def _start(self) -> None:
        self.wait = self.stopped_epoch = self.current_epoch = 0
        self.stop_training = False
        self._forget_best(self.baseline)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self._start()

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        if (improved := self._improved(self.min_delta)) is not None:
            self.wait = 0 if improved else self.wait + 1
            if not improved and self.wait >= self.patience:
                self.stopped_epoch, self.stop_training = self.current_epoch, True
        self.current_epoch += 1
        return self.stop_training

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        if self.stop_training:
            estimator.logger.info(
                "[Epoch %d] Stopped early: %s did not improve.", self.stopped_epoch, self.monitor.name
            )
