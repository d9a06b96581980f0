"""Arrays with known values, and random matrices with known properties."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_mx.ndarray.creation import arange, concatenate, eye
from oarlock_mx.ndarray.ndarray import NDArray


def create_vector(size: int, dtype: Any = np.int64) -> NDArray:
    return arange(size, dtype=dtype)


def create_2d_tensor(rows: int, columns: int, dtype: Any = np.int64) -> NDArray:
    """Each row holds its own number."""
    return create_vector(rows, dtype).reshape(rows, 1).broadcast_to((rows, columns))


def get_identity_mat(size: int) -> NDArray:
    return eye(size)


def get_identity_mat_batch(size: int) -> NDArray:
    """Two of them."""
    return concatenate([eye(size).expand_dims(0)] * 2)


def assign_each(the_input: Any, function: Callable[[Any], Any] | None) -> np.ndarray:
    return np.array(the_input) if function is None else np.vectorize(function, [float])(the_input)


def assign_each2(input1: Any, input2: Any, function: Callable[[Any, Any], Any] | None) -> np.ndarray:
    return np.array(input1) if function is None else np.vectorize(function, [float])(input1, input2)


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    return np.random.randint(x_low, x_high), np.random.randint(y_low, y_high)


def new_orthonormal_matrix_2d(n: int) -> np.ndarray:
    return np.linalg.qr(np.random.normal(size=(n, n)))[0]


def new_sym_matrix_with_real_eigvals_2d(n: int) -> np.ndarray:
    basis = new_orthonormal_matrix_2d(n)
    return basis * np.random.uniform(-10, 10, n) @ basis.T


def new_matrix_with_real_eigvals_2d(n: int) -> np.ndarray:
    """Its eigenvectors are well conditioned, though not orthogonal."""
    basis = new_orthonormal_matrix_2d(n) * np.random.uniform(1, 2, n) @ new_orthonormal_matrix_2d(n)
    return basis * np.random.uniform(-10, 10, n) @ np.linalg.inv(basis)


def new_sym_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> np.ndarray:
    return _stacked(new_sym_matrix_with_real_eigvals_2d, shape)


def new_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> np.ndarray:
    return _stacked(new_matrix_with_real_eigvals_2d, shape)


def _stacked(make: Callable[[int], np.ndarray], shape: Sequence[int]) -> np.ndarray:
    return np.reshape([make(shape[-1]) for _ in np.ndindex(*shape[:-2])], shape)
