"""How a graph uses its variables, and which of them are labels."""

from collections.abc import Iterator, Sequence

from oarlock_engine.ir.graph import Entry, Graph, Node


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
