"""Recorded nodes and constants, as a file."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from oarlock_engine.formats.onnx import EXAMPLE_OF, package
from oarlock_engine.ir.recording.recorder import OPSET, Port, RecordedGraph, RecordedNode

MOST_INSIDE = 2**31 - 2**27
"""Bytes of weights in the model's own file, which as a protobuf message cannot pass 2 GiB."""
_LEAST_OUTSIDE, _ALIGNMENT = 2**12, 2**16


def data_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def write_model(
    path: Path, graph: RecordedGraph, constants: Mapping[str, np.ndarray], examples: Mapping[str, int]
) -> None:
    """Only what its outputs need. Weights that are too large for it go into `data_file`.

    `examples` has a length that fits for each free axis, by its name.
    """
    onnx, needed = package("onnx"), set[str]()
    message = _graph(graph, path.stem or "model", needed)
    kept = {name: np.require(values, requirements="C") for name, values in constants.items() if name in needed}
    is_large = sum(values.nbytes for values in kept.values()) > MOST_INSIDE
    with data_file(path).open("wb") if is_large else contextlib.nullcontext() as outside:
        for name, values in kept.items():
            if outside and values.nbytes >= _LEAST_OUTSIDE:
                message.initializer.append(_stored_outside(name, values, outside))
            else:
                message.initializer.append(onnx.numpy_helper.from_array(values, name))
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model_gen_version(message, opset_imports=opsets, producer_name="Oarlock")
    onnx.helper.set_model_props(model, {EXAMPLE_OF + name: str(length) for name, length in examples.items()})
    path.write_bytes(model.SerializeToString())


def _stored_outside(name: str, values: np.ndarray, file: BinaryIO) -> Any:
    onnx = package("onnx")
    # So that a runtime can map it.
    offset = file.seek(-(-file.tell() // _ALIGNMENT) * _ALIGNMENT)
    file.write(values.reshape(-1).view(np.uint8).data)
    tensor = onnx.TensorProto(name=name, dims=values.shape, data_type=_type(values.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": Path(file.name).name, "offset": offset, "length": values.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def _graph(graph: RecordedGraph, name: str, needed: set[str]) -> Any:
    """It adds the names that it reads to `needed`."""
    needed.update(port.name for port in graph.outputs)
    kept = [_node(node, needed) for node in reversed(graph.nodes) if needed.intersection(node.outputs)]
    return package("onnx").helper.make_graph(
        kept[::-1], name, [*map(_port, graph.inputs)], [*map(_port, graph.outputs)]
    )


def _node(node: RecordedNode, needed: set[str]) -> Any:
    attributes = {
        key: _graph(value, key, needed)
        if isinstance(value, RecordedGraph)
        else _type(value)
        if isinstance(value, np.dtype)
        else value
        for key, value in node.attributes.items()
    }
    needed.update(node.inputs)
    return package("onnx").helper.make_node(node.kind, node.inputs, node.outputs, node.outputs[0], **attributes)


def _port(port: Port) -> Any:
    return package("onnx").helper.make_tensor_value_info(port.name, _type(port.dtype), port.shape)


def _type(dtype: np.dtype[Any]) -> int:
    return package("onnx").helper.np_dtype_to_tensor_dtype(dtype)
