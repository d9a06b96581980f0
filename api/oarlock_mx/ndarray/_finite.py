"""Tests for values that are not numbers. Each gives 1 or 0, in the dtype of its input."""

import math

from oarlock_mx.ndarray.ndarray import NDArray, invoke


def isnan(data: NDArray) -> NDArray:
    return invoke("broadcast_not_equal", [data, data], {})


def isinf(data: NDArray) -> NDArray:
    return (abs(data.astype("float64")) == math.inf).astype(data.dtype)


def isfinite(data: NDArray) -> NDArray:
    return (abs(data.astype("float64")) < math.inf).astype(data.dtype)
