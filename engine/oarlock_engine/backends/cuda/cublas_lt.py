"""A layer's product with its bias, and perhaps its ReLU, in one call of cuBLASLt.

Its GELU is not used: that is the approximation by tanh, and MXNet's is exact.
"""

import functools
import weakref
from typing import Any

import cupy
import numpy as np

from oarlock_engine.backends.cuda import cublas
from oarlock_engine.backends.kernel import KernelRefusedError, Work
from oarlock_engine.ir.arrays import FLOAT32, CupyArray, DType
from oarlock_engine.ir.devices import Device

_ALIGNMENT = 16
_ONE, _ZERO = np.ones(1, FLOAT32), np.zeros(1, FLOAT32)


@functools.cache
def _library(device_index: int) -> tuple[Any, int]:
    from nvmath.bindings import cublasLt

    return cublasLt, cublasLt.create()


def _set(setter: Any, owner: int, attribute: int, value: int, dtype: str) -> None:
    held = np.array([value], dtype)
    setter(owner, attribute, held.ctypes.data, held.nbytes)


class BiasedProduct:
    """output = data @ weight.T + bias, for contiguous matrices of one size."""

    def __init__(self, device_index: int, dtype: DType, rows: int, depth: int, width: int, rectifies: bool) -> None:
        self._lt, self._handle = lt, _ = _library(device_index)
        kind, attributes = cublas.DATA_TYPES[dtype], lt.MatmulDescAttribute
        self._call = lt.matmul_desc_create(cublas.compute_type(device_index, dtype), cublas.DATA_TYPES[FLOAT32])
        weakref.finalize(self, lt.matmul_desc_destroy, self._call).atexit = False
        # Column-major, the weight is (depth, width) and is transposed, and the bias lies along the result's columns.
        shapes = ((depth, width), (depth, rows), (width, rows))
        self._layouts = [lt.matrix_layout_create(kind, *shape, shape[0]) for shape in shapes]
        for layout in self._layouts:
            weakref.finalize(self, lt.matrix_layout_destroy, layout).atexit = False
        epilogue = lt.Epilogue.RELU_BIAS if rectifies else lt.Epilogue.BIAS
        _set(lt.matmul_desc_set_attribute, self._call, attributes.TRANSA, 1, "int32")
        _set(lt.matmul_desc_set_attribute, self._call, attributes.EPILOGUE, epilogue, "uint32")
        # The heuristics look only at how the address is aligned.
        self._point_to_bias(_ALIGNMENT)
        self._algorithm = self._choose()

    def _point_to_bias(self, address: int) -> None:
        lt = self._lt
        _set(lt.matmul_desc_set_attribute, self._call, lt.MatmulDescAttribute.BIAS_POINTER, address, "uintp")

    def _choose(self) -> np.ndarray:
        lt, names = self._lt, self._lt.MatmulPreferenceAttribute
        found, count = np.zeros(1, lt.matmul_heuristic_result_dtype), np.zeros(1, "int32")
        wishes = lt.matmul_preference_create()
        try:
            wish = functools.partial(_set, lt.matmul_preference_set_attribute, wishes)
            wish(names.MAX_WORKSPACE_BYTES, cublas.WORKSPACE.nbytes, "uint64")
            # The parts of a split sum are added in float32.
            wish(names.REDUCTION_SCHEME_MASK, lt.ReductionScheme.COMPUTE_TYPE, "uint32")
            for matrix in "ABCD":
                wish(getattr(names, f"MIN_ALIGNMENT_{matrix}_BYTES"), _ALIGNMENT, "uint32")
            problem = (self._handle, self._call, *self._layouts, self._layouts[2])
            lt.matmul_algo_get_heuristic(*problem, wishes, 1, found.ctypes.data, count.ctypes.data)
        finally:
            lt.matmul_preference_destroy(wishes)
        if not count[0]:
            raise KernelRefusedError("cuBLASLt has no algorithm for it")
        # A result starts with its algorithm.
        return found

    def bind(
        self, data: CupyArray, weight: CupyArray, bias: CupyArray, output: CupyArray, workspace: CupyArray
    ) -> Work:
        first, second, target = ((each.data.ptr, layout) for each, layout in zip((weight, data, output), self._layouts))
        arguments = (_ONE.ctypes.data, *first, *second, _ZERO.ctypes.data, *target, *target)
        memory = (self._algorithm.ctypes.data, workspace.data.ptr, workspace.nbytes)

        def multiply() -> None:
            self._point_to_bias(bias.data.ptr)
            self._lt.matmul(self._handle, self._call, *arguments, *memory, cupy.cuda.get_current_stream().ptr)

        return multiply


biased_product = functools.lru_cache(2**12)(BiasedProduct)


@functools.cache
def relu_keeps_nan(device: Device, dtype: DType) -> bool:
    """The library does not say, and a ReLU that turned NaN into 0 would hide a run that has diverged."""
    square, size = (_ALIGNMENT, _ALIGNMENT), _ALIGNMENT
    data, weight = device.array(np.full(square, np.nan, FLOAT32), dtype), device.zeros(square, dtype)
    bias, output, workspace = device.zeros((size,), dtype), device.zeros(square, dtype), device.empty(*cublas.WORKSPACE)
    biased_product(device.index, dtype, size, size, size, True).bind(data, weight, bias, output, workspace)()
    return bool(np.isnan(device.to_host(output).astype(FLOAT32)).all())
