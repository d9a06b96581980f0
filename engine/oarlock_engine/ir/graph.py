"""Graphs: nodes that apply operators to the outputs of other nodes."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from oarlock_engine.ir.operator import Operator
from oarlock_engine.support.errors import EngineError

ANNOTATION_NAMES = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")
"""Annotations that may be written without their underscores."""
next_serial = itertools.count().__next__
"""Numbers nodes as they are made, which tells those made inside a loop's body from those that it found."""


def annotation_key(name: str) -> str | None:
    """The `__key__` under which an attribute is stored if it annotates a node; None if it is the operator's."""
    if name in ANNOTATION_NAMES:
        return f"__{name}__"
    return name if len(name) > 4 and name.startswith("__") and name.endswith("__") else None


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """An operator applied to inputs or, with no operator, a variable."""

    name: str
    op: Operator | None = None
    inputs: tuple["Entry", ...] = ()
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)
    """The operator's attributes as written, and annotations such as `__lr_mult__`."""
    serial: int = dataclasses.field(default_factory=next_serial, init=False)

    def __repr__(self) -> str:
        return f"{self.op.title if self.op else 'Variable'} {self.name!r}"

    @property
    def subgraphs(self) -> list["Graph"]:
        return list(self.op.subgraphs()) if self.op else []

    def aux_positions(self) -> Sequence[int]:
        """The inputs that it updates. They come last, except where a body decides the order."""
        aux = self.op.aux_names() if self.op else ()
        if self.op and self.subgraphs:
            return [at for at, name in enumerate(self.op.input_names()) if name in aux]
        return range(len(self.inputs) - len(aux), len(self.inputs))

    def visible_entries(self) -> list["Entry"]:
        return [Entry(self, index) for index in range(self.op.visible_outputs() if self.op else 1)]


class Entry(NamedTuple):
    """One output of a node."""

    node: Node
    output: int = 0

    @property
    def name(self) -> str:
        op = self.node.op
        return f"{self.node.name}_{op.output_names()[self.output]}" if op else self.node.name


def implicit_variable(node_name: str, op: Operator, input_name: str, attributes: Mapping[str, str]) -> Entry:
    """The variable that stands in for an input that was not given. It inherits the node's attributes."""
    inherited = dict(attributes)
    if input_name in op.initializers:
        inherited.setdefault("__init__", op.initializers[input_name])
    return Entry(Node(f"{node_name}_{input_name}", attributes=inherited))


@contextlib.contextmanager
def blaming(culprit: object) -> Iterator[None]:
    """Say whose rule an `EngineError` came from."""
    try:
        yield
    except EngineError as error:
        error.args = (f"{culprit}: {error}",)
        raise


class Graph:
    """Everything that some outputs depend on. Variables with one name are one variable."""

    def __init__(self, outputs: Iterable[Entry]) -> None:
        self.outputs = tuple(outputs)

    @functools.cached_property
    def nodes(self) -> Sequence[Node]:
        """Each node after its inputs, in MXNet's order. Graphs can be deeper than Python's stack."""
        ordered: list[Node] = []
        seen: set[Node] = set()
        stack: list[tuple[Node | None, Iterator[Entry]]] = [(None, iter(self.outputs))]
        while stack:
            node, remaining = stack[-1]
            unseen = next((entry.node for entry in remaining if entry.node not in seen), None)
            if unseen is not None:
                seen.add(unseen)
                stack.append((unseen, iter(unseen.inputs)))
            else:
                stack.pop()
                if node is not None:
                    ordered.append(node)
        return ordered

    def nested_nodes(self) -> Iterator[Node]:
        """Its nodes, and those in the bodies of its branches and loops."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.nested_nodes()

    @functools.cached_property
    def dynamic_nodes(self) -> Sequence[Node]:
        return [node for node in self.nodes if node.op and node.op.has_dynamic_shape]

    @functools.cached_property
    def variables(self) -> dict[str, Node]:
        found: dict[str, Node] = {}
        for node in self.nodes:
            if node.op is None:
                found.setdefault(node.name, node)
        return found

    @functools.cached_property
    def aux_names(self) -> Sequence[str]:
        updated = (node.inputs[at].node for node in self.nodes for at in node.aux_positions())
        mutated = {node.name for node in updated if node.op is None}
        return [name for name in self.variables if name in mutated]

    @functools.cached_property
    def argument_names(self) -> Sequence[str]:
        aux = set(self.aux_names)
        return [name for name in self.variables if name not in aux]

    @property
    def output_names(self) -> Sequence[str]:
        return [entry.name for entry in self.outputs]

    def canonical(self, entry: Entry) -> Entry:
        """`entry`, or for a variable the first one that has its name."""
        return entry if entry.node.op else Entry(self.variables[entry.node.name])
