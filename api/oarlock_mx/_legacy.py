"""Names that MXNet-era code uses and that NumPy and Python have since removed."""

import collections
import collections.abc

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
}


def restore_removed_names() -> None:
    """Only for a process that exists to run a user's code, since it changes NumPy for everything in it."""
    for name, value in _NUMPY.items():
        vars(np).setdefault(name, value)
    for name in collections.abc.__all__:
        vars(collections).setdefault(name, vars(collections.abc)[name])
