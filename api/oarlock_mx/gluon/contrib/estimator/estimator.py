"""Estimator: the loop over epochs and batches."""

import contextlib
import copy
import itertools
import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oarlock_engine.support import figures
from oarlock_mx import metric
from oarlock_mx._loops import LoopParts, checkpointed
from oarlock_mx._progress import progress
from oarlock_mx.base import RefusedValueError
from oarlock_mx.context import Context, cpu, gpu, num_gpus
from oarlock_mx.gluon.contrib.estimator._events import (
    BatchBegin,
    BatchEnd,
    EpochBegin,
    EpochEnd,
    TrainBegin,
    TrainEnd,
    listed_handlers,
    listed_metrics,
)
from oarlock_mx.gluon.contrib.estimator._logging import LoggingHandler
from oarlock_mx.gluon.contrib.estimator._steps import GradientUpdateHandler, MetricHandler, ValidationHandler
from oarlock_mx.gluon.contrib.estimator._stopping import EarlyStoppingHandler, StoppingHandler
from oarlock_mx.gluon.contrib.estimator.batch_processor import BatchProcessor
from oarlock_mx.gluon.data.dataloader import DataLoader
from oarlock_mx.gluon.loss import Loss, SoftmaxCrossEntropyLoss
from oarlock_mx.gluon.trainer import Trainer

__all__ = ["Estimator"]

_EVENTS = (TrainBegin, EpochBegin, BatchBegin, BatchEnd, EpochEnd, TrainEnd)


