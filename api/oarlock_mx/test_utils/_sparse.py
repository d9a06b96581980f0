"""Random sparse arrays, drawn from `np.random`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock_mx.ndarray import sparse
from oarlock_mx.ndarray.ndarray import NDArray


def rand_sparse_ndarray(
    shape: Any,
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: float | None = None,
    rsp_indices: Any = None,
    modifier_func: Callable[[Any], Any] | None = None,
    shuffle_csr_indices: bool = False,
    ctx: Any = None,
) -> tuple[NDArray, tuple[Any, ...]]:
    """The array, and its parts: `(data, indices)`, or for a csr array `(indptr, indices, data)`.

    `shuffle_csr_indices` changes nothing, since an array sorts its indices.
    """
    density, dtype = np.random.rand() if density is None else density, np.float32 if dtype is None else dtype
    known = {"row_sparse": (None, "uniform"), "csr": (None, "uniform", "powerlaw")}
    if distribution not in known.get(stype, ()) or not 0 <= density <= 1:
        raise ValueError(f"No {stype!r} array has distribution {distribution!r} and density {density}.")

    def drawn(*size: int) -> np.ndarray:
        values = np.random.uniform(0.001, 1, size) if data_init is None else np.full(size, data_init)
        return (np.vectorize(modifier_func, [float])(values) if modifier_func else values).astype(dtype)

    if stype == "row_sparse":
        rows = np.flatnonzero(np.random.rand(shape[0]) < density) if rsp_indices is None else np.sort(rsp_indices)
        values = drawn(len(rows), *shape[1:])
        return sparse.row_sparse_array((values, rows), shape, ctx, dtype), (values, rows)
    height, width = shape
    count = int(height * width * density)
    if distribution == "powerlaw":
        counts = _doubling_counts(height, width, count)
        columns = np.concatenate([np.arange(each) for each in counts])
    else:
        places = np.random.default_rng(np.random.randint(2**31)).choice(height * width, count, replace=False)
        rows, columns = np.divmod(np.sort(places), width)
        counts = np.bincount(rows, minlength=height)
    made: Any = sparse.csr_matrix((drawn(len(columns)), columns, np.cumsum([0, *counts])), shape, ctx, dtype)
    return made, (made.indptr, made.indices, made.data)


def _doubling_counts(height: int, width: int, count: int) -> np.ndarray:
    """Each row has one entry, and twice as many as the row before for as long as `count` lasts."""
    if count < 2 * height:
        raise ValueError(f"A power law over {height} rows needs {2 * height} entries, and this density gives {count}.")
    counts, left = np.ones(height, int), count - height
    for row in range(1, height):
        counts[row] += (more := min(left, min(2 * counts[row - 1], width) - 1))
        left -= more
    return counts


def create_sparse_array(
    shape: Any,
    stype: str,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Callable[[Any], Any] | None = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> NDArray:
    return rand_sparse_ndarray(shape, stype, density, dtype, None, data_init, rsp_indices, modifier_func)[0]


def create_sparse_array_zd(
    shape: Any,
    stype: str,
    density: float,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Callable[[Any], Any] | None = None,
    shuffle_csr_indices: bool = False,
) -> NDArray:
    """A row_sparse array has just the rows `rsp_indices`, whatever the `density`."""
    density = 0 if stype == "row_sparse" else density
    return create_sparse_array(shape, stype, data_init, rsp_indices, dtype, modifier_func, density)
