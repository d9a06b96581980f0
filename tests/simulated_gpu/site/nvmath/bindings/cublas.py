"""Column-major matrix products over raw pointers."""

import ctypes
import dataclasses
import enum
import itertools

import numpy as np
from cupy._array import BFLOAT16
from cupy._devices import this_thread
from cupy._mathematics import as_tensor_cores_take
from cupy._memory import view_at
from cupy._streams import is_capturing, require_current, stream_at, submit
from cupy.simulation import HazardError

from nvmath import CudaDataType

__all__ = ["ComputeType", "GemmAlgo", "Operation", "create", "cuBLASError", "destroy", "gemm_ex", "get_version"]
__all__ += ["Math", "gemm_strided_batched_ex", "set_math_mode", "set_stream", "set_workspace"]

_DTYPES = {CudaDataType.CUDA_R_32F: np.float32, CudaDataType.CUDA_R_16F: np.float16, CudaDataType.CUDA_R_16BF: BFLOAT16}
_STATUSES = {1: "NOT_INITIALIZED", 7: "INVALID_VALUE", 15: "NOT_SUPPORTED"}


class Operation(enum.IntEnum):
    N = 0
    T = 1


class ComputeType(enum.IntEnum):
    COMPUTE_32F = 68
    COMPUTE_32F_PEDANTIC = 69
    COMPUTE_32F_FAST_TF32 = 77


class Math(enum.IntEnum):
    DISALLOW_REDUCED_PRECISION_REDUCTION = 16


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
    sums_in_float32: bool = False
    workspace: tuple | None = None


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
    context = _context(handle)
    context.stream, context.workspace = stream_at(stream_id).ptr, None


def set_math_mode(handle, mode):
    _context(handle).sums_in_float32 = Math(mode) is Math.DISALLOW_REDUCED_PRECISION_REDUCTION


def set_workspace(handle, workspace, workspace_size_in_bytes):
    _context(handle).workspace = view_at(workspace, [workspace_size_in_bytes], [1], "B", "cuBLAS's workspace", 256)


def gemm_ex(
    handle, transa, transb, m, n, k, alpha, a, atype, lda, b, btype, ldb, beta, c, ctype, ldc, compute_type, algo
):
    factors = (a, atype, lda, 0, b, btype, ldb, 0)
    gemm_strided_batched_ex(
        handle, transa, transb, m, n, k, alpha, *factors, beta, c, ctype, ldc, 0, 1, compute_type, algo
    )


def gemm_strided_batched_ex(
    handle, transa, transb, m, n, k, alpha, a, atype, lda, stride_a, b, btype, ldb, stride_b,
    beta, c, ctype, ldc, stride_c, batch_count, compute_type, algo,
):  # fmt: skip
    context = _context(handle)
    require_current("cuBLAS", context.stream, context.device_id)
    if context.workspace is None and is_capturing():
        raise HazardError("cuBLAS has no workspace, so it may allocate inside the graph.")
    if ctype != CudaDataType.CUDA_R_32F and not context.sums_in_float32:
        raise HazardError("cuBLAS may add the parts of a split sum in half precision.")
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
    if not m or not n or not batch_count:
        return
    # Host scalars are read by the call, so a graph keeps their values and not their addresses.
    scale, kept = (ctypes.c_float.from_address(pointer).value for pointer in (alpha, beta))
    matrices = (
        _matrix("A", a, (batch_count, *left_shape), (stride_a, 1, lda), atype),
        _matrix("B", b, (batch_count, *right_shape), (stride_b, 1, ldb), btype),
        _matrix("C", c, (batch_count, m, n), (stride_c, 1, ldc), ctype),
    )
    blocks, (left, right, result) = zip(*matrices)
    workspace_block, workspace = context.workspace or (None, np.empty(0))
    pairs = [(result, left), (result, right), *((workspace, matrix) for matrix in (left, right, result))]
    if _repeats(result):
        raise HazardError("The results in a stack overlap each other.")
    if any(np.may_share_memory(*pair) for pair in pairs):
        raise HazardError("cuBLAS was given a result or a workspace that overlaps another of its arrays.")
    left, right = left.mT if transa else left, right.mT if transb else right

    def multiply():
        widen = as_tensor_cores_take if wants_float32 else lambda values: values.astype(np.float32)
        product = scale * (widen(left) @ widen(right))
        result[...] = product + kept * result.astype(np.float32) if kept else product

    submit(multiply, [block for block in (*blocks, workspace_block) if block])


def _repeats(array):
    axes = sorted((stride, length) for stride, length in zip(array.strides, array.shape) if length > 1)
    return any(stride < inner * length for (inner, length), (stride, _) in itertools.pairwise([(1, 1), *axes]))


def _matrix(name, pointer, shape, strides, data_type):
    if not all(shape):
        return None, np.empty(shape, _DTYPES[data_type])
    return view_at(pointer, shape, strides, _DTYPES[data_type], f"cuBLAS matrix {name}")