class Estimator:
    """Trains `net` on `context`, by default the first GPU or else the CPU, and logs to `logger`.

    The metrics are by default the loss, and for a softmax loss the accuracy. Validation uses copies of the training
    ones, and the same net and loss, unless it is given its own.
    """

    _evaluations = 0

    def __init__(
        self,
        net: Any,
        loss: Any,
        train_metrics: Any = None,
        val_metrics: Any = None,
        initializer: Any = None,
        trainer: Any = None,
        context: Any = None,
        val_net: Any = None,
        val_loss: Any = None,
        batch_processor: Any = None,
    ) -> None:
        self.net, self.loss = net, _checked("loss", loss, Loss)
        self.val_net = net if val_net is None else val_net
        self.val_loss = loss if val_loss is None else _checked("val_loss", val_loss, Loss)
        self._train_metrics = listed_metrics(train_metrics) or _default_metrics(loss)
        self._val_metrics = listed_metrics(val_metrics) or copy.deepcopy(self._train_metrics)
        for role, metrics in (("training ", self._train_metrics), ("validation ", self._val_metrics)):
            for each in metrics:
                each.name = role + each.name.removeprefix("training ").removeprefix(role)
        # One of its own, so that the handlers that a program adds end with the estimator.
        self.logger = logging.Logger("Estimator", logging.INFO)
        self.logger.addHandler(logging.StreamHandler(sys.stdout))
        self.context = _contexts(context)
        self._initialize(initializer)
        if trainer is None:
            warnings.warn("No trainer specified, so this uses SGD with a learning rate of 0.001.", stacklevel=2)
            trainer = Trainer(net.collect_params(), "sgd", {"learning_rate": 0.001})
        self.trainer = _checked("trainer", trainer, Trainer)
        self.batch_processor = _checked(
            "batch_processor", BatchProcessor() if batch_processor is None else batch_processor, BatchProcessor
        )
        self.max_epoch: int | None = None
        self.max_batch: int | None = None
        self.batch_axis = 0

    @property
    def train_metrics(self) -> list[Any]:
        return self._train_metrics

    @property
    def val_metrics(self) -> list[Any]:
        return self._val_metrics

    def _is_initialized(self) -> bool:
        try:
            self.net.collect_params().list_ctx()
        except RuntimeError:
            return False
        return True

    def _initialize(self, initializer: Any) -> None:
        if not self._is_initialized():
            self.net.initialize(ctx=self.context, **{} if initializer is None else {"init": initializer})
        elif initializer is not None:
            advice = "To start over, call net.initialize with force_reinit=True."
            warnings.warn(f"Network already fully initialized, so the initializer is not used. {advice}", stacklevel=3)

    def fit(
        self,
        train_data: Any,
        val_data: Any = None,
        epochs: int | None = None,
        event_handlers: Any = None,
        batches: int | None = None,
        batch_axis: int = 0,
    ) -> None:
        """Train for either `epochs` or `batches`. The handlers that the loop needs are added if absent."""
        _checked("train_data", train_data, DataLoader)
        if bool(epochs) == bool(batches) or (epochs or batches or 0) < 0:
            raise ValueError(f"Give a positive number of either epochs or batches, not {epochs} and {batches}.")
        self.max_epoch, self.max_batch, self.batch_axis = epochs, batches, batch_axis
        handlers = self._prepare_default_handlers(val_data, event_handlers)
        starting, *during, ending = self._categorize_handlers(handlers)
        for handler in starting:
            handler.train_begin(self)
        parts = LoopParts(
            model={"net": self.net, "trainer": self.trainer, "loss": self.loss, "limit": (self.max_batch, batch_axis)},
            data={"train_data": train_data},
            others={"estimator": self, "val_data": val_data, "handlers": tuple(handlers)},
            instead_of_training=lambda: self._trace(train_data),
        )
        end = self.max_epoch or 0
        with progress.fitting(0, end, lambda: _scores(self.train_metrics)), checkpointed(0, end, parts) as loop:
            for epoch in () if loop.has_stopped or 0 < end == loop.first else itertools.count(loop.first):
                began, earlier = time.monotonic(), (self._evaluations, [*_scores(self.val_metrics)])
                progress.begin_epoch(epoch)
                stopping = self._run_epoch(train_data, self.batch_processor.fit_batch, during)
                validated = [*_scores(self.val_metrics)]
                is_new = str((self._evaluations, validated)) != str(earlier)
                progress.end_epoch(time.monotonic() - began, _scores(self.train_metrics), validated * is_new)
                # A handler of the user's may be stopping for a signal, and would not the next time.
                if all(type(each) in (StoppingHandler, EarlyStoppingHandler) for each in stopping):
                    loop.end_epoch(epoch, any(not (end and isinstance(each, StoppingHandler)) for each in stopping))
                if stopping:
                    break
        for handler in ending:
            handler.train_end(self)

    def _trace(self, data: Any) -> None:
        """A hybridized net can be exported only once it has seen a batch."""
        stand_in = copy.copy(self)
        stand_in.val_net, stand_in.val_loss = self.net, self.loss
        # A processor of the user's may know only how to train.
        with contextlib.suppress(Exception):
            self.batch_processor.evaluate_batch(stand_in, next(iter(data)), self.batch_axis)

    def evaluate(self, val_data: Any, batch_axis: int = 0, event_handlers: Any = None) -> None:
        """One pass, which leaves its scores in `val_metrics`."""
        _checked("val_data", val_data, DataLoader)
        self._evaluations += 1
        for each in self.val_metrics:
            each.reset()
        _, *during, _ = self._categorize_handlers(self._prepare_default_validation_handlers(event_handlers))
        training_axis, self.batch_axis = self.batch_axis, batch_axis
        try:
            self._run_epoch(val_data, self.batch_processor.evaluate_batch, during, is_training=False)
        finally:
            self.batch_axis = training_axis

    def _run_epoch(
        self, data: Any, process: Callable[..., Any], handlers: Sequence[list[Any]], is_training: bool = True
    ) -> list[Any]:
        """The handlers that have asked to stop. Every handler sees an event, whatever those before it answer."""
        epoch_begin, batch_begin, batch_end, epoch_end = handlers
        for handler in epoch_begin:
            handler.epoch_begin(self)
        is_empty = True
        for batch in data:
            is_empty = False
            for handler in batch_begin:
                handler.batch_begin(self, batch=batch)
            _, label, pred, loss = process(self, batch, self.batch_axis)
            answers = [handler.batch_end(self, batch=batch, pred=pred, label=label, loss=loss) for handler in batch_end]
            if is_training:
                progress.end_step(_rows(batch, self.batch_axis))
            if is_training and any(answers):
                break
        if is_training:
            progress.tell_pace()
        if is_empty and is_training and self.max_batch:
            raise ValueError(f"train_data has no batches, so it would never give the {self.max_batch} asked for.")
        return [handler for handler in epoch_end if handler.epoch_end(self)]

    def _prepare_default_handlers(self, val_data: Any, event_handlers: Any) -> list[Any]:
        defaults: list[Any] = [GradientUpdateHandler(), MetricHandler(self.train_metrics)]
        if val_data is not None:
            defaults.append(ValidationHandler(val_data, self.evaluate))
        defaults.append(LoggingHandler(metrics=self.train_metrics))
        handlers = self._completed(event_handlers, defaults, self.train_metrics + self.val_metrics)
        # It comes after the program's own of its priority, since resuming from a checkpoint changes its limits.
        return _in_order([*handlers, StoppingHandler(self.max_epoch, self.max_batch)])

    def _prepare_default_validation_handlers(self, event_handlers: Any) -> list[Any]:
        defaults = [MetricHandler(self.val_metrics), LoggingHandler(metrics=self.val_metrics)]
        return _in_order(self._completed(event_handlers, defaults, self.val_metrics))

    def _completed(self, event_handlers: Any, defaults: Sequence[Any], known: Sequence[Any]) -> list[Any]:
        given = listed_handlers(event_handlers)
        added = [default for default in defaults if not any(isinstance(handler, type(default)) for handler in given)]
        # A metric that nothing updates would be logged, or monitored, as NaN.
        updated = [
            *known,
            *(each for handler in given if isinstance(handler, MetricHandler) for each in handler.metrics),
        ]
        for handler in given if added else ():
            for each in listed_metrics(_held_metrics(handler)):
                if not any(each is other for other in updated):
                    raise ValueError(
                        f"{type(handler).__name__} has a metric, {each.name!r}, that nothing updates. "
                        "Give it one of the estimator's train_metrics or val_metrics."
                    )
        return given + added

    def _categorize_handlers(self, event_handlers: Sequence[Any]) -> tuple[list[Any], ...]:
        """Those of each event."""
        return tuple([handler for handler in event_handlers if isinstance(handler, event)] for event in _EVENTS)


