"""A column-major product with a bias and a ReLU, over pointers. SIMULATED_CUBLASLT may be "refuse" or "loses-nan"."""

import ctypes
import enum
import itertools
import os

import numpy as np
from cupy._devices import this_thread
from cupy._mathematics import as_tensor_cores_take
from cupy._memory import view_at
from cupy._streams import require_current, stream_at, submit
from cupy.simulation import HazardError

from nvmath.bindings.cublas import _DTYPES, ComputeType

__all__ = ["Epilogue", "MatmulDescAttribute", "MatmulPreferenceAttribute", "ReductionScheme", "create", "matmul"]
__all__ += ["matmul_algo_get_heuristic", "matmul_desc_create", "matmul_desc_destroy", "matmul_desc_set_attribute"]
__all__ += ["matmul_heuristic_result_dtype", "matmul_preference_create", "matmul_preference_destroy"]
__all__ += ["matmul_preference_set_attribute", "matrix_layout_create", "matrix_layout_destroy"]


class Epilogue(enum.IntEnum):
    BIAS = 4
    RELU_BIAS = 6


class MatmulDescAttribute(enum.IntEnum):
    TRANSA = 3
    EPILOGUE = 7
    BIAS_POINTER = 8


class MatmulPreferenceAttribute(enum.IntEnum):
    MAX_WORKSPACE_BYTES = 1
    REDUCTION_SCHEME_MASK = 3
    MIN_ALIGNMENT_A_BYTES = 5
    MIN_ALIGNMENT_B_BYTES = 6
    MIN_ALIGNMENT_C_BYTES = 7
    MIN_ALIGNMENT_D_BYTES = 8


class ReductionScheme(enum.IntEnum):
    COMPUTE_TYPE = 2


matmul_heuristic_result_dtype = np.dtype([("algo", "u8", 8), ("rest", "u8", 4)])
_numbers, _objects = itertools.count(0x17000), {}


def _new(value):
    _objects[number := next(_numbers)] = value
    return number


def _set(owner, attribute, buf, size_in_bytes):
    if size_in_bytes != (8 if attribute.name in ("BIAS_POINTER", "MAX_WORKSPACE_BYTES") else 4):
        raise HazardError(f"{attribute.name} does not have {size_in_bytes} bytes.")
    _objects[owner][attribute.name] = int.from_bytes(ctypes.string_at(buf, size_in_bytes), "little")


def create():
    return _new(this_thread.device)


def matmul_desc_create(compute_type, scale_type):
    assert _DTYPES[scale_type] is np.float32
    return _new({"compute": ComputeType(compute_type)})


def matmul_desc_set_attribute(matmul_desc, attr, buf, size_in_bytes):
    _set(matmul_desc, MatmulDescAttribute(attr), buf, size_in_bytes)


def matmul_desc_destroy(matmul_desc):
    del _objects[matmul_desc]


def matrix_layout_create(type, rows, cols, ld):
    assert ld >= rows
    return _new(((rows, cols), (1, ld), _DTYPES[type]))


def matrix_layout_destroy(mat_layout):
    del _objects[mat_layout]


def matmul_preference_create():
    return _new({})


def matmul_preference_set_attribute(pref, attr, buf, size_in_bytes):
    _set(pref, MatmulPreferenceAttribute(attr), buf, size_in_bytes)


def matmul_preference_destroy(pref):
    del _objects[pref]


def matmul_algo_get_heuristic(
    light_handle, operation_desc, adesc, bdesc, cdesc, ddesc, preference, requested_algo_count,
    heuristic_results_array, return_algo_count,
):  # fmt: skip
    wishes = _objects[preference]
    if wishes.get("REDUCTION_SCHEME_MASK") != ReductionScheme.COMPUTE_TYPE:
        raise HazardError("cuBLASLt may add the parts of a split sum in half precision.")
    # The algorithm needs all that it was promised.
    needs = [wishes["MAX_WORKSPACE_BYTES"], *(wishes.get(f"MIN_ALIGNMENT_{each}_BYTES", 256) for each in "ABD")]
    (ctypes.c_uint64 * 4).from_address(heuristic_results_array)[:] = needs
    ctypes.c_int.from_address(return_algo_count).value = os.environ.get("SIMULATED_CUBLASLT") != "refuse"


def matmul(
    light_handle, compute_desc, alpha, a, adesc, b, bdesc, beta, c, cdesc, d, ddesc, algo,
    workspace, workspace_size_in_bytes, stream,
):  # fmt: skip
    require_current("cuBLASLt", stream_at(stream).ptr, _objects[light_handle])
    call, (room, *alignments) = dict(_objects[compute_desc]), (ctypes.c_uint64 * 4).from_address(algo)
    assert workspace_size_in_bytes >= room
    assert [ctypes.c_float.from_address(each).value for each in (alpha, beta)] == [1, 0]
    matrices = zip((a, b, d), (adesc, bdesc, ddesc), alignments)
    views = [
        view_at(pointer, *_objects[layout], "a matrix of cuBLASLt's", align) for pointer, layout, align in matrices
    ]
    (rows, _), _, dtype = _objects[ddesc]
    views.append(view_at(call["BIAS_POINTER"], (rows, 1), (1, 1), dtype, "cuBLASLt's bias", 16))
    views.append(view_at(workspace, [room], [1], "B", "cuBLASLt's workspace", 256))
    blocks, (left, right, result, bias, _) = zip(*views)
    if any(np.may_share_memory(result, other) for other in (left, right, bias)):
        raise HazardError("cuBLASLt was given a result that overlaps another of its arrays.")
    is_tf32 = call["compute"] is ComputeType.COMPUTE_32F_FAST_TF32
    larger = np.fmax if os.environ.get("SIMULATED_CUBLASLT") == "loses-nan" else np.maximum

    def multiply():
        widen = as_tensor_cores_take if is_tf32 else lambda values: values.astype(np.float32)
        total = widen(left.T if call.get("TRANSA") else left) @ widen(right) + bias.astype(np.float32)
        result[...] = larger(total, 0) if Epilogue(call["EPILOGUE"]) is Epilogue.RELU_BIAS else total

    submit(multiply, blocks)
