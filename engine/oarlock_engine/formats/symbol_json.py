"""`-symbol.json` files, as every MXNet version wrote them. They are written as 1.9.1 does."""

import contextlib
import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import oarlock_engine.operators  # noqa: F401 (registers them)
from oarlock_engine.formats.pointers import refuse_lfs_pointer
from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.attributes import parse_attribute
from oarlock_engine.ir.composites import READERS, Composite
from oarlock_engine.ir.graph import ANNOTATION_NAMES, Entry, Graph, Node, annotation_key, blaming, implicit_variable
from oarlock_engine.ir.registry import find_operator
from oarlock_engine.operators.control_flow import ControlFlow
from oarlock_engine.runtime.bodies import Body
from oarlock_engine.support.errors import EngineError, FormatError

_WRITTEN_VERSION = 10901
_DEEPEST_NESTING = 64
_RECTIFIED = {"_contrib_BatchNormWithReLU": "BatchNorm"}
"""Operators that are read as another and a relu, which a plan fuses again."""
_COUNTS = {"num_outputs": 1, "sections": 1, "num_arrays": 1, "num_weights": 1, "num_layers": 1, "max_displacement": 2}
"""Attributes that make lists of their own length, or of a power of it."""
_ORIGINAL = "__composite__"
"""The annotation in which a node that is spelled for MXNet keeps what it was, since the two may promote differently."""


def graph_to_json(graph: Graph, numpy_shapes: bool = False) -> str:
    """A file has one convention for shapes. It is NumPy's if that is asked for, or if any node needs it."""
    numpy_shapes = numpy_shapes or any(
        node.op.has_numpy_shapes or isinstance(node.op, Composite)
        if node.op
        else legacy_shapes.IS_NUMPY in node.attributes
        for node in graph.nested_nodes()
    )
    convention = {"is_np_shape": ["int", 1]} if numpy_shapes else {}
    rest = _described(graph, numpy_shapes) | {"attrs": convention | {"mxnet_version": ["int", _WRITTEN_VERSION]}}
    nodes = ",\n".join(f"    {json.dumps(node, ensure_ascii=False)}" for node in rest.pop("nodes"))
    fields = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in rest.items())
    return f'{{\n  "nodes": [\n{nodes}\n  ],\n{fields}\n}}'


def _described(graph: Graph, numpy_shapes: bool) -> dict[str, Any]:
    positions = {node: position for position, node in enumerate(graph.nodes)}

    def describe(node: Node) -> dict[str, Any]:
        aux = node.aux_positions()
        described: dict[str, Any] = {"op": node.op.name if node.op else "null", "name": node.name}
        if attributes := legacy_shapes.written_as_numpy(node.attributes, node.op) if numpy_shapes else node.attributes:
            described["attrs"] = dict(sorted(attributes.items()))
        # The third number counts the writes to an input: one for an auxiliary state.
        described["inputs"] = [
            [positions[entry.node], entry.output, int(index in aux)] for index, entry in enumerate(node.inputs)
        ]
        if node.subgraphs:
            described["subgraphs"] = [_described(subgraph, numpy_shapes) for subgraph in node.subgraphs]
        if isinstance(node.op, Composite) and (spelling := node.op.spelling()):
            original = json.dumps([node.op.name, described["attrs"], spelling.order])
            described["op"], described["attrs"] = spelling.operator, spelling.attributes | {_ORIGINAL: original}
            described["inputs"] = [described["inputs"][at] for at in spelling.order]
        return described

    output_counts = (len(node.op.output_names()) if node.op else 1 for node in graph.nodes)
    return {
        "nodes": [describe(node) for node in graph.nodes],
        "arg_nodes": [position for node, position in positions.items() if node.op is None],
        "node_row_ptr": [0, *itertools.accumulate(output_counts)],
        "heads": [[positions[entry.node], entry.output, 0] for entry in graph.outputs],
    }


def _parsed(text: str | bytes, source: str) -> dict[str, Any]:
    refuse_lfs_pointer(text, source)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{source} is not a symbol file: its JSON is broken ({error}).") from None
    _check_outline(document, source, 0)
    return document