def _scores(metrics: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """For a job: of those that have counted anything."""
    for name, value in (
        pair for each in metrics if figures.are_wanted() and each.num_inst for pair in each.get_name_value()
    ):
        yield str(name).removeprefix("training ").removeprefix("validation "), value


def _rows(batch: Any, axis: int) -> int:
    """0 for a batch of a user's own form."""
    shape = getattr(batch[0], "shape", ()) if isinstance(batch, list | tuple) and batch else ()
    return int(shape[axis]) if axis < len(shape) else 0


def _held_metrics(handler: Any) -> list[Any]:
    held = [value for name, value in vars(handler).items() if "metric" in name or "monitor" in name]
    items = (item for value in held for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if isinstance(item, metric.EvalMetric)]


def _in_order(handlers: Sequence[Any]) -> list[Any]:
    return sorted(handlers, key=lambda handler: getattr(handler, "priority", 0))


def _checked(name: str, value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be a {kind.__name__}, not {type(value).__name__}.")
    return value


def _default_metrics(loss: Loss) -> list[Any]:
    own = metric.Loss(loss.name.rstrip("0123456789"))
    return [metric.Accuracy(), own] if isinstance(loss, SoftmaxCrossEntropyLoss) else [own]


def _contexts(given: Any) -> list[Context]:
    count = num_gpus()
    if not given:
        if count > 1:
            warnings.warn(f"Only gpu(0) is used. To train on all {count} GPUs, pass them as context.", stacklevel=3)
        return [gpu(0) if count else cpu()]
    contexts = [_checked("A context", ctx, Context) for ctx in (given if isinstance(given, list | tuple) else [given])]
    for ctx in contexts:
        if ctx.device_type == "gpu" and ctx.device_id >= count:
            raise RefusedValueError(f"There is no {ctx}: this program has {count} GPU(s).")
    return contexts
