"""What a job's graph needs and gives, worked out from one batch of its data."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from oarlock_engine.compiler.pruning import trace_gradients
from oarlock_engine.compiler.tasks import lower
from oarlock_engine.ir.arrays import FLOAT32, DType, Shape, Spec, is_float
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.inference import infer_specs
from oarlock_engine.ir.operator import IndexRange
from oarlock_engine.ir.uses import label_like, used_variables, uses_of_variables
from oarlock_engine.support.errors import did_you_mean
from oarlock_jobs.spec.picked_labels import PickedLabels, out_of_range

_EXACT_IN_FLOAT32 = 2**24
_CHECKED_AT_A_TIME = 2**22


class ModelSpecs:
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
