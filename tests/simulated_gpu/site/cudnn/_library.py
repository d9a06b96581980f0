"""Handles, enumerations and errors."""

import enum

from cupy._devices import this_thread
from cupy._streams import stream_at

data_type = enum.Enum("data_type", "FLOAT DOUBLE HALF BFLOAT16")
heur_mode = enum.Enum("heur_mode", "A B FALLBACK")
numerical_note = enum.Enum(
    "numerical_note", "TENSOR_CORE DOWN_CONVERT_INPUTS REDUCED_PRECISION_REDUCTION FFT NONDETERMINISTIC WINOGRAD"
)


class cudnnGraphNotSupportedError(Exception):
    pass


class Handle:
    def __init__(self):
        self._device_id = this_thread.device
        self._stream = 0


def create_handle():
    return Handle()


def require_handle(handle):
    if not isinstance(handle, Handle):
        raise TypeError(f"Expected a handle from cudnn.create_handle(), not {type(handle).__name__}.")
    return handle


def set_stream(handle, stream):
    require_handle(handle)._stream = stream_at(stream).ptr


def backend_version():
    return 91000
