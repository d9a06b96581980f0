"""Stand-ins for the modules of MXNet's that Oarlock lacks.

Programs import these, subclass from them and test `isinstance` against them on paths that never use them. All that
works, and the first call fails by name.
"""

from types import ModuleType
from typing import Any, NoReturn

from oarlock_engine.support.errors import EngineError, refusal


class UnsupportedByOarlock(type):
    """The type of every name in such a module."""

    _full_name: str

    def __getattr__(cls, name: str) -> Any:
        return _member(cls._full_name, name)

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise EngineError(refusal(cls._full_name))


def absent(full_name: str) -> Any:
    """A class or function that can be named, but not called."""
    return UnsupportedByOarlock(full_name.rpartition(".")[2], (), {"_full_name": full_name})


def absent_module(full_name: str) -> Any:
    module = ModuleType(full_name, refusal(full_name))
    vars(module)["__getattr__"] = lambda name: _member(full_name, name)
    return module


def _member(owner: str, name: str) -> Any:
    # Tools probe for private names, and must not be told that they exist.
    if name.startswith("_"):
        raise AttributeError(refusal(f"{owner}.{name}"))
    return absent(f"{owner}.{name}")
