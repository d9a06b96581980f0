"""Questions about the machine, and MXNet's switches to NumPy semantics, which can only be off."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

from oarlock_engine.support.errors import refusal
from oarlock_mx._calling import missing_attribute
from oarlock_mx.base import MXNetError
from oarlock_mx.context import gpu_memory_info, num_gpus

__all__ = [
    "get_gpu_count",
    "get_gpu_memory",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "np_array",
    "np_shape",
    "reset_np",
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


def getenv(name: str) -> str | None:
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    """None removes the variable."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def is_np_shape() -> bool:
    return False


def is_np_array() -> bool:
    return False


def set_np_shape(active: bool) -> bool:
    """Returns the earlier setting."""
    _require_off("set_np_shape", active)
    return False


def set_np(shape: bool = True, array: bool = True) -> None:
    _require_off("set_np", shape or array)


def reset_np() -> None:
    set_np(shape=False, array=False)


@contextlib.contextmanager
def np_shape(active: bool = True) -> Iterator[None]:
    _require_off("np_shape", active)
    yield


@contextlib.contextmanager
def np_array(active: bool = True) -> Iterator[None]:
    _require_off("np_array", active)
    yield


def use_np(func: Any) -> Any:
    return _refused_when_called("use_np", func)


def use_np_array(func: Any) -> Any:
    return _refused_when_called("use_np_array", func)


def use_np_shape(func: Any) -> Any:
    return _refused_when_called("use_np_shape", func)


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
