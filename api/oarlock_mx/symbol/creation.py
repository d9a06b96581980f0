"""Symbols that have no input."""

from typing import Any

from oarlock_mx._shape_mode import is_np_shape
from oarlock_mx.symbol.symbol import Symbol, compose

__all__ = ["arange", "eye", "full", "linspace", "ones", "zeros"]


def _asked(shape: Any) -> Any:
    """A length of -1 is left to inference, as one of 0 is."""
    if is_np_shape():
        return shape
    return tuple(0 if n == -1 else n for n in shape) if isinstance(shape, list | tuple) and -1 in shape else shape


def zeros(shape: Any, dtype: Any = "float32", **kwargs: Any) -> Symbol:
    return compose("_zeros", [], {"shape": _asked(shape), "dtype": dtype, **kwargs})


def ones(shape: Any, dtype: Any = "float32", **kwargs: Any) -> Symbol:
    return compose("_ones", [], {"shape": _asked(shape), "dtype": dtype, **kwargs})


def full(shape: Any, val: float, dtype: Any = "float32", **kwargs: Any) -> Symbol:
    value = float(val) if abs(float(val)) < 2**53 else val
    return compose("_full", [], {"shape": _asked(shape), "value": value, "dtype": dtype, **kwargs})


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = "float32", **kwargs: Any) -> Symbol:
    return compose("_eye", [], {"N": N, "M": M, "k": k, "dtype": dtype, **kwargs})


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, name: str | None = None, dtype: Any = "float32"
) -> Symbol:
    return compose("_linspace", [start, stop, num, endpoint], {"name": name, "dtype": dtype})


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Any = "float32",
) -> Symbol:
    attributes = {"start": start, "stop": stop, "step": step, "repeat": repeat, "infer_range": infer_range}
    return compose("_arange", [], {**attributes, "name": name, "dtype": dtype})
