"""Cutting a graph into parts that are planned apart: between contexts, and where values decide a shape."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oarlock_engine.ir.graph import Entry, Graph, Node, blaming
from oarlock_engine.operators.shape.indexing import BooleanMask
from oarlock_mx._compiled import CompiledGraph
from oarlock_mx.context import Context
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
        return CompiledGraph(graph)
    is_alone = all(entry.node in graph.dynamic_nodes[:1] for entry in graph.outputs) and not any(
        entry.node.op for entry in graph.dynamic_nodes[0].inputs
    )
    return _Selection(graph) if is_alone else _PartedGraph(graph)


class _Selection(CompiledGraph):
    """A `boolean_mask` of two variables."""

    def __call__(self, inputs: Mapping[str, NDArray], weights: Mapping[str, NDArray], ctx: Context) -> list[NDArray]:
        (node,), given = self._graph.dynamic_nodes, {**inputs, **weights}
        assert isinstance(node.op, BooleanMask)
        data, index = (given[entry.name] for entry in node.inputs)
        with blaming(node):
            return [boolean_mask(data, index, node.op.axis) for _ in self._graph.outputs]


class _PartedGraph(CompiledGraph):
    """Each part is a step of the tape, and is planned when the shapes of its inputs are known."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._parts = graph_parts(graph, dict.fromkeys(graph.nodes) | {node: node for node in graph.dynamic_nodes})

    def __call__(self, inputs: Mapping[str, NDArray], weights: Mapping[str, NDArray], ctx: Context) -> list[NDArray]:
        graph = self._graph
        known = {Entry(graph.variables[name]): array for name, array in {**inputs, **weights}.items()}
        for part in self._parts:
            fed = {name: known[entry] for name, entry in part.inputs.items() if name not in weights}
            bound = {name: weights[name] for name in part.inputs if name in weights}
            known.update(zip(part.outputs, part.compiled(fed, bound, ctx)))
        return [known[entry] if entry.node.op else known[graph.canonical(entry)].copy() for entry in graph.outputs]
