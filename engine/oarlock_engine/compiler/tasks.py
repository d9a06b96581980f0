"""A graph with every shape and dtype known, as a list that passes can edit."""

import dataclasses
from collections.abc import Mapping

from oarlock_engine.ir.arrays import DType, Spec
from oarlock_engine.ir.graph import Entry, Graph
from oarlock_engine.ir.operator import Operator
from oarlock_engine.ir.registry import find_operator


@dataclasses.dataclass(eq=False)
class Slot:
    """An array that a variable or a task provides."""

    spec: Spec


@dataclasses.dataclass(eq=False)
class NodeTask:
    label: str
    """What errors and warnings call it."""
    op: Operator
    inputs: list[Slot]
    outputs: list[Slot]
    position: int = -1
    """Its node's place in the graph, under which its state is kept from plan to plan."""


@dataclasses.dataclass
class TaskList:
    tasks: list[NodeTask]
    variables: dict[str, Slot]
    outputs: list[Slot]


def cast_task(label: str, source: Slot, dtype: DType) -> NodeTask:
    cast = find_operator("Cast").parse({"dtype": dtype})
    return NodeTask(label, cast, [source], [Slot(Spec(source.spec.shape, dtype))])


def lower(graph: Graph, specs: Mapping[Entry, Spec], stored: Mapping[str, DType]) -> TaskList:
    """The graph's tasks. A variable that is `stored` in another dtype than the graph's is cast on its way in."""
    slots = {entry: Slot(spec) for entry, spec in specs.items()}
    lowered = TaskList([], {}, [])
    for position, node in enumerate(graph.nodes):
        if node.op is not None:
            inputs = [slots[graph.canonical(entry)] for entry in node.inputs]
            outputs = [slots[Entry(node, index)] for index in range(len(node.op.output_names()))]
            lowered.tasks.append(NodeTask(repr(node), node.op, inputs, outputs, position))
        elif node.name not in lowered.variables:
            shape, dtype = specs[Entry(node)]
            slot = lowered.variables[node.name] = slots[Entry(node)] = Slot(Spec(shape, stored.get(node.name, dtype)))
            if slot.spec.dtype != dtype:
                lowered.tasks.append(cast_task(repr(node), slot, dtype))
                slots[Entry(node)] = lowered.tasks[-1].outputs[0]
    lowered.outputs = [slots[graph.canonical(entry)] for entry in graph.outputs]
    return lowered
