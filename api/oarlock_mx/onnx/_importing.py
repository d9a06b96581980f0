"""MXNet's three ways of reading an ONNX model."""

import os
from typing import Any

from oarlock_engine.formats.onnx.reading.loading import load_model
from oarlock_engine.ir.graph import Entry, Graph, Node
from oarlock_mx.context import Context
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.symbol.symbol import Symbol

Path = str | os.PathLike[str]


def import_model(model_file: Path) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """Its symbol, its weights and its auxiliary states."""
    from oarlock_engine.formats.onnx.reading.walking import read

    graph, weights = read(model_file)
    arrays = {name: array(values, dtype=values.dtype) for name, values in weights.items()}
    states = {name: arrays.pop(name) for name in graph.aux_names if name in arrays}
    return Symbol(graph), arrays, states


def import_to_gluon(model_file: Path, ctx: Context | list[Context] | None = None) -> Any:
    """A `SymbolBlock`, which takes the model's inputs in their order."""
    from oarlock_mx.gluon import SymbolBlock

    symbol, weights, states = import_model(model_file)
    names = [name for name, _ in get_model_metadata(model_file)["input_tensor_data"]]
    variables = symbol._graph.variables
    inputs = [Symbol(Graph([Entry(variables.get(name) or Node(name))])) for name in names]
    block = SymbolBlock(symbol, inputs)
    block.params.load_dict(weights | states, ctx, cast_dtype=True, dtype_source="saved")
    return block


def get_model_metadata(model_file: Path) -> dict[str, list[tuple[str, tuple[int, ...]]]]:
    """The names and shapes of its inputs and outputs. A free length is 0."""
    graph = load_model(model_file).graph
    stored = {each.name for each in graph.initializer}
    inputs, outputs = (
        [(each.name, tuple(dim.dim_value for dim in each.type.tensor_type.shape.dim)) for each in ports]
        for ports in ([each for each in graph.input if each.name not in stored], graph.output)
    )
    return {"input_tensor_data": inputs, "output_tensor_data": outputs}
