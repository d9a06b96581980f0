"""Sharing memory with other libraries through DLPack."""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from oarlock_mx._shape_mode import lifted
from oarlock_mx.context import cpu, gpu
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["from_dlpack", "to_dlpack_for_read", "to_dlpack_for_write"]

_CUDA = 2
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorStart(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


class _Capsule:
    """NumPy and CuPy take only objects that can give a capsule."""

    def __init__(self, capsule: Any) -> None:
        if not _is_capsule(capsule, b"dltensor"):
            raise ValueError(f"from_dlpack takes an array or a DLPack capsule that is still unused, not {capsule!r}.")
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        tensor = _TensorStart.from_address(_contents(self._capsule, b"dltensor"))
        return tensor.device_type, tensor.device_id


def from_dlpack(dlpack: Any) -> NDArray:
    """An NDArray over the memory of a capsule, or of any array that has `__dlpack__`. It must be contiguous."""
    source = dlpack if hasattr(dlpack, "__dlpack__") else _Capsule(dlpack)
    kind, index = source.__dlpack_device__()
    ctx = gpu(index) if kind == _CUDA else cpu()
    with ctx._device.active():
        shared = ctx._device.xp.from_dlpack(source)
    if not shared.flags.c_contiguous:
        raise ValueError("Only a C-contiguous array can be shared. Use mx.nd.array for a copy.")
    if source is not dlpack and kind != _CUDA:
        # A capsule cannot say that it may be written to, so NumPy forbids that. MXNet allows it.
        interface = shared.__array_interface__ | {"data": (shared.ctypes.data, False)}
        shared = np.asarray(SimpleNamespace(__array_interface__=interface, owner=shared))
    return NDArray(lifted(shared), ctx)


def to_dlpack_for_read(data: NDArray) -> Any:
    return data.to_dlpack_for_read()


def to_dlpack_for_write(data: NDArray) -> Any:
    return data.to_dlpack_for_write()
