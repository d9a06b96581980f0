"""The events that a handler can take, and the checks of what handlers are given."""

from collections.abc import Iterator
from typing import Any

from oarlock_mx.metric import CompositeEvalMetric, EvalMetric


class EventHandler:
    """A subclass derives from the class of each event that it takes. Handlers run in order of `priority`, or 0."""


class TrainBegin(EventHandler):
    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Before the first epoch."""


class EpochBegin(EventHandler):
    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Before each pass over the data."""


class BatchBegin(EventHandler):
    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Gets `batch`."""


class BatchEnd(EventHandler):
    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Gets `batch`, and `pred`, `label` and `loss` with one for each context. A true answer ends the epoch."""


class EpochEnd(EventHandler):
    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """A true answer ends the training."""


class TrainEnd(EventHandler):
    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """After the last epoch."""


def _listed(given: Any, kind: type, what: str) -> list[Any]:
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, kind) for item in items):
        raise ValueError(f"{what} must be an {kind.__name__} or a list of them, not {given!r}.")
    return items


def listed_handlers(given: Any) -> list[Any]:
    return _listed(given, EventHandler, "event_handlers")


def listed_metrics(given: Any) -> list[Any]:
    """A composite one is taken apart."""

    def parts(metrics: list[Any]) -> Iterator[Any]:
        for metric in metrics:
            yield from parts(metric.metrics) if isinstance(metric, CompositeEvalMetric) else [metric]

    return list(parts(_listed(given, EvalMetric, "Metrics")))


def is_due(count: int, period: int | None) -> bool:
    return bool(period and count % period == 0)
