"""Running a trained graph over data in this process, batch by batch, for its outputs or for its metrics."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.compiler import blanks
from oarlock_engine.compiler.planner import Planner
from oarlock_engine.ir.arrays import Spec, widened
from oarlock_engine.ir.graph import Entry, Graph
from oarlock_engine.ir.uses import label_like
from oarlock_engine.runtime.executor import GraphExecutor
from oarlock_jobs.spec import arguments, parameters
from oarlock_jobs.spec.data import Feeds
from oarlock_jobs.spec.model import ModelSpecs
from oarlock_jobs.spec.recipe import require_count
from oarlock_jobs.spec.scoring import Scoreboard
from oarlock_mx import metric
from oarlock_mx._custom import seeded_apart
from oarlock_mx.context import Context
from oarlock_mx.metric._composite import flattened


class Predictor:
    """Keeps the latest binding, so that further calls with the same inputs copy no weights and make no plans."""

    def __init__(self, graph: Graph, params: Mapping[str, np.ndarray]) -> None:
        self._graph = graph
        # Some old checkpoints hold a stale batch of data or labels among their weights.
        stale = {"data", *label_like(graph)}
        self.params = {name: params[name] for name in graph.variables if name in params and name not in stale}
        self.inputs = [name for name in graph.variables if name not in self.params]
        self._latest: dict[tuple[Context, frozenset[str]], _Binding] = {}

    def predict(self, data: Any, batch_size: int, context: Context) -> dict[str, np.ndarray]:
        binding, batches = self._start(data, batch_size, context)
        parts = list(zip(*map(binding.run, batches)))
        for name, arrays in zip(binding.model.graph.output_names, parts):
            if len(shapes := {array.shape[1:] for array in arrays}) > 1:
                raise ValueError(
                    f"The batches of {name!r} cannot be joined, since their rows have the shapes {sorted(shapes)}. "
                    "Predict one batch at a time."
                )
        return dict(zip(binding.model.graph.output_names, map(np.concatenate, parts)))

    def evaluate(self, data: Any, metrics: Any, batch_size: int, context: Context) -> dict[str, float]:
        if not (chosen := list(flattened(metric.create(() if metrics is None else metrics)))):
            raise ValueError("There is no metric to compute. Pass metrics, such as ['accuracy'].")
        binding, batches = self._start(data, batch_size, context)
        first = next(batches)
        named = list(data[1]) if isinstance(data, tuple | list) and isinstance(data[1], Mapping) else []
        model = _Scored(binding, first, [*named, *self._label_name()])
        if not model.labels and not all(isinstance(each, metric.Loss) for each in chosen):
            raise ValueError(f"The data has only {', '.join(first)}. Give the labels too, as in evaluate((x, y)).")
        scores = Scoreboard(model, chosen)
        scores.reset()
        for feeds in itertools.chain([first], batches):
            outputs = binding.run(feeds)
            scores.record(scores.start_note(feeds, outputs)())
        return scores.values()

    def _start(self, data: Any, batch_size: int, context: Context) -> tuple["_Binding", Iterator[Feeds]]:
        require_count("batch_size", batch_size)
        dataset = arguments.dataset("data", self._by_name(data), self._graph)
        if not len(dataset.source):
            raise ValueError("The data has no rows.")
        batches = dataset.batches(batch_size, shards=1, own=[0], shuffle=False, seed=0, epoch=0)
        first = next(batches)
        key = (context, frozenset(first.feeds[0]))
        if key not in self._latest:
            self._latest = {key: _bind(self._graph, self.params, first.feeds[0], context)}
        binding = self._latest[key]
        return binding, (
            binding.checked(batch.feeds[0], batch.indices[0]) for batch in itertools.chain([first], batches)
        )

    def _by_name(self, data: Any) -> Any:
        """The weights are known here, so whatever else the graph takes is an input, however it is named."""
        inputs, labels = data if isinstance(data, tuple | list) and len(data) == 2 else (data, None)
        if hasattr(inputs, "shape") and not hasattr(inputs, "read"):
            inputs = {self.data_name(): inputs}
        if labels is None:
            return inputs
        if not isinstance(labels, Mapping):
            labels = dict.fromkeys(self._label_name(), labels) or labels
        return inputs, labels

    def data_name(self) -> str:
        labels = label_like(self._graph)
        return "data" if "data" in self.inputs else next((name for name in self.inputs if name not in labels), "data")

    def _label_name(self) -> list[str]:
        """What the `y` of `(x, y)` is called; nothing if that is ambiguous. The graph need not take it at all."""
        names = label_like(self._graph) or [name for name in self.inputs if name != self.data_name()] or ["label"]
        return names if len(names) == 1 else []


class _Binding:
    """A graph on one device, for batches with the same names as `sample`."""

    def __init__(self, graph: Graph, params: Mapping[str, np.ndarray], sample: Feeds, context: Context) -> None:
        self.graph = graph
        self._names, self._context = set(sample), context
        self.weight_shapes = {
            name: params[name].shape for name in graph.variables if name in params and name not in sample
        }
        self._blank_shapes = functools.lru_cache(4)(functools.partial(blanks.shapes_of, graph))
        self.shapes = {name: values.shape for name, values in self._completed(sample).items()}
        self.model = ModelSpecs(graph, self.shapes, (), self.weight_shapes)
        device = context._device
        weights = {
            name: device.array(params[name], parameters.stored_dtype(self.model, name)) for name in self.weight_shapes
        }
        self._executor = GraphExecutor(Planner(graph, device, self.model.dtypes), weights, {})

    def checked(self, feeds: Feeds, rows: np.ndarray) -> Feeds:
        if set(feeds) != self._names:
            raise ValueError(f"One batch has {', '.join(sorted(self._names))}, but another has {', '.join(feeds)}.")
        self.model.check_values(self._completed(feeds), rows)
        return feeds

    def run(self, feeds: Feeds, blank: int = 0) -> list[np.ndarray]:
        device, dtypes = self._context._device, self.model.dtypes
        fed = {name: values.astype(dtypes[name], copy=False) for name, values in self._completed(feeds, blank).items()}
        with self._context:
            outputs = [device.fetch(output)() for output in self._executor.forward(fed, is_train=False)]
        return [np.array(output, widened(output.dtype), order="C", ndmin=1) for output in outputs]

    def outputs_that_ignore_blanks(self, sample: Feeds) -> tuple[Entry, ...]:
        """A built-in head ignores its label going forwards. Whether a user's does is found by trying two."""
        if not blanks.reach_user_code(self.graph):
            return self.graph.outputs
        trials = []
        for blank in (0, 1):
            with seeded_apart(0):
                trials.append(self.run(sample, blank))
        pairs = zip(self.graph.outputs, *trials)
        return tuple(entry for entry, one, other in pairs if np.allclose(one, other, rtol=1e-4, equal_nan=True))

    def _completed(self, feeds: Feeds, blank: int = 0) -> Feeds:
        """Without what the graph does not take, and with its blanks."""
        given = {name: feeds[name] for name in self.graph.variables if name in feeds}
        known = (*self.weight_shapes.items(), *((name, values.shape) for name, values in given.items()))
        return given | {name: np.full(shape, blank, np.float32) for name, shape in self._blank_shapes(known).items()}


