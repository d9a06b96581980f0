"""Running a training graph without its labels: a loss head gets a blank, whose values it is taken to ignore."""

from collections.abc import Collection, Iterator, Sequence

from oarlock_engine.ir.arrays import Shape, is_complete
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.inference import infer_shapes
from oarlock_engine.ir.operator import starts_gradients

_MARK = "<absent> "


def computable(graph: Graph, known: Collection[str]) -> Graph:
    """The outputs that follow from the `known` variables, with blanks for whatever else their heads take."""
    copies: dict[Node, Node] = {}
    for node in graph.nodes:
        if node.op is None:
            if node.name in known:
                copies[node] = node
            continue
        is_head = starts_gradients(node.op) and not node.op.backward_reads().gradients
        if all(entry.node in copies for entry in (node.inputs[:1] if is_head else node.inputs)):
            inputs = tuple(
                Entry(copies[entry.node], entry.output)
                if entry.node in copies
                else Entry(Node(f"{_MARK}{node.name}_{role}"))
                for entry, role in zip(node.inputs, node.op.input_names())
            )
            copies[node] = Node(node.name, node.op, inputs, node.attributes)
    return Graph(Entry(copies[entry.node], entry.output) for entry in graph.outputs if entry.node in copies)


def reach_user_code(graph: Graph) -> bool:
    return any(head.op and head.op.runs_user_code for head, _ in _blanks(graph))


def shapes_of(graph: Graph, known: Sequence[tuple[str, Shape]]) -> dict[str, Shape]:
    """What each head says that it takes; or else one value for each row of its first input."""
    shapes: dict[str, Shape] = {}
    for head, blank in _blanks(graph):
        found = infer_shapes(graph, dict(known) | shapes)
        rows = found.get(graph.canonical(head.inputs[0]), ())[:1]
        shapes[blank.name] = found[blank] if is_complete(found.get(blank)) else rows
    return shapes


def _blanks(graph: Graph) -> Iterator[tuple[Node, Entry]]:
    for node in graph.nodes:
        for entry in node.inputs:
            if entry.node.op is None and entry.name.startswith(_MARK):
                yield node, graph.canonical(entry)
