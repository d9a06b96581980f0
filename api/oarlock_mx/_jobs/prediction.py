"""Running a trained graph over data in this process, batch by batch, for its outputs or for its metrics."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.arrays import Shape, Spec, widened
from oarlock_engine.eager import starts_gradients
from oarlock_engine.executor import Executor
from oarlock_engine.graph import Entry, Graph, Node
from oarlock_engine.inference import infer_shapes, is_complete
from oarlock_engine.planning.planner import Planner
from oarlock_mx import metric
from oarlock_mx._custom import seeded_apart
from oarlock_mx._jobs import arguments, parameters
from oarlock_mx._jobs.data import Feeds
from oarlock_mx._jobs.model import Model, label_like
from oarlock_mx._jobs.recipe import require_count
from oarlock_mx._jobs.scoring import Scoreboard, flattened
from oarlock_mx.context import Context

_ADVICE = "Give it in a dict of arrays by name, or take an earlier layer with up_to."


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
            scores.record(scores.note(feeds, [outputs[index] for index in scores.wanted]))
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
            self._latest = {key: _Binding(self._graph, self.params, first.feeds[0], context)}
        binding = self._latest[key]
        return binding, (
            binding.checked(batch.feeds[0], batch.indices[0]) for batch in itertools.chain([first], batches)
        )

    def _by_name(self, data: Any) -> Any:
        """The weights are known here, so whatever else the graph takes is an input, however it is named."""
        inputs, labels = data if isinstance(data, tuple | list) and len(data) == 2 else (data, None)
        if hasattr(inputs, "shape") and not hasattr(inputs, "read"):
            inputs = {self._data_name(): inputs}
        if labels is None:
            return inputs
        if not isinstance(labels, Mapping):
            labels = dict.fromkeys(self._label_name(), labels) or labels
        return inputs, labels

    def _data_name(self) -> str:
        labels = label_like(self._graph)
        return "data" if "data" in self.inputs else next((name for name in self.inputs if name not in labels), "data")

    def _label_name(self) -> list[str]:
        """What the `y` of `(x, y)` is called; nothing if that is ambiguous. The graph need not take it at all."""
        names = label_like(self._graph) or [name for name in self.inputs if name != self._data_name()] or ["label"]
        return names if len(names) == 1 else []


class _Binding:
    """The outputs that these inputs decide, on one device."""

    def __init__(self, graph: Graph, params: Mapping[str, np.ndarray], sample: Feeds, context: Context) -> None:
        self._names, self._context = set(sample), context
        self.weight_shapes = {name: values.shape for name, values in params.items() if name not in sample}
        lacking = _lacking(graph, {*sample, *params})
        self._bind([entry for entry in graph.outputs if not lacking[entry.node]], params, sample)
        if self.model_outputs and (kept := self._unmoved_by_blanks(sample)) != self.model_outputs:
            self._bind(kept, params, sample)
        if not self.model_outputs:
            absent = [name for name in graph.variables if name not in sample and name not in params]
            raise ValueError(
                f"The model needs {', '.join(absent[:8])}{', ...' * (len(absent) > 8)}, and has no such weight. "
                f"The data has only {', '.join(sample)}. {_ADVICE}"
            )

    def checked(self, feeds: Feeds, rows: np.ndarray) -> Feeds:
        if set(feeds) != self._names:
            raise ValueError(f"One batch has {', '.join(sorted(self._names))}, but another has {', '.join(feeds)}.")
        self.model.check_values(self._completed(feeds), rows)
        return feeds

    def run(self, feeds: Feeds, blank: int = 0) -> list[np.ndarray]:
        device = self._context._device
        dtypes = self.model.dtypes
        fed = {name: values.astype(dtypes[name], copy=False) for name, values in self._completed(feeds, blank).items()}
        with self._context:
            outputs = [device.fetch(output)() for output in self._executor.forward(fed, is_train=False)]
        return [np.array(output, widened(output.dtype), order="C", ndmin=1) for output in outputs]

    def _bind(self, outputs: list[Entry], params: Mapping[str, np.ndarray], sample: Feeds) -> None:
        self.model_outputs = outputs
        if not outputs:
            return
        self.graph = graph = Graph(outputs)
        self.weight_shapes = {name: shape for name, shape in self.weight_shapes.items() if name in graph.variables}
        self._blanks = [name for name in graph.variables if name not in sample and name not in params]
        self._blank_shapes: dict[tuple[Shape, ...], dict[str, Shape]] = {}
        self.shapes = {name: values.shape for name, values in self._completed(sample).items()}
        self.model = Model(graph, self.shapes, (), self.weight_shapes)
        device = self._context._device
        weights = {
            name: device.array(params[name], parameters.stored_dtype(self.model, name)) for name in self.weight_shapes
        }
        self._executor = Executor(Planner(graph, device, self.model.dtypes), weights, {})

    def _completed(self, feeds: Feeds, blank: int = 0) -> Feeds:
        """Without what the graph does not take, and with a stand-in for each absent label."""
        given = {name: feeds[name] for name in self.graph.variables if name in feeds}
        key = tuple(values.shape for values in given.values())
        if self._blanks and key not in self._blank_shapes:
            found = infer_shapes(self.graph, self.weight_shapes | dict(zip(given, key)))
            shapes = {name: found.get(Entry(self.graph.variables[name]), ()) for name in self._blanks}
            self._blank_shapes = {
                key: {name: shape if is_complete(shape) else key[0][:1] for name, shape in shapes.items()}
            }
        return given | {name: np.full(self._blank_shapes[key][name], blank, np.float32) for name in self._blanks}

    def _unmoved_by_blanks(self, sample: Feeds) -> list[Entry]:
        """A built-in head ignores its label going forwards. Whether a user's does is found by trying two."""
        heads = [node for node in self.graph.nodes if node.op and node.op.runs_user_code and _is_head(node)]
        if not self._blanks or not heads:
            return self.model_outputs
        trials = []
        for blank in (0, 1):
            with seeded_apart(0):
                trials.append(self.run(sample, blank))
        return [
            entry
            for entry, one, other in zip(self.model_outputs, *trials)
            if np.allclose(one, other, rtol=1e-4, equal_nan=True)
        ]


class _Scored(Model):
    """A model whose labels need not be inputs of its graph, as those of an exported Gluon block are not."""

    def __init__(self, binding: _Binding, sample: Feeds, named_labels: Sequence[str]) -> None:
        super().__init__(binding.graph, binding.shapes, named_labels, binding.weight_shapes)
        self._outside = {name: Spec.of(values) for name, values in sample.items() if name not in self.graph.variables}
        self.labels = [*(name for name in self.labels if name in sample), *self._outside]
        self.dtypes |= dict.fromkeys(self._outside, np.dtype("float32"))

    def spec(self, variable: str) -> Spec:
        return super().spec(variable) if variable in self.graph.variables else self._outside[variable]


def _is_head(node: Node) -> bool:
    return node.op is not None and starts_gradients(node.op) and not node.op.backward_reads().gradients


def _lacking(graph: Graph, known: Collection[str]) -> dict[Node, bool]:
    """Whether each node's value depends on a variable that has none. A head's depends only on its first input."""
    lacking: dict[Node, bool] = {}
    for node in graph.nodes:
        used = node.inputs[:1] if _is_head(node) else node.inputs
        lacking[node] = any(lacking[entry.node] for entry in used) if node.op else node.name not in known
    return lacking
