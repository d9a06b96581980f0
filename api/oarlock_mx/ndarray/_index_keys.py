"""Questions about an index, which MXNet's `nd` answers for classes that do their own indexing."""

from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Shape
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["get_indexing_dispatch_code", "get_oshape_of_gather_nd_op", "indexing_key_expand_implicit_axes"]


def indexing_key_expand_implicit_axes(key: Any, shape: Shape) -> tuple[tuple[Any, ...], int]:
    """`key` with an item for every axis and no `...`; and its boolean as 0 or 1, which is taken out, or else -1."""
    given = key if isinstance(key, tuple) else (key,)
    truths = [item for item in given if isinstance(item, bool)]
    items = [item for item in given if not isinstance(item, bool)]
    gaps = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(gaps) > 1:
        raise IndexError("An index can have only one `...`.")
    at = gaps[0] if gaps else len(items)
    named = sum(item is not None and item is not Ellipsis for item in items)
    items[at : at + 1] = [slice(None)] * (len(shape) - named)
    return tuple(items), int(all(truths)) if truths else -1


def get_indexing_dispatch_code(key: tuple[Any, ...]) -> int:
    """For a key with no `...`: 1 if it has an array or a sequence, and 0 if it has only numbers, slices and None."""
    for item in key:
        if isinstance(item, NDArray | np.ndarray | list | tuple | range):
            return 1
        if not isinstance(item, slice | int | np.integer | None):
            raise ValueError(f"An NDArray cannot be indexed by {item!r}, a {type(item).__name__}.")
    return 0


def get_oshape_of_gather_nd_op(dshape: Shape, ishape: Shape) -> Shape:
    """The shape of `gather_nd`'s result, from those of its data and its indices."""
    return (*ishape[1:], *dshape[ishape[0] :])
