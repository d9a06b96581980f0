"""What a job's graph needs and gives, worked out from one batch of its data."""

import difflib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from oarlock_engine.arrays import FLOAT32, DType, Shape, Spec, is_float
from oarlock_engine.graph import Entry, Graph, Node
from oarlock_engine.inference import infer_specs
from oarlock_engine.operators.base import IndexRange
from oarlock_engine.planning.pruning import trace_gradients
from oarlock_engine.planning.tasks import lower
from oarlock_mx._jobs.picked_labels import PickedLabels, out_of_range

_EXACT_IN_FLOAT32 = 2**24
_CHECKED_AT_A_TIME = 2**22


def origin(entry: Entry) -> Entry:
    """What `entry` is a reshaped or converted copy of."""
    while entry.node.op and (entry.node.op.is_view or entry.node.op.name == "Cast"):
        entry = entry.node.inputs[0]
    return entry


def uses_of_variables(graph: Graph) -> Iterator[tuple[str, Node, int]]:
    """Each variable's name, with a node that computes on it and which of that node's inputs it is."""
    for node in graph.nodes:
        if origin(Entry(node)).node is node:
            for position, entry in enumerate(node.inputs):
                if origin(entry).node.op is None:
                    yield origin(entry).node.name, node, position


def used_variables(graph: Graph) -> set[str]:
    uses = uses_of_variables(graph)
    return {name for name, node, at in uses if node.op and node.op.input_names()[at] not in node.op.unused_inputs()}


def heads_of_labels(graph: Graph, labels: Sequence[str]) -> list[tuple[str, str]]:
    """In the outputs' order, each output that takes one of these labels, or is named like one, after that label."""
    pairs = []
    for name, entry in zip(graph.output_names, graph.outputs):
        fed = {origin(source).node.name for source in origin(entry).node.inputs}
        own = [label for label in labels if label in fed or label == name.removesuffix("output") + "label"]
        pairs += [(own[0], name)] if len(own) == 1 else []
    return pairs


def label_like(graph: Graph) -> list[str]:
    """The variables that are called a label, by their own name or by an operator."""
    called = {name for name, node, at in uses_of_variables(graph) if node.op and "label" in node.op.input_names()[at]}
    return [name for name in graph.argument_names if name in called or name.endswith(("label", "labels"))]


def did_you_mean(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, list(known), n=1)
    listed = ", ".join(list(known)[:12]) + (", ..." if len(known) > 12 else "")
    return f"Did you mean {close[0]!r}?" if close else f"It has {listed}."


class Model:
    def __init__(
        self,
        graph: Graph,
        shapes: Mapping[str, Shape],
        named_labels: Collection[str],
        weight_shapes: Mapping[str, Shape] | None = None,
    ) -> None:
        """`shapes` are those of one shard's inputs, and `weight_shapes` those of a model that has been trained."""
        self.graph = graph
        for name in shapes:
            if name not in graph.argument_names:
                raise ValueError(
                    f"The data has {name!r}, but the symbol does not. {did_you_mean(name, graph.argument_names)}"
                )
        labels = label_like(graph)
        for name in [*labels, *(["data"] if "data" in graph.argument_names else [])]:
            if name not in shapes:
                raise ValueError(f"The symbol needs the input {name!r}, but the data has only {', '.join(shapes)}.")
        self.inputs = [name for name in graph.argument_names if name in shapes]
        self.labels = [name for name in self.inputs if name in labels or name in named_labels]

        known = {**shapes, **(weight_shapes or {})}
        self.specs = infer_specs(graph, known, {})
        self._ranges = list(self._index_ranges())
        exact = {name: np.dtype("int64") for name, _, allowed in self._ranges if allowed.size > _EXACT_IN_FLOAT32}
        if exact := {name: dtype for name, dtype in exact.items() if self.spec(name).dtype == FLOAT32}:
            self.specs = infer_specs(graph, known, exact)
        self.dtypes: dict[str, DType] = {name: self.spec(name).dtype for name in graph.variables}
        self.parameters = {name: self.spec(name) for name in graph.variables if name not in shapes}
        """Auxiliary states too."""

    def spec(self, variable: str) -> Spec:
        return self.specs[Entry(self.graph.variables[variable])]

    def output_specs(self) -> list[Spec]:
        return [self.specs[self.graph.canonical(entry)] for entry in self.graph.outputs]

    def trainable(self) -> list[str]:
        used = used_variables(self.graph)
        arguments = (name for name in self.graph.argument_names if name in self.parameters)
        return [name for name in arguments if name in used and is_float(self.dtypes[name])]

    def check_losses(self, trained: Sequence[str]) -> None:
        flow = trace_gradients(lower(self.graph, self.specs, {}), trained)
        for index in flow.heads:
            raise ValueError(
                f"Output {self.graph.output_names[index]!r} is not a loss, so it has no gradient to start from. Wrap "
                "it in MakeLoss or BlockGrad; or, if it is a custom loss, pass need_top_grad=False to CustomOpProp."
            )
        if not flow.needs_grad:
            raise ValueError("There is nothing to train: no loss reaches a parameter that is not frozen.")

    def check_names(self, names: Collection[str]) -> None:
        if set(names) != set(self.inputs):
            raise ValueError(f"Every batch needs the inputs {', '.join(self.inputs)}, but one has {', '.join(names)}.")

    def check_shapes(self, shapes: Mapping[str, Shape]) -> None:
        """That the same parameters serve inputs of these shapes."""
        self.check_names(shapes)
        infer_specs(self.graph, {**{name: spec.shape for name, spec in self.parameters.items()}, **shapes}, self.dtypes)

    def check_values(self, feeds: Mapping[str, np.ndarray], rows: np.ndarray | None = None) -> None:
        """That labels and indices are in range. A GPU would take any value without a word, so the host looks."""
        for name, node, allowed in self._ranges:
            values = np.asarray(feeds[name]).reshape(-1)
            for start in range(0, values.size, _CHECKED_AT_A_TIME):
                wrong = out_of_range(values[start : start + _CHECKED_AT_A_TIME], allowed)
                if wrong.any():
                    at = start + int(np.argmax(wrong))
                    row = at // (values.size // len(feeds[name]))
                    row = row if rows is None or len(rows) != len(feeds[name]) else rows[row]
                    raise ValueError(
                        f"{name!r} is {values[at]:g} in row {row}, but {node} takes whole numbers "
                        f"from 0 to {allowed.size - 1}."
                    )
        self._picked_labels.check(feeds, rows)

    @functools.cached_property
    def _picked_labels(self) -> PickedLabels:
        return PickedLabels(self.graph, {name: self.spec(name) for name in self.inputs}, self.labels, self.parameters)

    def _index_ranges(self) -> Iterator[tuple[str, Node, IndexRange]]:
        for name, node, position in uses_of_variables(self.graph):
            if node.op and name in self.inputs:
                ranges = node.op.index_ranges([self.specs[self.graph.canonical(entry)].shape for entry in node.inputs])
                if position in ranges:
                    yield name, node, ranges[position]
