"""A table or a drawing of a symbol's layers."""

import importlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_mx._calling import missing_attribute
from oarlock_mx.symbol.symbol import Symbol

__all__ = ["plot_network", "print_summary"]

_HEADINGS = ("Layer (type)", "Output Shape", "Param #", "Previous Layer")
_PARAMETER_ENDINGS = ("weight", "bias", "gamma", "beta")


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Any] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print each layer's output shape without the batch axis, its count of parameters, and the layers that feed it.

    `shape` has the inputs' shapes by name; without it nothing is counted. `positions` are where the columns end, in
    characters or as fractions of the line.
    """
    if not isinstance(symbol, Symbol):
        raise TypeError(f"print_summary takes a Symbol, not {type(symbol).__name__}.")
    ends = [int(end * line_length if positions[-1] <= 1 else end) for end in positions]
    graph, shapes = symbol._graph, {} if shape is None else _all_shapes(symbol, shape)
    uncounted = {name for name in graph.argument_names if name.endswith(_PARAMETER_ENDINGS)} - set(shape or ())
    layers, total = [], 0
    for node in graph.nodes:
        if not _is_layer(node, graph):
            continue
        own = uncounted & {entry.node.name for entry in node.inputs if entry.node.op is None}
        uncounted -= own
        count = sum(math.prod(shapes[name]) for name in own if name in shapes)
        total += count
        first, *others = [entry.node.name for entry in node.inputs if _is_layer(entry.node, graph)] or [""]
        title = f"{node.name}({node.op.name if node.op else 'null'})"
        size = "x".join(map(str, shapes.get(Entry(node).name, ())[1:]))
        rows = [(title, size, str(count), first), *(("", "", "", other) for other in others)]
        layers.append("\n".join(_line(row, ends) for row in rows))
    thin, thick = "_" * line_length, "=" * line_length
    body = f"\n{thin}\n".join(layers)
    print(thin, _line(_HEADINGS, ends), thick, body, thick, f"Total params: {total}", thin, sep="\n")


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Any] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Any:
    """A `graphviz.Digraph`. Given the inputs' `shape` or `dtype` by name, its arrows show what they carry."""
    if not isinstance(symbol, Symbol):
        raise TypeError(f"plot_network takes a Symbol, not {type(symbol).__name__}.")
    try:
        drawing = importlib.import_module("graphviz").Digraph(name=title, format=save_format)
    except ImportError:
        raise ImportError("plot_network needs the graphviz package: pip install graphviz.") from None
    graph, internals = symbol._graph, symbol.get_internals()
    notes = {name: "x".join(map(str, own[1:])) for name, own in (_all_shapes(symbol, shape) if shape else {}).items()}
    for name, kind in zip(internals.list_outputs(), internals.infer_type(**dtype)[1] or ()) if dtype else ():
        notes[name] = f"{notes.get(name, '')}({np.dtype(kind).name})"
    weights = {*graph.aux_names, *(name for name in graph.argument_names if name.endswith(_PARAMETER_ENDINGS))}
    shown = [node for node in graph.nodes if node.op or not hide_weights or node.name not in weights]
    # Names need not be unique.
    keys = {node: str(position) for position, node in enumerate(shown)}
    for node, key in keys.items():
        label = f"{node.name}\\n{node.op.name}" if node.op else node.name
        drawing.node(key, **{"label": label, "shape": "box" if node.op else "oval", **(node_attrs or {})})
        for entry in (entry for entry in node.inputs if entry.node in keys):
            drawing.edge(keys[entry.node], key, label=notes.get(entry.name, ""))
    return drawing


def _all_shapes(symbol: Symbol, given: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    internals = symbol.get_internals()
    _, shapes, _ = internals.infer_shape(**given)
    if shapes is None:
        raise ValueError(f"The shapes of {', '.join(given) or 'no inputs'} are not enough to work out all the others.")
    return dict(zip(internals.list_outputs(), shapes))


def _is_layer(node: Node, graph: Graph) -> bool:
    return node.op is not None or node is graph.nodes[0]


def _line(cells: Sequence[str], ends: Sequence[int]) -> str:
    line = ""
    for cell, end in zip(cells, ends):
        line = (line + cell)[:end].ljust(end)
    return line


__getattr__ = missing_attribute(__name__)