def _check_outline(document: Any, source: str, depth: int) -> None:
    if not isinstance(document, dict) or not all(isinstance(document.get(key), list) for key in ("nodes", "heads")):
        problem = "is damaged: a subgraph" if depth else "is not a symbol file: it"
        raise FormatError(f"{source} {problem} has no list of nodes and heads.")
    if depth > _DEEPEST_NESTING:
        raise FormatError(f"{source} has subgraphs more than {_DEEPEST_NESTING} deep.")
    for node in document["nodes"]:
        if not isinstance(node, dict) or not isinstance(node.get("op"), str):
            raise FormatError(f"{source} is damaged: a node has no operator.")
        if not isinstance(node.setdefault("subgraphs", []), list):
            raise FormatError(f"{source} is damaged: a node's subgraphs are not a list.")
        for subgraph in node["subgraphs"]:
            _check_outline(subgraph, source, depth + 1)
        if isinstance(node.get("attrs"), dict) and _ORIGINAL in node["attrs"]:
            _restore_composite(node, source)


def _restore_composite(node: dict[str, Any], source: str) -> None:
    try:
        name, attributes, order = json.loads(node["attrs"][_ORIGINAL])
        inputs = [node["inputs"][order.index(at)] for at in range(len(node["inputs"]))]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise FormatError(f"{source} is damaged: a node's {_ORIGINAL} does not describe it.") from None
    node.update(op=str(name), attrs=attributes, inputs=inputs)


class Outline(NamedTuple):
    """Of a symbol file, with its subgraphs."""

    operators: set[str]
    nodes: int
    """With the outputs, inputs and layers that each declares, which cost as much as nodes to build."""
    nesting: int


def outline(text: str | bytes, source: str) -> Outline:
    """Found without building any node."""
    nodes = [(node, 0) for node in _parsed(text, source)["nodes"]]
    for node, depth in nodes:
        nodes.extend((inner, depth + 1) for subgraph in node["subgraphs"] for inner in subgraph["nodes"])
    operators = {_RECTIFIED.get(node["op"], node["op"]) for node, _ in nodes} - {"null", *READERS}
    return Outline(operators, sum(_weight(node) for node, _ in nodes), max((depth for _, depth in nodes), default=0))


def _weight(node: dict[str, Any]) -> int:
    weight = 1
    section: Any
    for section in (node.get(key) for key in ("param", "attr", "attrs")):
        for key in _COUNTS.keys() & section.keys() if isinstance(section, dict) else ():
            with contextlib.suppress(EngineError):
                weight += max(parse_attribute(key, int, str(section[key])) - 1, 0) ** _COUNTS[key]
    return weight


def graph_from_json(text: str | bytes, source: str) -> Graph:
    """The graph in `text`, which errors call `source`."""
    document = _parsed(text, source)
    settings = document.get("attrs")
    numpy_shapes = isinstance(settings, dict) and settings.get("is_np_shape") in (["int", 1], ["int", 2])
    with blaming(source):
        return Graph(_read_outputs(document, numpy_shapes))


def _read_outputs(document: dict[str, Any], numpy_shapes: bool) -> list[Entry]:
    nodes: list[Sequence[Entry]] = []
    for described in document["nodes"]:
        if described["op"] in READERS:
            nodes.append(_read_composite(described, nodes))
            continue
        node = _read_node(described, nodes, numpy_shapes)
        outputs = [Entry(node, index) for index in range(len(node.op.output_names()) if node.op else 1)]
        if described["op"] in _RECTIFIED:
            relu = legacy_shapes.parse(find_operator("relu"), {}, numpy_shapes)
            outputs[0] = Entry(Node(f"{node.name}_relu", relu, (outputs[0],)))
        nodes.append(outputs)
    if not document["heads"]:
        raise FormatError("it has no outputs.")
    return [_read_entry(head, nodes) for head in document["heads"]]


def _read_entry(described: Any, nodes: Sequence[Sequence[Entry]]) -> Entry:
    match described:
        case [int(position), int(output), *_] if 0 <= position < len(nodes) and 0 <= output < len(nodes[position]):
            return nodes[position][output]
    raise FormatError(f"{str(described)[:80]} is not an output of an earlier node.")


def _read_attributes(described: dict[str, Any]) -> dict[str, str]:
    # Before 0.9 an operator's own attributes were under "param", and "attr" held only annotations.
    is_oldest = "param" in described
    attributes = {}
    for section in ("param", "attr", "attrs"):
        values = described.get(section) or {}
        if not isinstance(values, dict):
            raise FormatError(f"its {section!r} is not a table of attributes.")
        for key, value in values.items():
            free_form = is_oldest and section == "attr" and described["op"] != "null"
            attributes[annotation_key(key) or (f"__{key}__" if free_form else key)] = str(value)
    return attributes


def _name_and_inputs(described: dict[str, Any], position: int) -> tuple[str, list[Any]]:
    name, listed = described.get("name"), described.get("inputs", [])
    if not isinstance(name, str) or not isinstance(listed, list):
        raise FormatError(f"node {position} has no name or no list of inputs.")
    return name, listed


