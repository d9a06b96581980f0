"""`mx.np`'s arrays in MXNet's array file."""

import os
from typing import Any

from oarlock_mx import ndarray
from oarlock_mx.util import np_shape

__all__ = ["load", "save"]


def save(file: str | os.PathLike[str], arr: Any) -> None:
    """An array, a list of them, or a dict of them by name."""
    with np_shape():
        ndarray.save(file, arr)


def load(file: str | os.PathLike[str]) -> Any:
    """A list or a dict of arrays, on the host."""
    with np_shape():
        saved = ndarray.load(file)
    if isinstance(saved, dict):
        return {name: array.as_np_ndarray() for name, array in saved.items()}
    return [array.as_np_ndarray() for array in saved]
