"""Whole numbers in labels stay exact: float32 has none that is odd beyond 2**24, and float16 none beyond 2048."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

LAST_EXACT_DOUBLE = 2**53
_VALUES_AT_A_TIME = 2**20


def exact_dtype(labels: np.ndarray, dtype: Any) -> np.dtype:
    """`dtype`, or a wider one if it would round a column of whole numbers. Fractions may be rounded."""
    dtype = np.dtype(dtype)
    if dtype.kind != "f" or labels.dtype.kind not in "fiu" or not labels.size or np.can_cast(labels.dtype, dtype):
        return dtype
    whole, changed = np.ones(labels.shape[1:], bool), np.zeros(labels.shape[1:], bool)
    step = math.ceil(_VALUES_AT_A_TIME / whole.size)
    for start in range(0, len(labels), step):
        rows = labels[start : start + step]
        whole &= _is_whole(rows).all(axis=0)
        changed |= _is_rounded(rows, dtype).any(axis=0)
    return np.dtype(np.int64 if whole.all() else np.float64) if (whole & changed).any() else dtype


def listed_dtype(labels: Sequence[np.ndarray], dtype: Any) -> np.dtype:
    """`exact_dtype` for rows that may differ in length."""
    if len({label.size for label in labels}) > 1:
        return exact_dtype(np.concatenate(labels)[None], dtype)
    return exact_dtype(np.array(labels), dtype)


def require_exact(labels: Any, dtype: Any, source: str, advice: str) -> None:
    """For a place whose dtype is fixed."""
    values = np.asarray(labels)
    if values.dtype.kind not in "fiu":
        values = values.astype(np.float64)
    if values.dtype != dtype and (rounded := values[_is_rounded(values, np.dtype(dtype))]).size:
        raise ValueError(f"{source} has the label {int(rounded[0])}, which {np.dtype(dtype)} cannot hold. {advice}.")


def _is_whole(values: np.ndarray) -> np.ndarray:
    """A double that is too large to have a fraction is not taken for a count."""
    if values.dtype.kind != "f":
        return np.ones(values.shape, bool)
    return (values == np.rint(values)) & (np.abs(values) <= np.float64(LAST_EXACT_DOUBLE))


def _is_rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        return _is_whole(values) & (values.astype(dtype).astype(values.dtype) != values)
