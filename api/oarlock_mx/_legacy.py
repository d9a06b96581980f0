"""Names that MXNet-era code uses and that NumPy and Python have since removed."""

import collections
import collections.abc
from typing import Any

import numpy as np

_NUMPY = {
    "int": int,
    "float": float,
    "complex": complex,
    "object": object,
    "str": str,
    "float_": np.float64,
    "Inf": np.inf,
    "NaN": np.nan,
    "product": np.prod,
    "round_": np.round,
    "asscalar": lambda array: array.item(),
    "in1d": lambda values, *args, **kwargs: np.isin(np.ravel(values), *args, **kwargs),
}


_parse_text = np.fromstring


def _fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> np.ndarray:
    """NumPy kept the name, but no longer reads binary data with it."""
    return _parse_text(string, dtype, count, sep=sep) if sep else np.frombuffer(string, dtype, count).copy()


def restore_removed_names() -> None:
    """Only for a process that exists to run a user's code, since it changes NumPy for everything in it."""
    for name, value in _NUMPY.items():
        vars(np).setdefault(name, value)
    vars(np)["fromstring"] = _fromstring
    for name in collections.abc.__all__:
        vars(collections).setdefault(name, vars(collections.abc)[name])
