"""Making NDArrays, and keeping them in files."""

import contextlib
import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock_engine.formats.params import Contents, load_params, read_params, save_params
from oarlock_engine.ir.arrays import FLOAT32, as_dtype
from oarlock_mx import _tape
from oarlock_mx._placing import place_of
from oarlock_mx._shape_mode import is_np_shape, lifted
from oarlock_mx.context import Context, cpu, current_context
from oarlock_mx.ndarray import sparse
from oarlock_mx.ndarray._sparse_array import wrapped
from oarlock_mx.ndarray.ndarray import NDArray, invoke

__all__ = [
    "arange",
    "array",
    "concatenate",
    "empty",
    "eye",
    "from_numpy",
    "full",
    "linspace",
    "load",
    "load_frombuffer",
    "moveaxis",
    "onehot_encode",
    "ones",
    "save",
    "zeros",
]


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of an NDArray, a NumPy or CuPy array, or nested lists. It is float32 unless copied from an NDArray.

    That of a sparse array or a SciPy matrix is sparse, and has its dtype.
    """
    if sparse.is_sparse(source_array):
        return sparse.array(source_array, ctx, dtype)
    ctx = ctx or current_context()
    if isinstance(source_array, NDArray):
        if _tape.tracked([source_array])[0]:
            return source_array.copyto(ctx).astype(dtype or source_array.dtype, copy=False)
        source, default = source_array._stored, source_array._stored.dtype
    else:
        on_gpu = hasattr(source_array, "__cuda_array_interface__")
        source, default = source_array if on_gpu else np.asarray(source_array), FLOAT32
        if source.dtype.kind in "OSU":
            source = source.astype(np.float64)
        source = lifted(source)
    is_truth = source_array._is_truth if isinstance(source_array, NDArray) else source.dtype == np.bool_
    return NDArray(place_of(ctx).array(source, default if dtype is None else as_dtype(dtype)), ctx, is_truth)


def from_numpy(ndarray: np.ndarray, zero_copy: bool = True) -> NDArray:
    """A host NDArray of the same dtype. With `zero_copy` it shares the memory, and `ndarray` becomes read-only."""
    as_dtype(ndarray.dtype)
    if not zero_copy:
        return NDArray(lifted(ndarray.copy()), cpu())
    if not ndarray.flags.c_contiguous:
        raise ValueError("Only a C-contiguous array can be shared. Pass zero_copy=False for a copy.")
    # An earlier call may have locked it. NumPy refuses this for memory that is truly read-only.
    with contextlib.suppress(ValueError):
        ndarray.flags.writeable = True
    shared = ndarray.view()
    # Autograd would not see a write from NumPy's side, and would use the new values in a backward.
    ndarray.flags.writeable = False
    return NDArray(lifted(shared), cpu())


def full(shape: Any, val: float, ctx: Context | None = None, dtype: Any = None, out: NDArray | None = None) -> NDArray:
    return invoke("_full", [], {"shape": shape, "value": val, "ctx": ctx, "dtype": dtype, "out": out})


def zeros(
    shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None, **kwargs: Any
) -> NDArray:
    if stype is not None:
        return sparse.zeros(stype, shape, ctx, dtype, **kwargs)
    return invoke("_zeros", [], {"shape": shape, "ctx": ctx, "dtype": dtype, **kwargs})


def ones(shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    return invoke("_ones", [], {"shape": shape, "ctx": ctx, "dtype": dtype, **kwargs})


def empty(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> NDArray:
    return zeros(shape, ctx, dtype, stype)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Context | None = None,
    dtype: Any = None,
) -> NDArray:
    """`infer_range` means something only to a symbol."""
    attributes = {"start": start, "stop": stop, "step": step, "repeat": repeat}
    return invoke("_arange", [], {**attributes, "ctx": ctx, "dtype": dtype})


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, ctx: Context | None = None, dtype: Any = None
) -> NDArray:
    return invoke("_linspace", [start, stop, num, endpoint], {"ctx": ctx, "dtype": dtype})


def eye(N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    return invoke("_eye", [], {"N": N, "M": M, "k": k, "ctx": ctx, "dtype": dtype})


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> NDArray:
    """Join arrays from any contexts, on the first one's."""
    if len(arrays) == 1 and not always_copy:
        return arrays[0]
    return invoke("Concat", [part.as_in_context(arrays[0].context) for part in arrays], {"dim": axis})


def moveaxis(tensor: NDArray, source: int | Sequence[int], destination: int | Sequence[int]) -> NDArray:
    # NumPy checks the axes and works out their order, on an empty array whose lengths are its axes' numbers.
    order = np.moveaxis(np.empty(range(tensor.ndim)), source, destination).shape
    return invoke("transpose", [tensor], {"axes": order})


def onehot_encode(indices: NDArray, out: NDArray) -> NDArray:
    """Fill each row of `out` with zeros, and a one at that row's index."""
    return invoke("one_hot", [indices], {"depth": out.shape[-1], "out": out})


def save(fname: str | os.PathLike[str], data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Write MXNet's array file. An interrupted save leaves the earlier file as it was."""
    listed = [data] if isinstance(data, NDArray) else list(data.values() if isinstance(data, Mapping) else data)
    if not all(isinstance(item, NDArray) for item in listed):
        raise TypeError("save takes an NDArray, a list of them, or a dict of them by name.")
    arrays: list[Any] = [item._stored if item._is_sparse else item.asnumpy() for item in listed]
    save_params(fname, dict(zip(data, arrays)) if isinstance(data, Mapping) else arrays, is_np_shape())


def load(fname: str | os.PathLike[str]) -> Any:
    """The list or dict that `save` wrote, on the host."""
    return _wrapped(load_params(fname, is_np_shape(), keeps_sparse=True))


def load_frombuffer(buf: bytes) -> Any:
    return _wrapped(read_params(io.BytesIO(buf), "The buffer", is_np_shape(), keeps_sparse=True))


def _wrapped(contents: Contents) -> Any:
    if isinstance(contents, dict):
        return {name: wrapped(values, cpu()) for name, values in contents.items()}
    return [wrapped(values, cpu()) for values in contents]
