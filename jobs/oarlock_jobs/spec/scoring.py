"""Metrics over shards. Every worker writes a note for each shard; rank 0 records them all, in the shards' order."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, Array, is_float, widened
from oarlock_engine.ir.uses import heads_of_labels
from oarlock_jobs.spec.model import ModelSpecs
from oarlock_mx import metric as metrics
from oarlock_mx.context import cpu
from oarlock_mx.metric._fetching import Arriving, arriving
from oarlock_mx.metric._tallied import is_built_in
from oarlock_mx.ndarray.ndarray import NDArray


class Note(NamedTuple):
    tallies: list[np.ndarray]
    """A few sums for each built-in metric."""
    arrays: tuple[dict[str, np.ndarray], dict[str, np.ndarray]] | None
    """The labels and outputs themselves, if a user's metric needs them: its state cannot be merged."""


class Scoreboard:
    def __init__(self, model: ModelSpecs, chosen: Sequence[metrics.EvalMetric]) -> None:
        self._model = model
        self._metrics = chosen
        self._built_in = [(metric, *self._pairing(metric)) for metric in chosen if is_built_in(metric)]
        self._users = [metric for metric in chosen if not any(metric is own for own, _, _ in self._built_in)]
        names = model.graph.output_names
        self.is_empty = True
        first = model.output_specs()[0].dtype
        self._label_dtype = widened(first) if is_float(first) else FLOAT32
        for metric in self._users:
            metric._chosen_arrays(dict.fromkeys(model.labels), dict.fromkeys(names))

    def _pairing(self, metric: metrics.EvalMetric) -> tuple[list[str], list[str]]:
        """The names of the labels and outputs that a built-in metric compares."""
        graph, labels = self._model.graph, self._model.labels
        named = metric._chosen_arrays({name: name for name in labels}, {name: name for name in graph.output_names})
        if isinstance(metric, metrics.Loss) or (metric.label_names and metric.output_names):
            return named
        pairs = [(label, name) for label, name in heads_of_labels(graph, named[0]) if name in named[1]]
        if not pairs or len(pairs) < len(named[0]) == len(named[1]):
            return named
        if not metric.output_names:
            pairs = self._suitable(metric, pairs)
        return [label for label, _ in pairs], [name for _, name in pairs]

    def _suitable(self, metric: metrics.EvalMetric, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """An error is taken of heads with a value for each label, and any other score of those with class scores."""
        model = self._model
        sizes = {name: spec.size for name, spec in zip(model.graph.output_names, model.output_specs())}
        wants_values = isinstance(metric, metrics.MAE | metrics.MSE | metrics.RMSE | metrics.PearsonCorrelation)
        suitable = [(label, name) for label, name in pairs if (sizes[name] == model.spec(label).size) == wants_values]
        if not suitable:
            needs = "one value for each label" if wants_values else "class scores, and labels that are class numbers"
            advice = "" if wants_values else "Turn one-hot labels into numbers with argmax. "
            raise ValueError(
                f"Metric {metric.name!r} needs a head with {needs}, and {', '.join(name for _, name in pairs)} "
                f"is not one. {advice}If it does suit the metric, name it in output_names."
            )
        return suitable

    def rehearse(self, feeds: Mapping[str, np.ndarray]) -> None:
        """Have each built-in metric refuse what it cannot compare, before there is anything to compare."""
        self.start_note(feeds, [np.broadcast_to(FLOAT32.type(0), spec.shape) for spec in self._model.output_specs()])()

    def start_note(self, feeds: Mapping[str, np.ndarray], outputs: Sequence[Array]) -> Callable[[], Note]:
        """The outputs are on any device. They and the labels may change once this has returned, which is at once."""
        named, started = dict(zip(self._model.graph.output_names, outputs)), dict[int, Arriving]()

        def fetch(array: Array) -> Arriving:
            if id(array) not in started:
                started[id(array)] = arriving(array)
            return started[id(array)]

        tallies = [
            metric._start_tally([feeds[name] for name in labels], [named[name] for name in predictions], fetch)
            for metric, labels, predictions in self._built_in
        ]
        if not self._users:
            return lambda: Note([tally() for tally in tallies], None)
        # In the outputs' dtype, since NDArrays of two dtypes cannot be compared.
        dtypes = {name: self._label_dtype if is_float(dtype) else dtype for name, dtype in self._model.dtypes.items()}
        labels = {name: feeds[name].astype(dtypes[name]) for name in self._model.labels}
        whole = {name: fetch(array) for name, array in named.items()}
        return lambda: Note([tally() for tally in tallies], (labels, {name: wait() for name, wait in whole.items()}))

    def record(self, note: Note) -> None:
        self.is_empty = False
        for (metric, _, _), tally in zip(self._built_in, note.tallies, strict=True):
            metric._absorb(tally)
        with cpu() as host:
            for user_metric in self._users:
                # Fresh copies for each, so that one metric's edits never reach another.
                user_metric.update_dict(
                    *({name: NDArray(a.copy(), host) for name, a in part.items()} for part in note.arrays or ())
                )

    def values(self) -> dict[str, float]:
        """By name. A name that is taken gets a number after it. There are none until a note is recorded."""
        if self.is_empty:
            return {}
        found: dict[str, float] = {}
        for name, value in (pair for metric in self._metrics for pair in metric.get_name_value()):
            candidates = (f"{name}_{number}" if number > 1 else str(name) for number in range(1, len(found) + 2))
            found[next(unused for unused in candidates if unused not in found)] = _number(name, value)
        return found

    def reset(self) -> None:
        self.is_empty = True
        for metric in self._metrics:
            metric.reset()


def _number(name: str, value: Any) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise ValueError(f"Metric {name!r} must give one number for each name, but it gave {value!r}.")
    return float(array.item())
