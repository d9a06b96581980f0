"""`mx.onnx`, which is also `mx.contrib.onnx`."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.formats.params import load_params
from oarlock_engine.ir.recording.recorder import OPSET
from oarlock_engine.ir.uses import label_like
from oarlock_engine.support.errors import refusal
from oarlock_mx._calling import missing_attribute
from oarlock_mx.base import MXNetError
from oarlock_mx.onnx._exporting import Translations, export
from oarlock_mx.onnx._importing import get_model_metadata, import_model, import_to_gluon
from oarlock_mx.symbol.symbol import Symbol, load

__all__ = ["export_model", "get_model_metadata", "import_model", "import_to_gluon"]


def export_model(
    sym: Any,
    params: Any,
    in_shapes: Sequence[Sequence[int]] | None = None,
    in_types: Any = np.float32,
    onnx_file_path: str | os.PathLike[str] = "model.onnx",
    verbose: bool = False,
    dynamic: bool = False,
    dynamic_input_shapes: Sequence[Sequence[int | None]] | None = None,
    run_shape_inference: bool = False,
    input_type: Any = None,
    input_shape: Sequence[Sequence[int]] | None = None,
    large_model: bool = False,
    *,
    opset_version: int | None = None,
    translations: Translations | None = None,
) -> Any:
    """Write a symbol and its weights, or their files, as ONNX, and give the path.

    Shapes and types are in the order of the symbol's inputs. Every length that the graph allows is left free, whatever
    `dynamic` says, and the other flags are hints too.
    """
    if opset_version not in (None, OPSET):
        raise MXNetError(refusal(f"export_model(opset_version={opset_version}), which is not {OPSET},"))
    symbol = sym if isinstance(sym, Symbol) else load(sym)
    groups: Any = [load_params(params) or {}] if isinstance(params, str | os.PathLike) else params
    groups = [groups] if isinstance(groups, Mapping) else groups
    if not all(isinstance(group, Mapping) for group in groups):
        raise ValueError("params must be a dict of arrays by name, the pair (arg_params, aux_params), or their file.")
    weights = {
        name.removeprefix("arg:").removeprefix("aux:"): values.asnumpy() if hasattr(values, "asnumpy") else values
        for group in groups
        for name, values in group.items()
    }
    shapes, types = in_shapes or input_shape or [], in_types if input_type is None else input_type
    names = [name for name in symbol.list_inputs() if name not in weights or name == "data"]
    names = [name for name in names if name not in label_like(symbol._graph)] if len(names) != len(shapes) else names
    if shapes and len(shapes) != len(names):
        raise ValueError(f"The model takes {', '.join(names)}, but {len(shapes)} shapes were given.")
    types = types if isinstance(types, list | tuple) else [types] * len(names)
    if len(types) != len(names):
        raise ValueError(f"The model takes {', '.join(names)}, but {len(types)} types were given.")
    inputs = dict(zip(names, map(tuple, shapes)))
    # MXNet names an output after its node.
    exported = export(symbol, weights, onnx_file_path, inputs, dict(zip(names, types)), translations or {}, "_output")
    if verbose:
        logging.info("Wrote %s, with the inputs %s and the outputs %s.", onnx_file_path, *exported.described())
    return onnx_file_path


__getattr__ = missing_attribute(__name__, also_as="mx2onnx")
