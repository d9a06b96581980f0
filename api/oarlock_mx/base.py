"""The exceptions that the API raises, and the small names that old programs import."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock_engine.support.errors import EngineError
from oarlock_mx._refused import refused

__all__ = [
    "MXNetError",
    "NotImplementedForSymbol",
    "NotSupportedForSparseNDArray",
    "data_dir",
    "integer_types",
    "mx_real_t",
    "numeric_types",
    "py_str",
    "string_types",
]

MXNetError = EngineError
mx_real_t = np.float32
string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (int, float, np.generic)

# The way into MXNet's C library. Programs import these on paths that never call them.
globals().update(refused("mx.base", "_LIB NDArrayHandle SymbolHandle c_array c_str c_str_array check_call mx_uint"))


class RefusedValueError(ValueError, AssertionError):
    """A wrong argument that MXNet refuses with an `assert`, which programs catch."""


class RefusedTypeError(TypeError, ValueError):
    """An argument of the wrong type, for which MXNet raises ValueError."""


class ReshapeError(MXNetError, ValueError):
    """For a shape that does not fit, MXNet raises now one of these and now the other."""


class NotSupportedForSparseNDArray(MXNetError, ValueError):
    """Something that only a dense array can do was asked of a sparse one."""


class NotImplementedForSymbol(MXNetError, TypeError):
    """Something that needs values was asked of a Symbol. `alias` is the operator that calls `function`, if any."""

    def __init__(self, function: Callable[..., Any], alias: str | None, *args: Any) -> None:
        super().__init__(function, alias, *args)

    def __str__(self) -> str:
        function, alias = self.args[:2]
        return f"{alias or function.__name__} needs values, so it works on an NDArray and not on a Symbol."


def py_str(x: bytes | str) -> str:
    return x if isinstance(x, str) else x.decode()


def data_dir() -> str:
    """Where programs keep data sets and models."""
    return os.environ.get("MXNET_HOME", os.path.expanduser("~/.mxnet"))


def _as_list(obj: Any) -> Any:
    return obj if isinstance(obj, list | tuple) else [obj]
