"""`mx.nd.sparse`: the ways to make a sparse array, and the operators that MXNet lists for them."""

from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, DType, Shape, as_dtype
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.runtime.sparse import CSR, DENSE, ROW_SPARSE, Sparse, as_stype
from oarlock_mx import _calling, _operand, _storage
from oarlock_mx._placing import place_of
from oarlock_mx.context import Context, current_context
from oarlock_mx.ndarray._sparse_array import BaseSparseNDArray, CSRNDArray, RowSparseNDArray, host_indices, wrapped
from oarlock_mx.ndarray.ndarray import NDArray, invoke

__all__ = ["BaseSparseNDArray", "CSRNDArray", "RowSparseNDArray", "array", "csr_matrix", "empty", "row_sparse_array"]


def zeros(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    if _storage.checked_stype(stype) == DENSE:
        return invoke("_zeros", [], {"shape": shape, "ctx": ctx, "dtype": dtype, **kwargs})
    ctx, out = ctx or current_context(), kwargs.pop("out", None)
    if unknown := kwargs.keys() - {"name"}:
        raise TypeError(f"zeros does not take {min(unknown)!r}.")
    made = wrapped(Sparse.zeros(stype, _as_shape(shape), _dtype(dtype, None), place_of(ctx)), ctx)
    return made if out is None else made.copyto(out)


def empty(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    return zeros(stype, shape, ctx, dtype)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of a sparse NDArray or of a SciPy matrix, with its dtype."""
    if not is_sparse(source_array):
        raise ValueError(f"This takes a sparse array, not a {type(source_array).__name__}. Use tostype on a dense one.")
    return _converted(getattr(source_array, "stype", CSR), source_array, None, ctx, dtype)


def csr_matrix(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """From `(data, indices, indptr)`, `(data, (rows, columns))`, a shape, or a dense or sparse matrix."""
    if not isinstance(arg1, tuple):
        return _converted(CSR, arg1, shape, ctx, dtype)
    if len(arg1) == 3:
        indices, indptr = map(host_indices, arg1[1:])
        shape = (len(indptr) - 1, _length_for(indices)) if shape is None else shape
        return _of_indices(shape, arg1[0], indices, indptr, ctx, dtype)
    if len(arg1) != 2:
        raise ValueError(f"csr_matrix takes a tuple of two or three items, not of {len(arg1)}.")
    if not isinstance(arg1[1], tuple):
        return zeros(CSR, _agreed(arg1, shape), ctx, dtype)
    from scipy.sparse import coo_matrix

    data = arg1[0].asnumpy() if isinstance(arg1[0], NDArray) else arg1[0]
    matrix = coo_matrix((data, tuple(map(host_indices, arg1[1]))), shape=shape)
    return _converted(CSR, matrix, None, ctx, dtype)


def row_sparse_array(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """From `(data, indices)`, a shape, or a dense or sparse array."""
    if not isinstance(arg1, tuple):
        return _converted(ROW_SPARSE, arg1, shape, ctx, dtype)
    if all(isinstance(length, int | np.integer) for length in arg1):
        return zeros(ROW_SPARSE, _agreed(arg1, shape), ctx, dtype)
    if len(arg1) != 2:
        raise ValueError(f"row_sparse_array takes a shape or (data, indices), not {len(arg1)} arrays.")
    data, indices = arg1[0], host_indices(arg1[1])
    each = (data.shape if isinstance(data, NDArray) else np.shape(data))[1:]
    return _of_indices((_length_for(indices), *each) if shape is None else shape, data, indices, None, ctx, dtype)


def is_sparse(source: Any) -> bool:
    return source._is_sparse if isinstance(source, NDArray) else hasattr(source, "tocsr")


def _converted(stype: str, source: Any, shape: Any, ctx: Context | None, dtype: Any) -> NDArray:
    ctx, dtype = ctx or current_context(), _dtype(dtype, source)
    stored: Any
    device: Device
    if not isinstance(source, NDArray) and is_sparse(source):
        matrix = source.tocsr()
        indices, indptr = host_indices(matrix.indices), host_indices(matrix.indptr)
        stored, device = Sparse.of_indices(matrix.shape, matrix.data, indices, indptr, HOST), HOST
    else:
        stored, device = (source._stored, source._device) if isinstance(source, NDArray) else (np.asarray(source), HOST)
    _agreed(stored.shape, shape)
    return wrapped(as_stype(stored, stype, device).copy(place_of(ctx), dtype), ctx)


def _of_indices(
    shape: Any, data: Any, indices: np.ndarray, indptr: np.ndarray | None, ctx: Context | None, dtype: Any
) -> NDArray:
    ctx, shape = ctx or current_context(), _as_shape(shape)
    device, values = place_of(ctx), data._stored if isinstance(data, NDArray) else np.asarray(data)
    if indptr is None and not values.size and not indices.size:
        return zeros(ROW_SPARSE, shape, ctx, _dtype(dtype, data))
    return wrapped(Sparse.of_indices(shape, device.array(values, _dtype(dtype, data)), indices, indptr, device), ctx)


def _dtype(dtype: Any, source: Any) -> DType:
    return as_dtype(getattr(source, "dtype", FLOAT32) if dtype is None else dtype)


def _as_shape(shape: Any) -> Shape:
    return tuple(map(int, np.atleast_1d(shape)))


def _agreed(own: Any, shape: Any) -> Shape:
    if shape is not None and _as_shape(shape) != _as_shape(own):
        raise ValueError(f"The array has shape {_as_shape(own)}, but shape={_as_shape(shape)} was given.")
    return _as_shape(own)


def _length_for(indices: np.ndarray) -> int:
    if not indices.size:
        raise ValueError("An array with no entries needs its shape.")
    return int(indices.max()) + 1


_functions = _storage.listed_functions(invoke, __name__)
_functions |= {name: _operand.binary_function(name) for name in ("add", "subtract", "multiply", "divide")}
globals().update(_functions)
__all__ += ["zeros", *_functions]
__getattr__ = _calling.missing_attribute(__name__)
