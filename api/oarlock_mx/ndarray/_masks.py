"""Selecting by a mask. Only arrays can, since a symbol's shapes are fixed before it runs."""

import numpy as np

from oarlock_mx.base import MXNetError
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray, invoke


def boolean_mask(data: NDArray, index: NDArray, axis: int = 0) -> NDArray:
    """The slices along `axis` at which `index` is not zero. It waits for the device, to learn how many there are."""
    if not -data.ndim <= axis < data.ndim or index.shape != (data.shape[axis],):
        raise MXNetError(f"boolean_mask: index {index.shape} must be a vector as long as axis {axis} of {data.shape}.")
    return invoke("take", [data, array(np.flatnonzero(index.asnumpy()), data.context, "int64")], {"axis": axis})
