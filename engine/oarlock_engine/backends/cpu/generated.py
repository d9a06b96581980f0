"""Compiling loops whose source is made from a traced formula."""

import contextlib
import functools
import hashlib
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from oarlock_engine.backends.cpu import functions, lanes
from oarlock_engine.backends.cpu.compiling import compiled, compiled_exactly
from oarlock_engine.support.atomic import replacing


def _folder() -> Path:
    """As Numba chooses for the other loops: in the package, or else in the user's cache."""
    if os.access(package := Path(__file__).parent, os.W_OK):
        return package / "__pycache__" / "loops"
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "oarlock" / "loops"


@functools.cache
def _callees() -> list[bytes]:
    """A loop's name depends on these, since the user's cache outlives an upgrade."""
    return [hashlib.sha256(inspect.getsource(module).encode()).digest() for module in (functions, lanes)]


@functools.cache
def generated_loop(parameters: str, body: str, exactly: bool = False) -> Callable[..., Any]:
    """Numba caches only a function that has a file, and keeps the machine code beside it. So the source is saved."""
    name = f"loop_{hashlib.sha256(repr((parameters, body, exactly, _callees())).encode()).hexdigest()[:24]}"
    source = f"def {name}({parameters}):\n{body}"
    path = _folder() / f"{name}.py"
    with contextlib.suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(source.encode())
    scope: dict[str, Any] = {"__name__": __name__, "np": np, "functions": functions, "lanes": lanes}
    exec(compile(source, path, "exec"), scope)
    return (compiled_exactly if exactly else compiled)(scope[name])
