"""What a training graph predicts: its outputs without its labels."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_engine.ir.operator import Arrays, Call, Operator, starts_gradients
from oarlock_engine.ir.recording.walking import translates, translation_of
from oarlock_engine.ir.uses import label_like
from oarlock_engine.operators.nn.losses import LabelledLoss
from oarlock_engine.support.errors import EngineError

Replacing = Callable[[Node, Sequence[Entry | None]], Sequence[Entry | None]]
"""From a custom operator's node and inputs to what stands for its outputs. None is what depends on a label."""
_BEFORE_A_LOSS = ("log_softmax", "log", "negative")


@dataclasses.dataclass(frozen=True)
class WithoutLabel(Operator):
    head: LabelledLoss

    same_shape = True
    name = "a loss head"

    @property
    def title(self) -> str:
        return self.head.title

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return self.head.forward(call, inputs)


@translates(WithoutLabel)
def _head(op: WithoutLabel, call: Call, inputs: Any) -> Any:
    translation = translation_of(op.head)
    return translation and translation(op.head, call, inputs)


def is_head(node: Node) -> bool:
    return node.op is not None and starts_gradients(node.op) and not node.op.backward_reads().gradients


def labels_of(graph: Graph, weights: Collection[str]) -> set[str]:
    """The inputs that are called labels, and those that meet no weight on their way into a loss and nowhere else."""
    meets_weight: set[Node] = set()
    called, needs_label = label_like(graph), set[Node]()
    for node in graph.nodes:
        sources = [entry.node for entry in node.inputs]
        if (node.op is None and node.name in called) or (not is_head(node) and needs_label.intersection(sources)):
            needs_label.add(node)
    # What a detector gives its metrics, such as the targets that it chose, is no prediction.
    shown = {entry.node for entry in graph.outputs if not is_head(entry.node)} - needs_label
    for node in reversed(graph.nodes):
        sources = [entry.node for entry in node.inputs]
        if node in meets_weight or any(source.op is None and source.name in weights for source in sources):
            meets_weight.update(sources)
        if node in shown:
            shown.update(sources[:1] if is_head(node) else sources)
    inputs = {node.name: node for node in graph.nodes if node.op is None and node.name not in weights}
    unused = set(inputs) - {node.name for node in meets_weight | shown if node.op is None} - {"data"}
    return {*called, *(unused if meets_weight else ())} & inputs.keys()


def predictions(
    graph: Graph, labels: Collection[str], weights: Collection[str], replacing: Replacing
) -> dict[str, Entry]:
    """By name. In place of a loss that needs its labels comes what it compares them with, unless that is there."""
    copies: dict[Entry, Entry | None] = {}
    for node in graph.nodes:
        inputs = [copies[entry] for entry in node.inputs]
        outputs = [Entry(node, index) for index in range(len(node.op.output_names()) if node.op else 1)]
        made: Sequence[Entry | None] = [None] * len(outputs)
        if node.op is None:
            made = made if node.name in labels else outputs
        elif node.op.runs_user_code and not node.subgraphs:
            made = replacing(node, inputs)
        elif isinstance(node.op, LabelledLoss) and inputs[0]:
            made = [Entry(Node(node.name, WithoutLabel(node.op), (inputs[0],)))]
        elif None not in inputs:
            again = Node(node.name, node.op, tuple(filter(None, inputs)), node.attributes)
            made = [Entry(again, entry.output) for entry in outputs]
        copies.update(zip(outputs, made, strict=True))
    kept = [(entry.name, copy) for entry in graph.outputs if (copy := copies[entry])]
    for lost in (entry for entry in graph.outputs if copies[entry] is None):
        there = set(Graph(entry for _, entry in kept).nodes)
        kept += [(entry.name, entry) for entry in _compared(lost, copies, weights) if entry.node not in there]
    if not kept:
        raise EngineError(f"All that the model computes depends on its labels, {', '.join(sorted(labels))}.")
    named: dict[str, Entry] = {}
    for name, entry in kept:
        named[name if name not in named else f"{name}_{len(named)}"] = entry
    return named


def _compared(loss: Entry, copies: Mapping[Entry, Entry | None], weights: Collection[str]) -> list[Entry]:
    """Where the model ends and the loss begins, in a graph that has the two in one."""

    def is_weight(node: Node) -> bool:
        return node.op is None and node.name in weights

    def way_back(entry: Entry) -> list[Entry]:
        """To the last layer that has weights."""
        way = [entry]
        while (inputs := way[-1].node.inputs) and not any(is_weight(each.node) for each in inputs):
            way.append(inputs[0])
        return way

    needing = [node for node in Graph([loss]).nodes if node.op and copies[Entry(node)] is None]
    edge = dict.fromkeys(copy for node in needing for entry in node.inputs if (copy := copies[entry]))
    ends: dict[Entry, list[Entry]] = {}
    for entry in edge:
        variables = Graph([entry]).variables
        if any(name in weights for name in variables) and any(name not in weights for name in variables):
            way = way_back(entry)
            # A loss may use its prediction in several forms. It is the last entry that they share.
            ends[way[-1]] = [each for each in ends.get(way[-1], way) if each in way]
    found = []
    for way in ends.values():
        found.append(next((each for each in way if each.node.op and each.node.op.name not in _BEFORE_A_LOSS), way[0]))
    return found
