"""Changing modules, functions and built-in classes in place, in ways that can be undone."""

import contextlib
import ctypes
import functools
import inspect
import types
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

_FLAGS_OFFSET = 21 * ctypes.sizeof(ctypes.c_void_p)
"""Of `tp_flags` in CPython's type object."""
_IMMUTABLE = 1 << 8
_ABSENT = object()


class Patches(contextlib.ExitStack):
    """Closing it undoes them. Making one a second time changes nothing."""

    def add(self, namespace: MutableMapping[str, Any], values: Mapping[str, Any]) -> None:
        """Those that it lacks."""
        for name, value in values.items():
            if name not in namespace:
                namespace[name] = value
                self.callback(namespace.pop, name, None)

    def replace(self, namespace: MutableMapping[str, Any], name: str, value: Any) -> None:
        self.callback(namespace.__setitem__, name, namespace[name])
        namespace[name] = value

    def add_methods(self, cls: type, methods: Mapping[str, Callable[..., Any]]) -> None:
        for name, method in methods.items():
            if not hasattr(cls, name):
                self.replace_method(cls, name, method)

    def replace_method(self, cls: type, name: str, method: Callable[..., Any]) -> None:
        self.callback(_set_on_class, cls, name, vars(cls).get(name, _ABSENT))
        _set_on_class(cls, name, method)

    def adapt(self, function: Any, adapter: Callable[..., Any]) -> None:
        """Calls go to `adapter(original, ...)`. It stays the same object, by which Numba and Dask recognize it."""
        if function.__code__ is _forward.__code__:
            return
        original = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
        original.__kwdefaults__ = function.__kwdefaults__
        self.add(vars(function), {"__signature__": inspect.signature(function)})
        for name, value in {
            "__code__": _forward.__code__,
            "__kwdefaults__": {"_target": functools.partial(adapter, original)},
        }.items():
            self.callback(setattr, function, name, getattr(function, name))
            setattr(function, name, value)


def _forward(*args: Any, _target: Any, **kwargs: Any) -> Any:
    return _target(*args, **kwargs)


def _set_on_class(cls: type, name: str, value: Any) -> None:
    """A flag keeps `setattr` from a class written in C. With that lifted, Python updates its slots and subclasses."""
    flags = ctypes.c_ulong.from_address(id(cls) + _FLAGS_OFFSET)
    if flags.value != cls.__flags__:
        # This interpreter lays out its types in another way.
        return
    was_immutable = flags.value & _IMMUTABLE
    flags.value &= ~_IMMUTABLE
    try:
        delattr(cls, name) if value is _ABSENT else setattr(cls, name, value)
    finally:
        flags.value |= was_immutable
