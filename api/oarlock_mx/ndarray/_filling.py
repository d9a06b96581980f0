"""Functions of `nd` that MXNet has for arrays alone."""

from typing import Any

from oarlock_mx.base import MXNetError
from oarlock_mx.ndarray.ndarray import NDArray, invoke

__all__ = ["fill_element_0index", "reset_arrays"]


def reset_arrays(*data: NDArray, num_arrays: int, name: str | None = None) -> list[NDArray]:
    """Fill every array with zeros. There is no output."""
    if num_arrays != len(data):
        raise MXNetError(f"reset_arrays: num_arrays={num_arrays}, but it got {len(data)} array(s).")
    for array in data:
        array[:] = 0
    return []


def fill_element_0index(
    lhs: NDArray, mhs: NDArray, rhs: NDArray, out: NDArray | None = None, name: str | None = None
) -> Any:
    """The matrix `lhs`, with each row's element number `rhs` replaced by that row's value in `mhs`."""
    if lhs.ndim != 2 or not mhs.shape == rhs.shape == lhs.shape[:1]:
        raise MXNetError(
            f"fill_element_0index takes a matrix, and a value and an index for each row, not {lhs.shape}, {mhs.shape}"
            f" and {rhs.shape}."
        )
    chosen = invoke("one_hot", [rhs], {"depth": lhs.shape[1]})
    return invoke("where", [chosen, mhs.expand_dims(1).broadcast_like(lhs), lhs], {"out": out})
