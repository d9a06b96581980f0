"""Column-major matrix products over raw pointers."""

import ctypes
import dataclasses
import enum
import itertools

import numpy as np
from cupy._array import BFLOAT16
from cupy._devices import this_thread
from cupy._memory import view_at
from cupy._streams import require_current, stream_at, submit
from cupy.simulation import HazardError

from nvmath import CudaDataType

__all__ = ["ComputeType", "GemmAlgo", "Operation", "create", "cuBLASError", "destroy", "gemm_ex", "get_version"]
__all__ += ["set_stream"]

_DTYPES = {CudaDataType.CUDA_R_32F: np.float32, CudaDataType.CUDA_R_16F: np.float16, CudaDataType.CUDA_R_16BF: BFLOAT16}
_STATUSES = {1: "NOT_INITIALIZED", 7: "INVALID_VALUE", 15: "NOT_SUPPORTED"}


class Operation(enum.IntEnum):
    N = 0
    T = 1


class ComputeType(enum.IntEnum):
    COMPUTE_32F = 68
    COMPUTE_32F_PEDANTIC = 69
    COMPUTE_32F_FAST_TF32 = 77


class GemmAlgo(enum.IntEnum):
    DEFAULT = -1
    DFALT = -1
    DEFAULT_TENSOR_OP = 99


class cuBLASError(Exception):
    def __init__(self, status):
        super().__init__(f"{_STATUSES[status]} ({status})")
        self.status = status

    def __reduce__(self):
        return type(self), (self.status,)


@dataclasses.dataclass
class _Context:
    device_id: int
    stream: int = 0


_handles = itertools.count(0xB1A5)
_contexts = {}


def _context(handle):
    if handle not in _contexts:
        raise cuBLASError(1)
    return _contexts[handle]


def create():
    handle = next(_handles)
    _contexts[handle] = _Context(this_thread.device)
    return handle


def destroy(handle):
    _context(handle)
    del _contexts[handle]


def get_version(handle):
    _context(handle)
    return 120901


def set_stream(handle, stream_id):
    _context(handle).stream = stream_at(stream_id).ptr


def gemm_ex(
    handle, transa, transb, m, n, k, alpha, a, atype, lda, b, btype, ldb, beta, c, ctype, ldc, compute_type, algo
):
    context = _context(handle)
    require_current("cuBLAS", context.stream, context.device_id)
    GemmAlgo(algo)
    wants_float32 = ComputeType(compute_type) is ComputeType.COMPUTE_32F_FAST_TF32
    if atype not in _DTYPES or btype != atype or ctype not in (atype, CudaDataType.CUDA_R_32F):
        raise cuBLASError(15)
    if wants_float32 and atype != CudaDataType.CUDA_R_32F:
        raise cuBLASError(15)
    left_shape = (k, m) if Operation(transa) else (m, k)
    right_shape = (n, k) if Operation(transb) else (k, n)
    if min(m, n, k) < 0 or lda < max(left_shape[0], 1) or ldb < max(right_shape[0], 1) or ldc < max(m, 1):
        raise cuBLASError(7)
    if not m or not n:
        return
    # Host scalars are read by the call, so a graph keeps their values and not their addresses.
    scale, kept = (ctypes.c_float.from_address(pointer).value for pointer in (alpha, beta))
    matrices = (
        _matrix("A", a, left_shape, lda, atype),
        _matrix("B", b, right_shape, ldb, btype),
        _matrix("C", c, (m, n), ldc, ctype),
    )
    blocks, (left, right, result) = zip(*matrices)
    if np.shares_memory(result, left) or np.shares_memory(result, right):
        raise HazardError("cuBLAS was given a result that overlaps a factor.")
    left, right = left.T if transa else left, right.T if transb else right

    def multiply():
        product = scale * (left.astype(np.float32) @ right.astype(np.float32))
        result[...] = product + kept * result.astype(np.float32) if kept else product

    submit(multiply, filter(None, blocks))


def _matrix(name, pointer, shape, leading, data_type):
    if not all(shape):
        return None, np.empty(shape, _DTYPES[data_type])
    return view_at(pointer, shape, (1, leading), _DTYPES[data_type], f"cuBLAS matrix {name}")
