"""A csr matrix that can only multiply. As in cuSPARSE, its values are float32 or float64 and its indices int32."""

import numpy as np
import scipy.sparse
from cupy._array import computed, require_array

__all__ = ["csr_matrix"]


class csr_matrix:
    def __init__(self, arg1, shape=None):
        self._parts, self._shape, self._is_transposed = [*map(require_array, arg1)], shape, False
        if self._parts[0].dtype not in (np.float32, np.float64) or any(p.dtype != np.int32 for p in self._parts[1:]):
            raise ValueError(f"Unsupported dtypes {[part.dtype for part in self._parts]}")

    @property
    def T(self):
        turned = csr_matrix(self._parts, self._shape)
        turned._is_transposed = not self._is_transposed
        return turned

    def __matmul__(self, other):
        def product(values, columns, indptr, dense):
            # A rehearsal may see indices that have not arrived.
            columns, indptr = columns.clip(0, self._shape[1] - 1), np.sort(indptr.clip(0, len(values)))
            indptr[0] = 0
            matrix = scipy.sparse.csr_array((values, columns, indptr), self._shape)
            return (matrix.T if self._is_transposed else matrix) @ dense

        return computed(product, *self._parts, other)