def _bind(graph: Graph, params: Mapping[str, np.ndarray], sample: Feeds, context: Context) -> _Binding:
    """Only the outputs that these inputs decide."""
    outputs = blanks.computable(graph, {*sample, *params}).outputs
    if outputs:
        binding = _Binding(Graph(outputs), params, sample, context)
        if (outputs := binding.outputs_that_ignore_blanks(sample)) == binding.graph.outputs:
            return binding
    if outputs:
        return _Binding(Graph(outputs), params, sample, context)
    absent = [name for name in graph.variables if name not in sample and name not in params]
    raise ValueError(
        f"The model needs {', '.join(absent[:8])}{', ...' * (len(absent) > 8)}, but the data has only "
        f"{', '.join(sample)}, and the weights have no such name. Give it in a dict of arrays by name, or take an "
        "earlier layer with up_to."
    )


class _Scored(ModelSpecs):
    """A model whose labels need not be inputs of its graph, as those of an exported Gluon block are not."""

    def __init__(self, binding: _Binding, sample: Feeds, named_labels: Sequence[str]) -> None:
        super().__init__(binding.graph, binding.shapes, named_labels, binding.weight_shapes)
        self._outside = {name: Spec.of(values) for name, values in sample.items() if name not in self.graph.variables}
        self.labels = [*(name for name in self.labels if name in sample), *self._outside]
        self.dtypes |= dict.fromkeys(self._outside, np.dtype("float32"))

    def spec(self, variable: str) -> Spec:
        return super().spec(variable) if variable in self.graph.variables else self._outside[variable]
