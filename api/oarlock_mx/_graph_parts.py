"""Cutting a graph into parts that are planned apart: by context, where values decide a shape, and at sparse nodes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oarlock_engine.ir.graph import Entry, Graph, Node, blaming
from oarlock_engine.operators.shape.indexing import BooleanMask
from oarlock_mx import _tape
from oarlock_mx._compiled import CompiledGraph
from oarlock_mx._storage import GraphStorage
from oarlock_mx.context import Context
from oarlock_mx.ndarray import _invoking
from oarlock_mx.ndarray._masks import boolean_mask
from oarlock_mx.ndarray.ndarray import NDArray


class GraphPart(NamedTuple):
    place: Any
    compiled: CompiledGraph
    inputs: Mapping[str, Entry]
    """By the names that they have in the part."""
    outputs: Sequence[Entry]
    nodes: Sequence[Node]


def graph_parts(graph: Graph, places: Mapping[Node, Any]) -> list[GraphPart]:
    """In running order. A part has the nodes of one place that are as many crossings from the variables."""
    keys: dict[Node, tuple[int, Any]] = {}
    members: dict[tuple[int, Any], list[Node]] = {}
    for node in (node for node in graph.nodes if node.op):
        earlier = [keys[entry.node] for entry in node.inputs if entry.node.op]
        keys[node] = max((level + (place != places[node]) for level, place in earlier), default=0), places[node]
        members.setdefault(keys[node], []).append(node)
    crossing = [entry for node in keys for entry in node.inputs if keys.get(entry.node, keys[node]) != keys[node]]
    leaving = dict.fromkeys([*crossing, *graph.outputs])
    parts = []
    for key in sorted(members, key=lambda key: key[0]):
        inputs: dict[str, Entry] = {}
        copies: dict[Node, Node] = {}
        stand_ins: dict[Entry, Entry] = {}
        for node in members[key]:
            for entry in (entry for entry in node.inputs if entry.node not in copies and entry not in stand_ins):
                variable = Node(f"<{entry.name} {len(stand_ins)}>") if entry.node.op else entry.node
                inputs[variable.name], stand_ins[entry] = graph.canonical(entry), Entry(variable)
            operands = (stand_ins.get(entry) or Entry(copies[entry.node], entry.output) for entry in node.inputs)
            copies[node] = Node(node.name, node.op, tuple(operands), node.attributes)
        outputs = [entry for entry in leaving if entry.node in copies]
        compiled = runnable(Graph(Entry(copies[entry.node], entry.output) for entry in outputs))
        parts.append(GraphPart(key[1], compiled, inputs, outputs, members[key]))
    return parts


def runnable(graph: Graph) -> CompiledGraph:
    if not graph.dynamic_nodes:
        return _AnyStorage(graph)
    is_alone = all(entry.node in graph.dynamic_nodes[:1] for entry in graph.outputs) and not any(
        entry.node.op for entry in graph.dynamic_nodes[0].inputs
    )
    return _Selection(graph) if is_alone else _PartedGraph(graph, graph.dynamic_nodes)


class _AnyStorage(CompiledGraph):
    """A node that has a sparse form for the arrays of a call runs alone, as an imperative call. Plans stay dense."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._makes_sparse = any(node.op.makes_sparse for node in graph.nodes if node.op)
        self._cuts: dict[tuple[tuple[str, str], ...], Any] = {}

    def __call__(self, inputs: Mapping[str, NDArray], weights: Mapping[str, NDArray], ctx: Context) -> list[NDArray]:
        given = {**inputs, **weights}
        sparse = tuple([(name, array.stype) for name, array in given.items() if array._is_sparse])
        if not (sparse or self._makes_sparse):
            return super().__call__(inputs, weights, ctx)
        if sparse not in self._cuts:
            self._cuts[sparse] = self._cut(dict.fromkeys(given, "default") | dict(sparse))
        if isinstance(cut := self._cuts[sparse], _PartedGraph):
            return cut(inputs, weights, ctx)
        if cut is not None:
            operands = [given[entry.name] for entry in cut.inputs]
            return _invoking.run(NDArray, cut.op, ctx, operands) * len(self._graph.outputs)
        dense = {name: given[name].tostype("default") for name, _ in sparse}
        outputs = super().__call__(
            {**inputs, **dense}, {name: weights[name] for name in weights if name not in dense}, ctx
        )
        with _tape.modes(records=False):
            for name in dense.keys() & self._states:
                dense[name].copyto(given[name])
        return outputs

    def _cut(self, stypes: Mapping[str, str]) -> Any:
        """Its parts; or its one node, if that is sparse; or None, if no node is."""
        graph = self._graph
        if not (alone := list(GraphStorage(graph, stypes).forms)):
            return None
        is_one = all(entry.node is alone[0] for entry in graph.outputs)
        return (
            alone[0] if is_one and not any(entry.node.op for entry in alone[0].inputs) else _PartedGraph(graph, alone)
        )


class _Selection(CompiledGraph):
    """One node on variables, whose values decide its shapes. It is run at once."""

    def __call__(self, inputs: Mapping[str, NDArray], weights: Mapping[str, NDArray], ctx: Context) -> list[NDArray]:
        (node,), given = self._graph.dynamic_nodes, {**inputs, **weights}
        op: Any = node.op
        arrays = [given[entry.name] for entry in node.inputs]
        with blaming(node), ctx:
            results = (
                [boolean_mask(arrays[0], arrays[1], op.axis)] if isinstance(op, BooleanMask) else op.on_arrays(arrays)
            )
        outputs = self._graph.outputs
        found = [results[entry.output]._as_kind(arrays[0]._kind if arrays else NDArray) for entry in outputs]
        return [each.copy() if outputs[at] in outputs[:at] else each for at, each in enumerate(found)]


class _PartedGraph(CompiledGraph):
    """Each part is a step of the tape, and is planned when the shapes of its inputs are known."""

    def __init__(self, graph: Graph, alone: Sequence[Node]) -> None:
        super().__init__(graph)
        self._parts = graph_parts(graph, dict.fromkeys(graph.nodes) | {node: node for node in alone})

    def __call__(self, inputs: Mapping[str, NDArray], weights: Mapping[str, NDArray], ctx: Context) -> list[NDArray]:
        graph = self._graph
        known = {Entry(graph.variables[name]): array for name, array in {**inputs, **weights}.items()}
        for part in self._parts:
            fed = {name: known[entry] for name, entry in part.inputs.items() if name not in weights}
            bound = {name: weights[name] for name in part.inputs if name in weights}
            known.update(zip(part.outputs, part.compiled(fed, bound, ctx)))
        return [known[entry] if entry.node.op else known[graph.canonical(entry)].copy() for entry in graph.outputs]
