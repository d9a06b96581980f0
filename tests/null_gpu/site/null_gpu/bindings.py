"""Putting `runtime` beneath CuPy and nvmath.

They call CUDA through the tables of C functions that cuda-bindings and nvmath export, and each module copies what it
needs when it is imported. So the tables are changed first.
"""

import ctypes
import importlib
import re
import sys
import traceback

from null_gpu import runtime
from null_gpu.card import card

_CUDA = ("cuda.bindings.cyruntime", "cuda.bindings.cydriver")
_MATHEMATICS = ("cycublas", "cycublasLt", "cycusolverDn", "cycusolver")
_NOT_SUPPORTED = 801
_WIDE = re.compile(
    r"\*|size_t|int64|long|Stream_t|Event_t|Graph_t|Exec_t|[Hh]andle_t|(Desc|Layout|Preference)_t|CU(stream|function|module)"
)

_api = ctypes.PyDLL(None)
_api.PyCapsule_GetName.argtypes, _api.PyCapsule_GetName.restype = [ctypes.py_object], ctypes.c_char_p
_api.PyCapsule_SetPointer.argtypes = [ctypes.py_object, ctypes.c_void_p]
_api.Py_IncRef.argtypes = [ctypes.py_object]


def redirect():
    for table in _CUDA:
        _replace(table, _cuda_default)
    # Importing nvmath.bindings would import the modules that copy from its tables.
    import nvmath

    package = sys.modules["nvmath.bindings"] = nvmath.bindings = type(sys)("nvmath.bindings")
    package.__path__ = [f"{nvmath.__path__[0]}/bindings"]
    for table in _MATHEMATICS:
        _replace(f"nvmath.bindings.{table}", _mathematics_default)


def _cuda_default(name):
    def refuse(*_):
        print(f"The null GPU has no {name}. Add it to tests/null_gpu.", file=sys.stderr)
        return _NOT_SUPPORTED

    return (lambda *_: 0) if name in runtime.IGNORED.split() else refuse


def _mathematics_default(name):
    if name.endswith("_bufferSize"):
        return lambda *arguments: runtime._put(arguments[-1], 1)
    if re.search("Set|Get|Destroy|Create", name):
        return lambda *_: 0
    return lambda handle, *_: card.launch(name, 0, runtime.blas_streams.get(handle, 0))


def _replace(table, default):
    for name, capsule in importlib.import_module(table).__pyx_capi__.items():
        if "GetError" in name or name.startswith("make_"):
            continue
        parameters = _api.PyCapsule_GetName(capsule).decode().partition("(")[2].rpartition(")")[0].split(",")
        kinds = [ctypes.c_int64 if _WIDE.search(each) else ctypes.c_int32 for each in parameters if each != "void"]
        callback = ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(_guarded(getattr(runtime, name, None) or default(name)))
        # Arrays are still being freed when the interpreter takes modules apart.
        _api.Py_IncRef(callback)
        _api.PyCapsule_SetPointer(capsule, ctypes.cast(callback, ctypes.c_void_p))


def _guarded(function, is_finalizing=sys.is_finalizing):
    def call(*arguments):
        try:
            return 0 if is_finalizing() else function(*arguments) or 0
        except Exception:
            traceback.print_exc()
            return _NOT_SUPPORTED

    return call
