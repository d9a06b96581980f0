"""Functions of matrices' diagonals and triangles."""

from typing import Any

from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._dtypes import COUNTED, INDICES
from oarlock_mx.numpy._function import function, plain_function
from oarlock_mx.numpy._primitives import counting, primitive, reshaped
from oarlock_mx.numpy.families.elementwise import choose
from oarlock_mx.numpy.families.shapes import as_axes, cut, flat, permuted, stretched


def _window(rows: int, columns: int, k: int) -> tuple[int, int, int]:
    """The start, stop and step of a diagonal, in a flattened matrix."""
    start, length = max(k, 0) + max(-k, 0) * columns, max(min(rows + min(k, 0), columns - max(k, 0)), 0)
    return start, start + length * (columns + 1), columns + 1


@function()
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    axes = as_axes((axis1, axis2), a.ndim)
    matrices = permuted(a, [*(axis for axis in range(a.ndim) if axis not in axes), *axes])
    *batch, rows, columns = matrices.shape
    return cut(reshaped(matrices, (*batch, rows * columns)), len(batch), *_window(rows, columns, offset))


@function(typing=COUNTED)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, out: Any = None) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1)


@function()
def diagflat(array: Any, k: int = 0) -> Any:
    side = array.size + abs(k)
    zeros = primitive("_zeros", shape=(side * side,), dtype=array.dtype)
    start, stop, step = _window(side, side, k)
    return reshaped(primitive("_slice_assign", zeros, flat(array), begin=start, end=stop, step=step), (side, side))


@function()
def diag(array: Any, k: int = 0) -> Any:
    if array.ndim not in (1, 2):
        raise ValueError(f"it takes a vector or a matrix, not an array of shape {array.shape}.")
    return diagflat(array, k) if array.ndim == 1 else diagonal(array, k)


def offsets(rows: int, columns: int) -> Any:
    """For each place in a matrix, the diagonal that it lies on."""
    return counting(columns) - reshaped(counting(rows), (rows, 1))


def _offsets_in(m: Any) -> Any:
    """A vector stands for a square matrix, of which it is every row."""
    if not m.ndim:
        raise ValueError("a scalar has no triangle.")
    return offsets(*(m.shape * 2)[-2:])


@function()
def tril(m: Any, k: int = 0) -> Any:
    return choose(m, False, _offsets_in(m) <= k)


@function()
def triu(m: Any, k: int = 0) -> Any:
    return choose(m, False, _offsets_in(m) >= k)


@function(typing=INDICES)
def _diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ValueError(f"it takes two or more axes of one length, not shape {arr.shape}.")
    return stretched(counting(len(arr)), (arr.ndim, len(arr)))


@plain_function()
def diag_indices_from(arr: Any) -> Any:
    """A symbol's rank is not known, so it gets the rows of one array in place of a tuple."""
    rows = _diag_indices_from(arr)
    return tuple(rows) if isinstance(rows, NDArray) else rows
