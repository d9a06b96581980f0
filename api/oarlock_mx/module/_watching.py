"""Rewriting a graph so that a monitor sees inside it, on whichever worker it runs."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from oarlock_engine.ir.arrays import Spec, is_float
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.operators.math.binary import ElementwiseAdd
from oarlock_engine.operators.shape.views import BlockGrad


class Watched(NamedTuple):
    graph: Graph
    inner_names: list[str]
    """Of the outputs that follow the model's own."""
    taps: dict[str, Entry]
    """Inputs of zeros, each added to one operand of one node, which is given. Their gradients are that node's."""


def watched(graph: Graph, specs: Mapping[Entry, Spec], trained: Collection[str], inputs_too: bool) -> Watched:
    """Keeping every result undoes fusion, so it is slow."""
    copies: dict[Node, Node] = {}
    learning: set[Node] = set()
    inner: list[tuple[str, Entry]] = []
    taps: dict[str, Entry] = {}

    def copied(entry: Entry) -> Entry:
        return Entry(copies.get(entry.node, entry.node), entry.output)

    for node in graph.nodes:
        if node.op is None:
            learning |= {node} if node.name in trained else set()
            continue
        operands = list(map(copied, node.inputs))
        if inputs_too:
            inner += [(f"{node.name}_{name}", entry) for name, entry in zip(node.op.input_names(), operands)]
        if not isinstance(node.op, BlockGrad) and any(entry.node in learning for entry in node.inputs):
            learning.add(node)
            for at, name in _gradient_names(node).items():
                source = graph.canonical(node.inputs[at])
                if is_float(specs[source].dtype) and name not in taps:
                    taps[name] = source
                    operands[at] = Entry(Node(f"{name}_tap", ElementwiseAdd(), (operands[at], Entry(Node(name)))))
        copies[node] = Node(node.name, node.op, tuple(operands), node.attributes)
        inner += [(entry.name, entry) for entry in copies[node].visible_entries()]
    shown = (Entry(Node(name, BlockGrad(), (entry,))) for name, entry in inner)
    return Watched(Graph([*map(copied, graph.outputs), *shown]), [name for name, _ in inner], taps)


def _gradient_names(node: Node) -> dict[int, str]:
    """MXNet's, by the position of the operand."""
    positions = [at for at in range(len(node.inputs)) if at not in node.aux_positions()]
    return {at: f"{node.name}_backward_output{at if len(positions) > 1 else ''}" for at in positions}
