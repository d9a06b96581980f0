"""Callbacks for `Module.fit`. They log to the root logger, in MXNet's formats, which other tools parse."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from oarlock_mx._progress import progress
from oarlock_mx.model import BatchEndParam, save_checkpoint

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]


def do_checkpoint(prefix: str, period: int = 1) -> Callable[..., None]:
    """An epoch-end callback that saves the model every `period` epochs. Files are numbered by the epochs finished."""

    def save(iter_no: int, sym: Any, arg: Any, aux: Any) -> None:
        if _is_due(iter_no, period):
            save_checkpoint(prefix, iter_no + 1, sym, arg, aux)

    return save


def module_checkpoint(
    mod: Any, prefix: str, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """As `do_checkpoint`, but through the module, which can save its optimizer's states too."""

    def save(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if _is_due(iter_no, period):
            mod.save_checkpoint(prefix, iter_no + 1, save_optimizer_states)

    return save


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    """A batch-end callback that logs the metric every `period` batches."""
    _require_positive(period=period)

    def log(param: BatchEndParam) -> None:
        if param.nbatch % period == 0:
            for name, value in _read(param.eval_metric, auto_reset):
                logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)

    return log


class Speedometer:
    """Logs the speed and the metric every `frequent` batches. With `auto_reset`, the metric covers only those."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        _require_positive(frequent=frequent)
        self.batch_size = batch_size
        self.frequent = frequent
        self.auto_reset = auto_reset
        # Programs' subclasses use these three.
        self.init = False
        self.tic = 0.0
        self.last_count = 0

    def __call__(self, param: BatchEndParam) -> None:
        is_timing = self.init and param.nbatch >= self.last_count
        self.init, self.last_count = True, param.nbatch
        if is_timing and param.nbatch % self.frequent:
            return
        if is_timing:
            self._log(param, time.time() - self.tic)
        self.tic = time.time()

    def _log(self, param: BatchEndParam, seconds: float) -> None:
        speed = self.frequent * self.batch_size / seconds if seconds > 0 else math.inf
        read = _read(param.eval_metric, self.auto_reset)
        progress.measured(param.epoch, speed, read)
        if param.eval_metric is None:
            logging.info("Iter[%d] Batch [%d]\tSpeed: %.2f samples/sec", param.epoch, param.nbatch, speed)
            return
        first = param.nbatch - self.frequent if self.auto_reset else 0
        scores = "".join(f"\t{name}={float(value):f}" for name, value in read)
        logging.info(
            "Epoch[%d] Batch [%d-%d]\tSpeed: %.2f samples/sec%s", param.epoch, first, param.nbatch, speed, scores
        )


class ProgressBar:
    """Logs a bar of `length` characters, for an epoch of `total` batches."""

    def __init__(self, total: int, length: int = 80) -> None:
        _require_positive(total=total)
        self.total = total
        self.bar_len = length

    def __call__(self, param: BatchEndParam) -> None:
        bar = "=" * round(self.bar_len * param.nbatch / self.total)
        logging.info("[%s] %d%%\r", bar.ljust(self.bar_len, "-"), math.ceil(100 * param.nbatch / self.total))


class LogValidationMetricsCallback:
    def __call__(self, param: BatchEndParam) -> None:
        for name, value in _read(param.eval_metric, reset=False):
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)


def _read(metric: Any, reset: bool) -> list[tuple[str, float]]:
    if metric is None:
        return []
    scores = metric.get_name_value()
    if reset:
        metric.reset_local()
    return scores


def _is_due(epoch: int, period: int) -> bool:
    return (epoch + 1) % max(int(period), 1) == 0


def _require_positive(**counts: int) -> None:
    for name, count in counts.items():
        if not count > 0:
            raise ValueError(f"{name} is a number of batches and must be positive, not {count!r}.")
