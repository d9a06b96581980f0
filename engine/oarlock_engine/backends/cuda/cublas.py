"""Matrix products through cuBLAS. CuPy's own calls refuse to be captured in a graph, and nvmath-python's do not."""

import functools
import itertools
from typing import Any

import cupy
import numpy as np

from oarlock_engine.backends.kernel import Work, in_turn
from oarlock_engine.ir.arrays import BFLOAT16, FLOAT16, FLOAT32, CupyArray, DType, Spec

WORKSPACE = Spec((2**25,), np.dtype("uint8"))
"""The size that NVIDIA advises for an H100. Without one of ours, a captured product may allocate inside its graph."""
DATA_TYPES = {FLOAT32: 0, FLOAT16: 2, BFLOAT16: 14}
"""The numbers of CUDA's cudaDataType."""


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


def compute_type(device_index: int, factors: DType) -> int:
    """Sums are in float32, and float32 factors are rounded to TF32 on cards that have it."""
    kinds = _library(device_index)[0].ComputeType
    return kinds.COMPUTE_32F_FAST_TF32 if factors == FLOAT32 else kinds.COMPUTE_32F


def _steps(array: CupyArray) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def _order(matrices: CupyArray) -> tuple[bool, int]:
    """Whether they lie column by column, and the step from one row or column to the next."""
    (rows, columns), (down, across) = matrices.shape[-2:], _steps(matrices)[-2:]
    # The stride of an axis of length 1 means nothing.
    if across == 1 or columns == 1:
        return False, down if rows > 1 else columns
    return True, across


def _stack_step(matrices: CupyArray) -> int | None:
    """From one matrix to the next, if that is the same all through the stack."""
    axes = [(length, step) for length, step in zip(matrices.shape[:-2], _steps(matrices)) if length > 1]
    if any(outer != length * inner for (_, outer), (length, inner) in itertools.pairwise(axes)):
        return None
    return axes[-1][1] if axes else 0


def product(
    left: CupyArray, right: CupyArray, result: CupyArray, workspace: CupyArray, scale: float = 1.0, adds: bool = False
) -> Work:
    """`result = scale * left @ right`, or with `adds`, `+=`. The result is of the factors' dtype, or float32.

    They are matrices or equal stacks of them, and may be any views in which one of the last two axes is contiguous.
    """
    if _order(result)[0]:
        left, right, result = (matrices.swapaxes(-1, -2) for matrices in (right, left, result))
    arrays, stack = (right, left, result), result.shape[:-2]
    if None in (steps := [*map(_stack_step, arrays)]):
        _, axis = min((length, axis) for axis, length in enumerate(stack) if length > 1)
        parts = ((slice(None),) * axis + (index,) for index in range(stack[axis]))
        return in_turn(*(product(left[at], right[at], result[at], workspace, scale, adds) for at in parts))
    cublas, handle = _library(result.device.id)
    # cuBLAS is column-major, so it is asked for the transpose of the result: right's transpose times left's.
    operations = [cublas.Operation.T if _order(matrices)[0] else cublas.Operation.N for matrices in (right, left)]
    sizes = (result.shape[-1], result.shape[-2], left.shape[-1])
    first, second, target = (
        (matrices.data.ptr, DATA_TYPES[matrices.dtype], _order(matrices)[1], *[step] * bool(stack))
        for matrices, step in zip(arrays, steps)
    )
    count = [result.size // (sizes[0] * sizes[1])] * bool(stack)
    last = (*target, *count, compute_type(result.device.id, left.dtype), cublas.GemmAlgo.DEFAULT)
    gemm, factors = cublas.gemm_strided_batched_ex if stack else cublas.gemm_ex, np.array([scale, adds], FLOAT32)

    def multiply() -> None:
        # Setting the stream also forgets the workspace.
        cublas.set_stream(handle, cupy.cuda.get_current_stream().ptr)
        cublas.set_workspace(handle, workspace.data.ptr, workspace.nbytes)
        alpha = factors.ctypes.data
        gemm(handle, *operations, *sizes, alpha, *first, *second, alpha + factors.itemsize, *last)

    return multiply
