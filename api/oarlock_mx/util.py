"""Questions about the machine, and MXNet's switches to NumPy's shapes and to `mx.np`, which can only be off."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from oarlock_engine.ir.devices import Device
from oarlock_engine.support.errors import refusal
from oarlock_mx import _shape_mode
from oarlock_mx._calling import missing_attribute
from oarlock_mx._placing import place_of
from oarlock_mx._shape_mode import is_np_shape
from oarlock_mx.base import MXNetError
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


def is_np_array() -> bool:
    return False


def set_np_shape(active: int) -> bool:
    """True turns it on in this thread, and 2 in all. False undoes either. Returns the earlier setting."""
    before = is_np_shape()
    if active != 1:
        _shape_mode.of_process.is_numpy = bool(active)
    _shape_mode.current.set(_shape_mode.ShapeMode(True) if active == 1 else _shape_mode.of_process)
    return before


def set_np(shape: bool = True, array: bool = True) -> None:
    _require_off("set_np", array)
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
    """Programs import it beside `_NumpyShapeScope`. It can be entered only to keep `mx.np` off."""

    def __init__(self, is_np_array: bool) -> None:
        self._is_np_array = is_np_array

    def __enter__(self) -> None:
        _require_off("np_array", self._is_np_array)

    def __exit__(self, *exception: object) -> None:
        pass


def np_array(active: bool = True) -> contextlib.AbstractContextManager[None]:
    return _NumpyArrayScope(active)


def use_np(func: Any) -> Any:
    return _refused_when_called("use_np", func)


def use_np_array(func: Any) -> Any:
    return _refused_when_called("use_np_array", func)


def use_np_shape(func: Any) -> Any:
    """Makes a function, or the methods and properties that a class has from Python code, run under `np_shape`."""
    if not callable(func):
        raise TypeError(f"use_np_shape decorates a function or a class, not {type(func).__name__}.")
    if not isinstance(func, type):

        @functools.wraps(func)
        def scoped(*args: Any, **kwargs: Any) -> Any:
            with np_shape():
                return func(*args, **kwargs)

        return scoped
    for name, member in inspect.getmembers_static(func):
        if isinstance(member, property):
            accessors = (each and use_np_shape(each) for each in (member.fget, member.fset, member.fdel))
            setattr(func, name, property(*accessors, doc=member.__doc__))  # type: ignore[misc]
        elif isinstance(member, staticmethod | classmethod):
            setattr(func, name, type(member)(use_np_shape(member.__func__)))
        elif inspect.isfunction(member):
            setattr(func, name, use_np_shape(member))
    return func


def _refused_when_called(switch: str, decorated: Any) -> Callable[..., Any]:
    """Decorating succeeds, so that the rest of the file that holds the function or class can be used."""
    if isinstance(decorated, type):
        decorated.__init__ = _refused_when_called(switch, decorated.__init__)  # type: ignore[misc]
        return decorated

    @functools.wraps(decorated)
    def refuse(*args: Any, **kwargs: Any) -> None:
        _require_off(switch, True)

    return refuse


def _require_off(switch: str, active: bool) -> None:
    if active:
        raise MXNetError(refusal(f"NumPy semantics (mx.util.{switch})"))


__getattr__ = missing_attribute(__name__)
