"""Labels that reach `pick`, as those of Gluon's cross-entropy do. It clips them, and so trains on another class.

Programs also mark rows with a label such as -1 and multiply their loss by zero, which is no mistake. So a label out of
range is refused only if what it picks changes an output, which is found by running that part of the graph on the host.
"""

import bisect
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from cachetools import LRUCache

from oarlock_engine.backends.backend import PLANS_KEPT
from oarlock_engine.ir.arrays import Shape, Spec
from oarlock_engine.ir.devices import HOST
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.inference import infer_specs
from oarlock_engine.ir.operator import IndexRange
from oarlock_engine.operators.control_flow import ControlFlow
from oarlock_engine.runtime.eager import EagerCall

_PICKING = ("pick", "batch_take")
_LIKELIHOODS = ("softmax", "log_softmax", "log")
_STAND_IN, _OTHER = 0.5, 0.25
"""For values that the weights decide. Both can be probabilities."""

Values = dict[Entry, np.ndarray]


def out_of_range(values: np.ndarray, allowed: IndexRange) -> np.ndarray:
    valid = (values >= 0) & (values < allowed.size)
    if values.dtype.kind == "f":
        valid &= values == np.floor(values)
    if allowed.ignored is not None:
        valid |= values == allowed.ignored
    return ~valid


def _is_predictable(node: Node) -> bool:
    op = node.op
    return op is not None and not (op.is_random or op.runs_user_code or isinstance(op, ControlFlow))


class PickedLabels:
    def __init__(
        self, graph: Graph, inputs: Mapping[str, Spec], labels: Collection[str], parameters: Mapping[str, Spec]
    ) -> None:
        self._graph, self._inputs, self._parameters = graph, inputs, parameters
        self._inferred: LRUCache[object, Mapping[Entry, Spec]] = LRUCache(PLANS_KEPT)
        self._picks: dict[Node, list[str]] = {}
        """With the inputs that each one's index is computed from."""
        for node in graph.nodes:
            if node.op and node.op.name in _PICKING and getattr(node.op, "mode", "clip") == "clip":
                scores, index = node.inputs
                behind = Graph([index])
                names = list(behind.variables)
                is_fed = all(_is_predictable(each) if each.op else each.name in inputs for each in behind.nodes)
                is_likelihood = scores.node.op is not None and scores.node.op.name in _LIKELIHOODS
                if is_fed and names and (is_likelihood or set(names) & set(labels)):
                    self._picks[node] = names

    def check(self, feeds: Mapping[str, np.ndarray], rows: np.ndarray | None) -> None:
        """`feeds` may be a whole dataset, which is taken a batch at a time since the graph may fix that size."""
        if not self._picks:
            return
        first = next(iter(self._inputs))
        count, size = len(feeds[first]), self._inputs[first].shape[0]
        if count <= size or any(len(feeds[name]) != count for name in self._inputs):
            self._check_batch(feeds, self._specs({name: feeds[name].shape for name in self._inputs}), rows)
            return
        numbers = rows if rows is not None and len(rows) == count else np.arange(count)
        specs = self._specs({name: (size, *feeds[name].shape[1:]) for name in self._inputs})
        for start in range(0, count, size):
            part = slice(min(start, count - size), start + size)
            self._check_batch({name: feeds[name][part] for name in self._inputs}, specs, numbers[part])

    def _specs(self, shapes: Mapping[str, Shape]) -> Mapping[Entry, Spec]:
        key = tuple(shapes.items())
        if (specs := self._inferred.get(key)) is None:
            known = {**self._parameters, **self._inputs}
            dtypes = {name: spec.dtype for name, spec in known.items()}
            specs = infer_specs(self._graph, {name: spec.shape for name, spec in known.items()} | dict(shapes), dtypes)
            self._inferred[key] = specs
        return specs

    def _check_batch(
        self, feeds: Mapping[str, np.ndarray], specs: Mapping[Entry, Spec], rows: np.ndarray | None
    ) -> None:
        for node, names in self._picks.items():
            scores, index = map(self._graph.canonical, node.inputs)
            classes = specs[scores].shape[getattr(node.op, "axis", -1)]
            labels = self._computed([index], feeds, specs, {})[index].reshape(-1)
            wrong = np.flatnonzero(out_of_range(labels, IndexRange(classes)))
            if wrong.size and (at := self._first_that_counts(node, wrong, feeds, specs)) is not None:
                count = len(feeds[names[0]])
                row = at * count // labels.size
                row = row if rows is None or len(rows) != count else rows[row]
                source = " and ".join(map(repr, names))
                what = source if index.node.op is None else f"the label that is computed from {source}"
                raise ValueError(
                    f"{what} is {labels[at]:g} in row {row}, but {node} takes whole numbers from 0 to {classes - 1}. "
                    "To leave such a row out, give it a sample_weight of 0."
                )

    def _first_that_counts(
        self, pick: Node, wrong: np.ndarray, feeds: Mapping[str, np.ndarray], specs: Mapping[Entry, Spec]
    ) -> int | None:
        after = {pick}
        for node in self._graph.nodes:
            if any(entry.node in after for entry in node.inputs):
                after.add(node)
        if not all(map(_is_predictable, after)):
            return int(wrong[0])
        outputs = [entry for entry in self._graph.outputs if entry.node in after]

        def results(changed: int) -> list[np.ndarray]:
            picked = np.full(specs[Entry(pick)].shape, _STAND_IN, specs[Entry(pick)].dtype)
            picked.flat[wrong[:changed]] = _OTHER
            values = self._computed(outputs, feeds, specs, {Entry(pick): picked}, after)
            return [values[entry] for entry in outputs]

        plain = results(0)

        def counts(last: int) -> bool:
            return not all(np.array_equal(*pair, equal_nan=True) for pair in zip(plain, results(last + 1)))

        if not counts(len(wrong) - 1):
            return None
        return int(wrong[bisect.bisect_left(range(len(wrong) - 1), True, key=counts)])

    def _computed(
        self,
        wanted: Iterable[Entry],
        feeds: Mapping[str, np.ndarray],
        specs: Mapping[Entry, Spec],
        given: Values,
        always: Collection[Node] = (),
    ) -> Values:
        """Parameters, and the results of the nodes that take them, are stood in for. The nodes in `always` run."""
        values, needed, pending = dict(given), set(), list(wanted)
        while pending:
            entry = self._graph.canonical(pending.pop())
            node = entry.node
            if entry in values or node in needed:
                continue
            has_weights = any(source.node.op is None and source.name in self._parameters for source in node.inputs)
            if node.op is None and node.name in self._inputs:
                values[entry] = np.asarray(feeds[node.name], specs[entry].dtype)
            elif node in always or (_is_predictable(node) and not has_weights):
                needed.add(node)
                pending += node.inputs
            else:
                values[entry] = np.full(specs[entry].shape, _STAND_IN, specs[entry].dtype)
        for node in filter(needed.__contains__, self._graph.nodes if needed else ()):
            assert node.op is not None
            arrays = EagerCall(
                node.op, HOST, [values[self._graph.canonical(entry)] for entry in node.inputs]
            ).take_outputs()
            values.update(zip(node.visible_entries(), arrays))
        return values
