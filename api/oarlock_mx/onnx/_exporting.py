"""From a training symbol to the graph that is exported: without labels, and without custom operators."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_engine.formats.onnx import comparing, exporting
from oarlock_engine.formats.onnx.example_shapes import example_shapes
from oarlock_engine.formats.onnx.predictions import is_head, labels_of, predictions
from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, Shape, Spec, as_dtype, is_complete, is_float
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.inference import infer_dtypes, infer_shapes
from oarlock_engine.ir.uses import label_like
from oarlock_engine.support.errors import did_you_mean
from oarlock_mx import symbol as sym
from oarlock_mx._custom import Custom, seeded_apart
from oarlock_mx.base import MXNetError
from oarlock_mx.symbol.symbol import Group, Symbol

Translations = Mapping[str, Callable[..., Any]]
"""By `op_type`: from a custom operator's inputs, as symbols, and its keywords, as text, to its outputs."""

_USUAL_HEADS: Sequence[Callable[[Symbol], Symbol]] = (
    lambda x: x,
    lambda x: sym.softmax(x, axis=1),
    lambda x: sym.softmax(x, axis=-1),
    lambda x: sym.sigmoid(x),
    lambda x: sym.log_softmax(x, axis=1),
    lambda x: sym.log_softmax(x, axis=-1),
    lambda x: sym.tanh(x),
    lambda x: sym.relu(x),
    lambda x: sym.exp(x),
)
"""What the forward of a custom loss usually gives."""
_SPREAD = 4.0


def export(
    symbol: Symbol,
    weights: Mapping[str, np.ndarray],
    path: str | os.PathLike[str],
    inputs: Mapping[str, Any],
    dtypes: Mapping[str, Any],
    translations: Translations,
    dropped_suffix: str = "",
) -> exporting.Exported:
    """Each of the `inputs` is a shape, or an array to check the file on."""
    graph = symbol._graph
    if unknown := [name for name in (*inputs, *dtypes) if name not in graph.variables]:
        free = [name for name in graph.variables if name not in weights]
        raise MXNetError(f"The model has no input {unknown[0]!r}. {did_you_mean(unknown[0], free)}")
    # Some old checkpoints hold a stale batch among their weights.
    stale = {"data", *label_like(graph), *inputs}
    weights = {name: np.asarray(weights[name]) for name in graph.variables if name in weights and name not in stale}
    _require_weights(graph, weights, inputs)
    labels, weight_shapes = labels_of(graph, weights), {name: values.shape for name, values in weights.items()}
    labels -= set(inputs) - set(label_like(graph))
    samples = {name: np.asarray(given) for name, given in inputs.items() if hasattr(given, "shape")}
    given = {name: samples[name].shape if name in samples else _shape(name, inputs[name]) for name in inputs}

    outline = _Customs(graph, translations, None)
    rough = Graph(predictions(graph, labels, weights, outline.replaced).values())
    outline.require_all_translated(rough)
    shapes = example_shapes(rough, given, weight_shapes)
    customs = _Customs(graph, translations, shapes | weight_shapes)
    outputs = predictions(graph, labels, weights, customs.replaced)
    customs.require_all_translated(final := Graph(outputs.values()))

    chosen = {name: FLOAT32 if each.dtype == FLOAT64 else each.dtype for name, each in samples.items()}
    chosen |= {name: as_dtype(dtype) for name, dtype in dtypes.items()}
    declared = {name: dtype for name, dtype in chosen.items() if name in final.variables}
    found = infer_dtypes(final, declared, _usual_dtype(final, weights))
    specs = {
        name: Spec(shape, found[Entry(final.variables[name])])
        for name, shape in shapes.items()
        if name in final.variables
    }
    samples = {name: values.astype(specs[name].dtype) for name, values in samples.items() if name in specs}
    names = [name.removesuffix(dropped_suffix) for name in outputs]
    return exporting.export(final, weights, specs, names, Path(path), samples)


def _shape(name: str, given: Any) -> Shape:
    if not isinstance(given, tuple | list) or not all(isinstance(n, int | np.integer) and n > 0 for n in given):
        raise MXNetError(f"The input {name!r} needs an array, or a shape of positive whole numbers, not {given!r}.")
    return tuple(map(int, given))


def _require_weights(graph: Graph, weights: Mapping[str, np.ndarray], inputs: Mapping[str, Any]) -> None:
    """One that is missing would otherwise become an input."""
    roles = ("weight", "bias", "gamma", "beta", "parameters", "moving_mean", "moving_var")
    needed = {
        entry.name
        for node in graph.nodes
        if node.op
        for role, entry in zip(node.op.input_names(), node.inputs)
        if role in roles and entry.node.op is None
    }
    if missing := sorted(needed - weights.keys() - inputs.keys()):
        raise MXNetError(f"The weights lack {', '.join(missing[:8])}{', ...' * (len(missing) > 8)}.")


def _usual_dtype(graph: Graph, weights: Mapping[str, np.ndarray]) -> Any:
    """Of inputs that declare none: float32, unless the first weight is wider. Half precision is always declared."""
    first = next((weights[name].dtype for name in graph.variables if name in weights), FLOAT32)
    return first if is_float(first) and first.itemsize > FLOAT32.itemsize else FLOAT32