def _read_composite(described: dict[str, Any], earlier: Sequence[Sequence[Entry]]) -> Sequence[Entry]:
    name, listed = _name_and_inputs(described, len(earlier))
    with blaming(f"{described['op']} {name!r}"):
        own = {key: value for key, value in _read_attributes(described).items() if not annotation_key(key)}
        return READERS[described["op"]](name, own, [_read_entry(entry, earlier) for entry in listed])


def _read_node(described: dict[str, Any], earlier: Sequence[Sequence[Entry]], numpy_shapes: bool) -> Node:
    name, listed = _name_and_inputs(described, len(earlier))
    with blaming(f"{described['op']} {name!r}"):
        attributes = _read_attributes(described)
        if described["op"] == "null":
            return Node(name, attributes=legacy_shapes.taken_as_numpy(attributes) if numpy_shapes else attributes)
        inputs = [_read_entry(entry, earlier) for entry in listed]
        operator = find_operator(_RECTIFIED.get(described["op"], described["op"]))
        for_inputs = _take_input_annotations(attributes)
        if operator.variadic:
            attributes["num_args"] = str(len(inputs))
        own: dict[str, Any] = {key: value for key, value in attributes.items() if not annotation_key(key)}
        if issubclass(operator, ControlFlow):
            own["bodies"] = tuple(Body(_read_outputs(subgraph, numpy_shapes)) for subgraph in described["subgraphs"])
        elif described["subgraphs"]:
            raise FormatError("it has subgraphs, which only a branch or a loop can have.")
        op = legacy_shapes.parse(operator, own, numpy_shapes)
        names = op.input_names()
        # Files from before 0.9 leave auxiliary states out.
        if len(inputs) == len(names) - len(op.aux_names()) and not described["subgraphs"]:
            inputs += [implicit_variable(name, op, aux, attributes) for aux in op.aux_names()]
        if len(inputs) != len(names):
            raise EngineError(f"it takes {len(names)} input(s), but has {len(inputs)}.")
        for input_name, entry in zip(names, inputs):
            if entry.node.op is None:
                entry.node.attributes.update(for_inputs.get(input_name, {}))
        return Node(name, op, tuple(inputs), attributes)


def _take_input_annotations(attributes: dict[str, str]) -> dict[str, dict[str, str]]:
    """Remove annotations such as `weight_lr_mult`, which old files put on the operator, and group them by input."""
    found: dict[str, dict[str, str]] = {}
    for key in list(attributes):
        for annotation in ANNOTATION_NAMES:
            if key.strip("_").endswith(f"_{annotation}") and key.startswith("__"):
                input_name = key.strip("_").removesuffix(f"_{annotation}")
                found.setdefault(input_name, {})[f"__{annotation}__"] = attributes.pop(key)
    return found


def bypass_losses(
    text: str, weights: Collection[str], known: Collection[str]
) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The document, with each custom output layer that takes a label, and is not `known`, replaced by its first input.

    Also each one's `op_type`, and the name of that input. What another unknown operator makes of labels is a label.
    """
    document, bypassed = _parsed(text, "The symbol's JSON"), []
    # A damaged document is for its reader to explain.
    with contextlib.suppress(LookupError, TypeError):
        nodes, has_weights = document["nodes"], list[bool]()
        read = {entry[0] for node in nodes for entry in node["inputs"]}
        for position, node in enumerate(nodes):
            sources = [has_weights[entry[0]] for entry in node["inputs"]]
            has_weights.append(any(sources) or node["name"] in weights)
            op_type = (node.get("attrs") or node.get("attr") or node.get("param") or {}).get("op_type")
            if node["op"] == "Custom" and op_type not in known and position not in read and not all(sources[1:]):
                first = node["inputs"][0]
                nodes[position] = {"op": "null", "name": node["name"], "inputs": []}
                heads = [first if head[0] == position else head for head in document["heads"]]
                document["heads"] = [head for at, head in enumerate(heads) if head not in heads[:at]]
                bypassed.append((str(op_type), nodes[first[0]]["name"]))
            elif node["op"] == "Custom" and op_type not in known and _reads_label(node, nodes):
                nodes[position] = {"op": "null", "name": f"{node['name']}_label", "inputs": []}
                for entry in (*document["heads"], *(entry for reader in nodes for entry in reader["inputs"])):
                    entry[1] = 0 if entry[0] == position else entry[1]
    return document, bypassed


def _reads_label(node: Mapping[str, Any], nodes: Sequence[Mapping[str, Any]]) -> bool:
    return any(nodes[entry[0]]["op"] == "null" and "label" in nodes[entry[0]]["name"] for entry in node["inputs"])
