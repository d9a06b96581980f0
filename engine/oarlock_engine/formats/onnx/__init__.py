"""ONNX's files. The `onnx` and `onnxruntime` packages are imported only when one is read or written.

exporting    a graph and its weights to a file that has been checked
predictions  a training graph without its labels
example_shapes    shapes for inputs that were given none
free_axes    which of the inputs' lengths a graph allows to change
writing      recorded nodes to a file
reading/     a file to a graph and its weights
comparing    ONNX Runtime's outputs with ours
"""

import importlib
import os
from types import ModuleType

from oarlock_engine.support.errors import EngineError

EXAMPLE_OF = "example_length."
"""With a free axis's name, a key of a file's metadata. ONNX cannot say that a length must be a multiple of 32, say."""


def package(name: str) -> ModuleType:
    # ONNX Runtime reports to its makers from the moment that it loads, before its own switch can be called.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise EngineError(f"This needs the package {error.name}. Install Oarlock with its extra: '.[onnx]'.") from None
