"""Making device arrays, and moving data in and out of them."""

import math

import numpy as np

from cupy._array import (
    DLPACK_CUDA,
    allocated_like,
    blocks_of,
    cast_into,
    computed,
    copied,
    has_order,
    ndarray,
    require_array,
    write,
)
from cupy._devices import this_thread
from cupy._streams import submit

__all__ = [
    *("arange", "array", "asarray", "ascontiguousarray", "asnumpy", "copy", "copyto", "empty", "empty_like", "eye"),
    *("from_dlpack", "full", "full_like", "linspace", "ones", "ones_like", "zeros", "zeros_like"),
]


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def full(shape, fill_value, dtype=None, order="C"):
    if dtype is None:
        dtype = fill_value.dtype if isinstance(fill_value, ndarray) else np.array(fill_value).dtype
    return _filled(empty(shape, dtype, order), fill_value)


def zeros(shape, dtype=float, order="C"):
    return _filled(empty(shape, dtype, order), 0)


def ones(shape, dtype=float, order="C"):
    return _filled(empty(shape, dtype, order), 1)


def empty_like(prototype, dtype=None, order="K"):
    return allocated_like(require_array(prototype)._values, prototype.dtype if dtype is None else dtype, order)


def full_like(a, fill_value, dtype=None, order="K"):
    return _filled(empty_like(a, dtype, order), fill_value)


def zeros_like(a, dtype=None, order="K"):
    return full_like(a, 0, dtype, order)


def ones_like(a, dtype=None, order="K"):
    return full_like(a, 1, dtype, order)


def _filled(target, value):
    copyto(target, value, "unsafe")
    return target


def arange(start, stop=None, step=1, dtype=None):
    if dtype is None:
        dtype = float if any(isinstance(bound, float | np.floating) for bound in (start, stop, step)) else int
    if stop is None:
        start, stop = 0, start
    count, convert = max(math.ceil((stop - start) / step), 0), np.dtype(dtype).type
    # CuPy converts the start and the step first, and computes in the result's type.
    return computed(lambda: convert(start) + np.arange(count).astype(dtype) * convert(step))


def linspace(start, stop, num=50, endpoint=True, *, dtype=None):
    return computed(lambda first, last: np.linspace(first, last, num, endpoint, dtype=dtype), start, stop)


def eye(N, M=None, k=0, dtype=float):
    return computed(lambda: np.eye(N, M, k, dtype))


def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, ndarray):
        dtype = obj.dtype if dtype is None else dtype
        usable = obj.dtype == dtype and obj._lease.device_id == this_thread.device and has_order(obj, order)
        return obj if usable and not copy else copied(obj, dtype, order)
    if isinstance(obj, list | tuple) and obj and all(isinstance(item, ndarray) for item in obj):
        return computed(lambda *items: np.array(items, dtype), *obj)
    host = np.asarray(obj, dtype)
    target = ndarray(host.shape, host.dtype, order="F" if order == "F" or (order != "C" and host.flags.fnc) else "C")
    if host.ndim:
        target.set(host)
    else:
        target.fill(host)
    return target


def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order or "K")


def ascontiguousarray(a, dtype=None):
    return array(require_array(a) if a.ndim else a.reshape(1), dtype, False, "C")


def copy(a, order="K"):
    return require_array(a).copy(order)


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    return a.get(stream, order, out, blocking) if isinstance(a, ndarray) else np.asarray(a, order=order)


def copyto(dst, src, casting="same_kind", where=None):
    require_array(dst)
    if isinstance(src, np.ndarray | np.generic):
        if src.size != 1:
            raise ValueError("A non-scalar numpy.ndarray cannot be used for copyto.")
        src = src.reshape(())[()]
    if where is not None:
        write(dst, lambda target, source, mask: np.copyto(target, source, casting, mask), src, require_array(where))
    elif isinstance(src, ndarray) and _is_plain_copy(dst, src):
        target, source = dst._values, src._values
        submit(lambda: cast_into(target, source), blocks_of(dst, src))
    elif isinstance(src, ndarray):
        with dst.device:
            write(dst, lambda target, source: np.copyto(target, source, casting), asarray(src))
    else:
        write(dst, lambda target, source: np.copyto(target, source, casting), src)


def _is_plain_copy(dst, src):
    return (dst.shape, dst.dtype) == (src.shape, src.dtype) and has_order(dst, "C") and has_order(src, "C")


def from_dlpack(array):
    if array.__dlpack_device__()[0] != DLPACK_CUDA:
        raise TypeError("CuPy can share only GPU memory. Use `cupy.array` to copy from the host.")
    return array.__dlpack__(stream=1, max_version=(1, 0)).array.view()
