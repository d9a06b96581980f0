"""Callbacks that keep a `fit`'s metrics as tables, or draw them as it goes."""

import datetime
import importlib
import io
import math
import sys
import time
from collections.abc import Callable
from typing import Any

from oarlock_mx._calling import missing_attribute as _missing_attribute
from oarlock_mx.model import BatchEndParam

__all__ = ["LiveLearningCurve", "PandasLogger", "args_wrapper"]
__getattr__ = _missing_attribute(__name__)

_Callbacks = dict[str, Callable[..., None]]


class _Recorder:
    def __init__(self, frequent: int) -> None:
        self.frequent = frequent
        self.start_time = datetime.datetime.now()

    def elapsed(self) -> datetime.timedelta:
        return datetime.datetime.now() - self.start_time

    def _reading(self, param: BatchEndParam, role: str) -> dict[str, Any]:
        """In training, each covers the batches since the last. An evaluation's metric is left for others to read."""
        if param.eval_metric is None:
            return {"elapsed": self.elapsed()}
        values = dict(param.eval_metric.get_name_value())
        if role == "train":
            param.eval_metric.reset()
        return {"elapsed": self.elapsed(), **values}


class PandasLogger(_Recorder):
    """Keeps a row for every `frequent` batches, each evaluation and each epoch. Reading them needs pandas."""

    def __init__(self, batch_size: int, frequent: int = 50) -> None:
        super().__init__(frequent)
        self.batch_size = batch_size
        self._rows: dict[str, list[dict[str, Any]]] = {"train": [], "eval": [], "epoch": []}
        self._last_row, self._last_epoch, self._batches = time.perf_counter(), datetime.timedelta(), 0

    @property
    def all_dataframes(self) -> dict[str, Any]:
        frame = importlib.import_module("pandas").DataFrame
        return {name: frame(rows) for name, rows in self._rows.items()}

    train_df = property(lambda self: self.all_dataframes["train"])
    eval_df = property(lambda self: self.all_dataframes["eval"])
    epoch_df = property(lambda self: self.all_dataframes["epoch"])

    def append_metrics(self, metrics: dict[str, Any], df_name: str) -> None:
        self._rows[df_name].append(dict(metrics))

    def train_cb(self, param: BatchEndParam) -> None:
        self._batches += 1
        if param.nbatch % self.frequent == 0:
            self._add_row(param, "train")

    def eval_cb(self, param: BatchEndParam) -> None:
        self._batches += param.nbatch
        self._add_row(param, "eval")

    def epoch_cb(self, *_: Any) -> None:
        elapsed = self.elapsed()
        self.append_metrics({"elapsed": elapsed, "epoch_time": elapsed - self._last_epoch}, "epoch")
        self._last_epoch = elapsed

    def callback_args(self) -> _Callbacks:
        """Keyword arguments for `fit`."""
        return {
            "batch_end_callback": self.train_cb,
            "eval_end_callback": self.eval_cb,
            "epoch_end_callback": self.epoch_cb,
        }

    def _add_row(self, param: BatchEndParam, name: str) -> None:
        now = time.perf_counter()
        speed = self._batches / (now - self._last_row)
        speeds = {"batches_per_sec": speed, "records_per_sec": speed * self.batch_size}
        self.append_metrics(
            self._reading(param, name) | speeds | {"minibatch_count": param.nbatch, "epoch": param.epoch}, name
        )
        self._last_row, self._batches = now, 0


class LiveLearningCurve(_Recorder):
    """Keeps the metrics in `_data`. In a notebook, it redraws one with Matplotlib every `display_freq` seconds."""

    def __init__(self, metric_name: str, display_freq: float = 10, frequent: int = 50) -> None:
        super().__init__(frequent)
        self.metric_name, self.display_freq = metric_name, display_freq
        self._data: dict[str, dict[str, list[Any]]] = {"train": {"elapsed": []}, "eval": {"elapsed": []}}
        self._drawn_at = -math.inf
        self._display: Any = None

    def batch_cb(self, param: BatchEndParam) -> None:
        if param.nbatch % self.frequent == 0:
            self._keep(param, "train")
        if time.monotonic() - self._drawn_at > self.display_freq:
            self.update_chart_data()

    def eval_cb(self, param: BatchEndParam) -> None:
        self._keep(param, "eval")
        self.update_chart_data()

    def callback_args(self) -> _Callbacks:
        """Keyword arguments for `fit`."""
        return {"batch_end_callback": self.batch_cb, "eval_end_callback": self.eval_cb}

    def update_chart_data(self) -> None:
        if (ipython := sys.modules.get("IPython")) is None or ipython.get_ipython() is None:
            return
        # Not pyplot's, which the notebook would show once more at the cell's end.
        figure = importlib.import_module("matplotlib.figure").Figure()
        axes = figure.add_subplot(xlabel="seconds", ylabel=self.metric_name)
        for label, kept in zip(("training", "validation"), self._data.values()):
            if self.metric_name in kept:
                axes.plot([each.total_seconds() for each in kept["elapsed"]], kept[self.metric_name], ".-", label=label)
                axes.legend()
        figure.savefig(picture := io.BytesIO(), format="png")
        display = importlib.import_module("IPython.display")
        if self._display is None:
            self._display = display.display(display.Image(picture.getvalue()), display_id=True)
        else:
            self._display.update(display.Image(picture.getvalue()))
        self._drawn_at = time.monotonic()

    def _keep(self, param: BatchEndParam, role: str) -> None:
        for name, value in self._reading(param, role).items():
            self._data[role].setdefault(name, []).append(value)


def args_wrapper(*args: Any) -> dict[str, list[Callable[..., None]]]:
    """Keyword arguments for `fit`, with the callbacks of all of these."""
    joined: dict[str, list[Callable[..., None]]] = {}
    for each in args:
        for name, callback in each.callback_args().items():
            joined.setdefault(name, []).append(callback)
    return joined
