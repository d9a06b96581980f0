"""Questions about the machine, and MXNet's switches to NumPy's shapes and to `mx.np`."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from oarlock_engine.ir.devices import Device
from oarlock_mx import _shape_mode
from oarlock_mx._calling import missing_attribute
from oarlock_mx._placing import place_of
from oarlock_mx._shape_mode import is_np_array, is_np_shape
from oarlock_mx.context import Context, gpu_memory_info, num_gpus

__all__ = [
    "get_cuda_compute_capability",
    "get_gpu_count",
    "get_gpu_memory",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "np_array",
    "np_shape",
    "reset_np",
    "set_module",
    "set_np",
    "set_np_shape",
    "setenv",
    "use_np",
    "use_np_array",
    "use_np_shape",
]


def get_gpu_count() -> int:
    return num_gpus()


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    return gpu_memory_info(gpu_dev_id)


def get_cuda_compute_capability(ctx: Context) -> int:
    """Such as 90, for 9.0."""
    if ctx.device_type != "gpu" or (found := place_of(ctx).ask(_compute_capability)()) is None:
        raise ValueError(f"{ctx} is not on a GPU, so it has no compute capability.")
    return found


def _compute_capability(device: Device) -> int | None:
    return int(device.xp.cuda.Device(device.index).compute_capability) if device.kind == "gpu" else None


def set_module(module: str | None) -> Callable[[Any], Any]:
    """A decorator that sets `__module__`."""

    def decorate(decorated: Any) -> Any:
        decorated.__module__ = module or decorated.__module__
        return decorated

    return decorate


def getenv(name: str) -> str | None:
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    """None removes the variable."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def set_np_shape(active: int) -> bool:
    """True turns it on in this thread, and 2 in all. False undoes either. Returns the earlier setting."""
    if not active and is_np_array():
        raise ValueError("mx.np's arrays need NumPy's shapes. Call npx.reset_np() to turn both off.")
    before = is_np_shape()
    if active != 1:
        _shape_mode.of_process.is_numpy = bool(active)
    _shape_mode.current.set(_shape_mode.ShapeMode(True) if active == 1 else _shape_mode.of_process)
    return before


def set_np(shape: bool = True, array: bool = True) -> None:
    """Turn `np_shape` and `np_array` on or off, in this thread."""
    if array and not shape:
        raise ValueError("mx.np's arrays need NumPy's shapes, so set_np(array=True) needs shape=True.")
    _shape_mode.makes_np_arrays.set(bool(array))
    set_np_shape(shape)


def reset_np() -> None:
    set_np(shape=False, array=False)


class _NumpyShapeScope:
    """Unlike a generator's context manager, it can be kept and entered again."""

    def __init__(self, active: bool) -> None:
        self._mode = _shape_mode.ShapeMode(bool(active))
        self._outer: list[_shape_mode.ShapeMode] = []

    def __enter__(self) -> None:
        self._outer.append(_shape_mode.current.get())
        _shape_mode.current.set(self._mode)

    def __exit__(self, *exception: object) -> None:
        _shape_mode.current.set(self._outer.pop())


def np_shape(active: bool = True) -> contextlib.AbstractContextManager[None]:
    """Inside it, () is a scalar's shape and 0 an empty axis. An unknown shape is None, and an unknown length -1."""
    return _NumpyShapeScope(active)


class _NumpyArrayScope:
    def __init__(self, is_np_array: bool) -> None:
        self._is_np_array = bool(is_np_array)
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(is_np_array())
        _shape_mode.makes_np_arrays.set(self._is_np_array)

    def __exit__(self, *exception: object) -> None:
        _shape_mode.makes_np_arrays.set(self._outer.pop())


def np_array(active: bool = True) -> contextlib.AbstractContextManager[None]:
    """Inside it, new parameters, batches and decoded images are `mx.np`'s arrays."""
    return _NumpyArrayScope(active)


def use_np(func: Any) -> Any:
    """`use_np_shape` and `use_np_array` together."""
    return _scoped(func, _shape_mode.Modes(True, True).applied)


def use_np_array(func: Any) -> Any:
    return _scoped(func, np_array)


def use_np_shape(func: Any) -> Any:
    return _scoped(func, np_shape)


def _scoped(func: Any, scope: Callable[[], contextlib.AbstractContextManager[None]]) -> Any:
    """Makes a function, or the methods and properties that a class has from Python code, run inside a scope."""
    if not callable(func):
        raise TypeError(f"use_np and its like decorate a function or a class, not {type(func).__name__}.")
    if not isinstance(func, type):

        @functools.wraps(func)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            with scope():
                return func(*args, **kwargs)

        return scoped
    for name, member in inspect.getmembers_static(func):
        if isinstance(member, property):
            accessors = (each and _scoped(each, scope) for each in (member.fget, member.fset, member.fdel))
            setattr(func, name, property(*accessors, doc=member.__doc__))  # type: ignore[misc]
        elif isinstance(member, staticmethod | classmethod):
            setattr(func, name, type(member)(_scoped(member.__func__, scope)))
        elif inspect.isfunction(member):
            setattr(func, name, _scoped(member, scope))
    return func


__getattr__ = missing_attribute(__name__)
