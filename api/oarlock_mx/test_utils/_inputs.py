"""Random shapes and arrays, drawn from `np.random`, and NumPy references to compare with."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.test_utils._sparse import rand_sparse_ndarray


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return _shape_within([dim] * num_dim, allow_zero_size)


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return _shape_within([dim0, dim1], allow_zero_size)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return _shape_within([dim0, dim1, dim2], allow_zero_size)


def _shape_within(limits: Sequence[int], allow_zero_size: bool) -> tuple[int, ...]:
    return tuple(int(np.random.randint(0 if allow_zero_size else 1, limit + 1)) for limit in limits)


def rand_ndarray(
    shape: Any,
    stype: str = "default",
    density: float | None = None,
    dtype: Any = None,
    modifier_func: Callable[[Any], Any] | None = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Any = None,
) -> NDArray:
    """A dense one has standard normal values. As in MXNet, the other options apply only to a sparse one."""
    if stype != "default":
        return rand_sparse_ndarray(shape, stype, density, dtype, distribution, None, None, modifier_func, ctx=ctx)[0]
    return array(random_arrays(shape), ctx=ctx, dtype=dtype)


def random_arrays(*shapes: Any) -> Any:
    """A float32 NumPy array of standard normal values for each shape: a list, unless there is only one."""
    arrays = [np.asarray(np.random.standard_normal(shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def random_uniform_arrays(*shapes: Any, low: float = 0.0, high: float = 1.0, dtype: Any = np.float32) -> list[Any]:
    return [np.random.uniform(low, high, shape).astype(dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    return random.sample(list(population), k)


def np_reduce(dat: Any, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    """Reduce over several axes, or all for None, with a function that takes one."""
    axes = range(dat.ndim) if axis is None else [int(each) % dat.ndim for each in np.atleast_1d(axis)]
    kept_shape = [1 if index in axes else size for index, size in enumerate(dat.shape)]
    for index in sorted(axes, reverse=True):
        dat = numpy_reduce_func(dat, axis=index)
    return np.reshape(dat, kept_shape) if keepdims else dat


def collapse_sum_like(a: Any, shape: Sequence[int]) -> Any:
    """`a` summed over the axes along which an array of `shape` was broadcast to make it."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return a.sum(axis=tuple(axis for axis, size in enumerate(padded) if size != a.shape[axis])).reshape(shape)
