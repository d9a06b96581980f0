"""Selecting by a mask, whose values decide the shape of the result."""

import numpy as np

from oarlock_mx.base import MXNetError
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray, invoke


def boolean_mask(
    data: NDArray, index: NDArray, axis: int = 0, out: NDArray | None = None, name: str | None = None
) -> NDArray:
    """The slices along `axis` at which `index` is not zero. It waits for the device, to learn how many there are."""
    if not -data.ndim <= axis < data.ndim or index.shape != (data.shape[axis],):
        raise MXNetError(f"boolean_mask: index {index.shape} must be a vector as long as axis {axis} of {data.shape}.")
    chosen = array(np.flatnonzero(index.asnumpy()), data.context, "int64")
    return invoke("take", [data, chosen], {"axis": axis, "out": out})