class _Customs:
    """Before the variables' shapes are `known`, nothing can be run, and a loss is taken to pass its prediction on."""

    def __init__(self, graph: Graph, translations: Translations, known: Mapping[str, Shape] | None) -> None:
        # One that chooses targets wants no gradient either, but is no loss.
        self._inner = {each.node for node in graph.nodes if node.op and not node.op.is_view for each in node.inputs}
        self._translations = translations
        self._known = known

    def replaced(self, node: Node, inputs: Sequence[Entry | None]) -> Sequence[Entry | None]:
        op = node.op
        assert isinstance(op, Custom)
        nothing: list[Entry | None] = [None] * len(op.output_names())
        is_loss = bool(inputs and inputs[0]) and is_head(node) and node not in self._inner
        if op.op_type in self._translations and (None not in inputs or is_loss):
            return self._translated(node, op, inputs)
        if is_loss:
            found = self._of_head(node, inputs) if self._known else [inputs[0], *nothing[1:]]
            if found is not None:
                return found
        elif None in inputs:
            return nothing
        copy = Node(node.name, op, tuple(each or Entry(Node(f"{node.name}_label")) for each in inputs))
        return [Entry(copy, index) for index in range(len(nothing))]

    def require_all_translated(self, graph: Graph) -> None:
        left = {node.op.op_type: node.name for node in graph.nested_nodes() if isinstance(node.op, Custom)}
        if left:
            listed = ", ".join(f"{op_type!r} (node {name!r})" for op_type, name in left.items())
            raise MXNetError(
                f"ONNX cannot run the custom operator{'s' * (len(left) > 1)} {listed}. Give a translation into "
                "built-in operators, as docs/onnx.md shows, or export an earlier layer."
            )

    def _translated(self, node: Node, op: Custom, inputs: Sequence[Entry | None]) -> Sequence[Entry | None]:
        def build(entries: Sequence[Entry | None]) -> Sequence[Entry]:
            arguments = (entry and Symbol(Graph([entry])) for entry in entries)
            made = self._translations[op.op_type](*arguments, **dict(op.arguments))
            made = Group(list(made)) if isinstance(made, list | tuple) else made
            if not isinstance(made, Symbol) or len(made._graph.outputs) != len(op.output_names()):
                raise MXNetError(f"The translation of {op.op_type!r} must give {len(op.output_names())} symbol(s).")
            return made._graph.outputs

        if self._known:
            variables, values = self._trial(node, [each is None for each in inputs])
            own = comparing.own_outputs(
                Graph(build([own and each for own, each in zip(inputs, variables)])), {}, values
            )
            if not all(map(_are_close, self._run(node, variables, values), own)):
                raise MXNetError(f"The translation of {op.op_type!r} does not give what that operator does.")
        return build(inputs)

    def _of_head(self, node: Node, inputs: Sequence[Entry | None]) -> list[Entry | None] | None:
        """Its Python cannot be read, so it is run. None if it gives a prediction that is not a usual one."""
        is_label, found = [each is None for each in inputs], list[Entry | None]()
        variables, values = self._trial(node, is_label)
        changed = values | {each.name: values[each.name] + 1 for each, label in zip(variables, is_label) if label}
        heads = [
            (
                head,
                comparing.own_outputs(
                    Graph(head(sym.identity(Symbol(Graph(variables[:1]))))._graph.outputs), {}, values
                )[0],
            )
            for head in (
                _USUAL_HEADS if values[variables[0].name].ndim > 1 else [_USUAL_HEADS[at] for at in (0, 3, 6, 7, 8)]
            )
        ]
        for output, other in zip(self._run(node, variables, values), self._run(node, variables, changed)):
            if not _are_close(output, other):
                found.append(None)
            elif head := next((head for head, gives in heads if _are_close(output, gives)), None):
                assert inputs[0] is not None
                found.append(head(Symbol(Graph([inputs[0]])))._graph.outputs[0])
            else:
                return None
        return found

    def _trial(self, node: Node, is_label: Sequence[bool]) -> tuple[list[Entry], dict[str, np.ndarray]]:
        """A variable for each of its inputs, and values for those."""
        assert self._known is not None
        # Only as far as this node: another operator may need its labels' shapes to be given.
        graph, rng = Graph(node.visible_entries()), np.random.default_rng(0)
        known = infer_shapes(graph, {name: shape for name, shape in self._known.items() if name in graph.variables})
        shapes = [known.get(graph.canonical(entry)) for entry in node.inputs]
        shapes = [shape if is_complete(shape) else (shapes[0] or ())[:1] for shape in shapes]
        values = {
            f"input{at}": (np.zeros(shape or ()) if label else rng.uniform(-_SPREAD, _SPREAD, shape)).astype(FLOAT32)
            for at, (shape, label) in enumerate(zip(shapes, is_label))
        }
        return [Entry(Node(name)) for name in values], values

    def _run(self, node: Node, variables: Sequence[Entry], values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        with seeded_apart(0):
            return comparing.own_outputs(
                Graph(Node(node.name, node.op, tuple(variables)).visible_entries()), {}, values
            )


def _are_close(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-4, atol=1e-5, equal_nan=True)
