"""Following a dotted name through the modules that are really installed."""

import functools
import importlib
import types
import warnings
from typing import Any, NamedTuple


class Found(NamedTuple):
    name: str
    """As far as it was followed, without its first part."""
    value: Any
    """What that is; or if it is missing, what lacks it."""
    error: str | None = None


@functools.cache
def look_up(package: str, dotted: str) -> Found:
    """`package` stands for the name's first part. It is followed through modules and classes, and no further."""
    value, parts = importlib.import_module(package), dotted.split(".")[1:]
    for count, part in enumerate(parts):
        if not isinstance(value, types.ModuleType | type):
            return Found(".".join(parts[:count]), value)
        try:
            with warnings.catch_warnings(action="ignore"):
                value = _member(value, part)
        except AttributeError as error:
            return Found(".".join(parts[: count + 1]), value, str(error))
    return Found(".".join(parts), value)


def _member(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError as error:
        # To import a package's `__main__` would run it.
        if not hasattr(owner, "__path__") or name.startswith("__"):
            raise
        try:
            return importlib.import_module(f"{owner.__name__}.{name}")
        except ImportError:
            raise error from None
