"""Saving the weights and the trainer's states as training goes, and resuming from them."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

from oarlock_engine.data.files import PathName
from oarlock_mx.base import RefusedValueError
from oarlock_mx.gluon.contrib.estimator._events import BatchEnd, EpochEnd, TrainBegin, is_due
from oarlock_mx.gluon.contrib.estimator._monitoring import Monitoring


class CheckpointHandler(TrainBegin, BatchEnd, EpochEnd, Monitoring):
    """Writes `model_prefix-epochEbatchB.params` and `.states`, and keeps the latest `max_checkpoints` of them.

    As in MXNet, B is the number of the batch just done, from 0, or after an epoch the count of batches. With
    `save_best`, `model_prefix-best` is the checkpoint at which `monitor` was best.
    """

    def __init__(
        self,
        model_dir: PathName,
        model_prefix: str = "model",
        monitor: Any = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        if max_checkpoints < 1:
            raise ValueError(f"max_checkpoints must be at least 1, not {max_checkpoints}.")
        self.monitor, self.save_best, self.verbose = monitor, save_best, verbose
        if save_best:
            self._watch(monitor, mode)
        os.makedirs(model_dir, exist_ok=True)
        self.model_dir, self.model_prefix = model_dir, model_prefix
        self.epoch_period, self.batch_period = epoch_period, batch_period
        self.max_checkpoints, self.resume_from_checkpoint = max_checkpoints, resume_from_checkpoint
        self.saved_checkpoints: list[str] = []
        self.current_batch = self.current_epoch = self._earlier_batches = self._earlier_epochs = 0

    def _path(self, name: str) -> Path:
        return Path(self.model_dir, name)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        self.current_batch = self.current_epoch = self._earlier_batches = self._earlier_epochs = 0
        if self.save_best:
            self._forget_best()
        if self.resume_from_checkpoint:
            self._resume(estimator)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        if self.current_batch == 0:
            self._save_symbol(estimator)
        if is_due(self.current_batch + 1, self.batch_period):
            self._save_checkpoint(estimator)
        self.current_batch += 1

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        if is_due(self.current_epoch + 1, self.epoch_period):
            self._save_checkpoint(estimator)
        self.current_epoch += 1

    def _save_symbol(self, estimator: Any) -> None:
        name = f"{self.model_prefix}-symbol.json"
        if not getattr(estimator.net, "_active", False):
            estimator.logger.info("%s is not written, since the net is not hybridized.", name)
            return
        with tempfile.TemporaryDirectory(dir=self.model_dir) as folder:
            estimator.net.export(Path(folder, "net"))
            Path(folder, "net-symbol.json").replace(self._path(name))

    def _save_checkpoint(self, estimator: Any) -> None:
        epoch, batch = self._earlier_epochs + self.current_epoch, self._earlier_batches + self.current_batch
        name = f"{self.model_prefix}-epoch{epoch}batch{batch}"
        self._save_params_and_trainer(estimator, name)
        self.saved_checkpoints = [*(other for other in self.saved_checkpoints if other != name), name]
        while len(self.saved_checkpoints) > self.max_checkpoints:
            oldest = self.saved_checkpoints.pop(0)
            for suffix in (".states", ".params"):
                self._path(oldest + suffix).unlink(missing_ok=True)
        if self.save_best and self._improved():
            self._save_params_and_trainer(estimator, f"{self.model_prefix}-best")

    def _save_params_and_trainer(self, estimator: Any, file_prefix: str) -> None:
        # The states come last, so that a checkpoint which has them is whole.
        estimator.net.save_parameters(str(self._path(f"{file_prefix}.params")))
        estimator.trainer.save_states(str(self._path(f"{file_prefix}.states")))
        if self.verbose:
            estimator.logger.info("[Epoch %d] Saved %s.", self.current_epoch, self._path(file_prefix))

    def _resume(self, estimator: Any) -> None:
        by_epochs = bool(estimator.max_epoch)
        unit, other = ("epochs", "batch_period") if by_epochs else ("batches", "epoch_period")
        if getattr(self, other):
            raise RefusedValueError(f"To resume a fit that counts {unit}, checkpoints must too. Pass {other}=None.")
        pattern = re.compile(rf"({re.escape(self.model_prefix)}-epoch(\d+)batch(\d+))\.states")
        matches = filter(None, map(pattern.fullmatch, os.listdir(self.model_dir)))
        found = sorted((int(match[2]), int(match[3]), match[1]) for match in matches)
        if not found:
            estimator.logger.info("%s has no checkpoint, so training starts from the beginning.", self.model_dir)
            return
        epoch, batch, name = found[-1]
        self._earlier_epochs, self._earlier_batches = epoch + 1, batch if by_epochs else batch + 1
        limit, done = ("max_epoch", self._earlier_epochs) if by_epochs else ("max_batch", self._earlier_batches)
        if (left := getattr(estimator, limit) - done) < 1:
            raise ValueError(f"{self._path(name)} has trained {done} {unit} already. Ask for more, or do not resume.")
        estimator.net.load_parameters(str(self._path(f"{name}.params")), ctx=estimator.context)
        estimator.trainer.load_states(str(self._path(f"{name}.states")))
        setattr(estimator, limit, left)
        self.saved_checkpoints = [name for *_, name in found]
        estimator.logger.info("Resumed from %s, with %d %s to go.", self._path(name), left, unit)
