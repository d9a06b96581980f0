"""Operators that stand for several others, which are chosen once their inputs' shapes and dtypes are known."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from oarlock_engine.ir.arrays import Spec
from oarlock_engine.ir.graph import Entry, Graph, Node, blaming
from oarlock_engine.ir.operator import Arrays, Call, Operator
from oarlock_engine.support.errors import EngineError

READERS: dict[str, Callable[[str, Mapping[str, str], Sequence[Entry]], Sequence[Entry]]] = {}
"""For the operators of MXNet's that composites stand for: a node's outputs, from its name, attributes and inputs."""


class Spelling(NamedTuple):
    """The node that MXNet has for a composite."""

    operator: str
    attributes: dict[str, str]
    order: Sequence[int]
    """The composite's inputs, in the order that it takes them."""


class Composite(Operator):
    """It has rules, and no kernel. One that `is_random` expands to exactly one operator that is."""

    def expansion(self, name: str, inputs: Sequence[Entry], specs: Sequence[Spec]) -> Sequence[Entry]:
        """Its outputs, from new nodes that read every one of `inputs`."""
        raise NotImplementedError

    def spelling(self) -> Spelling | None:
        """None if MXNet has no such node. Only Oarlock can then read the file."""
        return None

    def differentiable_inputs(self) -> Sequence[bool]:
        return [True] * len(self.input_names())

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        raise EngineError("it runs only in a planned graph.")


def has_composites(graph: Graph) -> bool:
    return any(isinstance(node.op, Composite) for node in graph.nodes)


def expanded(graph: Graph, specs: Mapping[Entry, Spec]) -> Graph:
    """It has the same variables, and gives the same outputs for inputs of these specs."""
    made: dict[Entry, Entry] = {}
    for node in graph.nodes:
        inputs = tuple(made[entry] for entry in node.inputs)
        if node.op is None:
            outputs: Sequence[Entry] = [Entry(node)]
        elif isinstance(node.op, Composite):
            with blaming(node):
                outputs = node.op.expansion(node.name, inputs, [specs[graph.canonical(each)] for each in node.inputs])
        else:
            copy = Node(node.name, node.op, inputs, node.attributes)
            outputs = [Entry(copy, index) for index in range(len(node.op.output_names()))]
        made.update((Entry(node, index), output) for index, output in enumerate(outputs))
    return Graph(made[entry] for entry in graph.outputs)
