"""Factorizations of float32 and float64 matrices, and of batches of them."""

import numpy as np

from cupy._array import computed, require_array
from cupy._streams import is_capturing

__all__ = ["cholesky", "det", "eigh", "inv", "qr", "slogdet", "solve", "svd"]


def _solver(function, results=1):
    def run(*operands):
        if is_capturing():
            raise NotImplementedError("CuPy cannot call cuSOLVER during stream capture.")
        arrays = [require_array(operand) for operand in operands]
        if results == 1:
            return computed(function, *arrays)
        return tuple(computed(lambda *values, at=at: function(*values)[at], *arrays) for at in range(results))

    return run


cholesky, det, inv, solve = map(_solver, (np.linalg.cholesky, np.linalg.det, np.linalg.inv, np.linalg.solve))
eigh, qr, slogdet = (_solver(function, 2) for function in (np.linalg.eigh, np.linalg.qr, np.linalg.slogdet))


def svd(a, full_matrices=True):
    return _solver(lambda values: np.linalg.svd(values, full_matrices), 3)(a)
