"""Matrix products through cuBLAS. CuPy's own calls refuse to be captured in a graph, and nvmath-python's do not."""

import functools
import math
from typing import Any

import cupy
import numpy as np

from oarlock_engine.backends.kernel import Work
from oarlock_engine.ir.arrays import BFLOAT16, FLOAT16, FLOAT32, CupyArray, Spec

WORKSPACE = Spec((2**25,), np.dtype("uint8"))
"""The size that NVIDIA advises for an H100. Without one of ours, a captured product may allocate inside its graph."""
_DATA_TYPES = {FLOAT32: 0, FLOAT16: 2, BFLOAT16: 14}
"""The numbers of CUDA's cudaDataType."""
_ONE, _ZERO = np.ones(1, FLOAT32), np.zeros(1, FLOAT32)


@functools.cache
def _library(device_index: int) -> tuple[Any, int]:
    from nvmath.bindings import cublas

    handle = cublas.create()
    # Otherwise the parts of a split sum are added in the result's own precision.
    cublas.set_math_mode(handle, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
    return cublas, handle


def version(device_index: int) -> int:
    cublas, handle = _library(device_index)
    return cublas.get_version(handle)


def product(
    left: CupyArray,
    right: CupyArray,
    result: CupyArray,
    workspace: CupyArray,
    transpose_left: bool = False,
    transpose_right: bool = False,
) -> Work:
    """For contiguous matrices, or stacks of them.

    Sums are in float32, and float32 factors are rounded to TF32 on cards that have it.
    """
    cublas, handle = _library(result.device.id)
    kind, is_stack = _DATA_TYPES[result.dtype], result.ndim > 2
    compute = cublas.ComputeType.COMPUTE_32F_FAST_TF32 if result.dtype == FLOAT32 else cublas.ComputeType.COMPUTE_32F
    # cuBLAS is column-major, so it is asked for the transpose of the result: right's transpose times left's.
    operations = [cublas.Operation.T if flag else cublas.Operation.N for flag in (transpose_right, transpose_left)]
    sizes = (result.shape[-1], result.shape[-2], left.shape[-2 if transpose_left else -1])
    first, second, target = (
        (matrix.data.ptr, kind, matrix.shape[-1], *[math.prod(matrix.shape[-2:])] * is_stack)
        for matrix in (right, left, result)
    )
    count = [math.prod(result.shape[:-2])] * is_stack
    arguments = (*operations, *sizes, _ONE.ctypes.data, *first, *second, _ZERO.ctypes.data, *target, *count, compute)
    gemm = cublas.gemm_strided_batched_ex if is_stack else cublas.gemm_ex

    def multiply() -> None:
        # Setting the stream also forgets the workspace.
        cublas.set_stream(handle, cupy.cuda.get_current_stream().ptr)
        cublas.set_workspace(handle, workspace.data.ptr, workspace.nbytes)
        gemm(handle, *arguments, cublas.GemmAlgo.DEFAULT)

    return multiply
