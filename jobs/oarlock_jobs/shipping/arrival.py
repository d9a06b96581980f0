"""What a job's pickle calls on a worker, and what a worker can tell about files that did not arrive.

Stored jobs refer to `prepare_imports`, `Unsent` and `LEFT_OUT_FILE` by name. Keep such names few, never change what
one takes, and list a move in `moved_names`. All of this runs in the folder that the job's directory was unpacked into.
"""

import importlib
import importlib.machinery
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

LEFT_OUT_FILE = ".oarlock-left-out.json"
"""Relative paths of the files and folders that were not uploaded, listed under the words that say why."""


def prepare_imports(
    search_first: Sequence[str],
    search_last: Sequence[str],
    modules: Mapping[str, tuple[str | None, list[str] | None]],
) -> None:
    """Extend `sys.path`, and install `modules` (each a file and a package's folders) empty, for the pickle to fill."""
    sys.path[:] = [*search_first, *sys.path, *search_last]
    for name, (file, folders) in sorted(modules.items()):
        loader = importlib.machinery.SourceFileLoader(name, file) if file else None
        spec = importlib.machinery.ModuleSpec(name, loader, origin=file)
        spec.submodule_search_locations, spec.has_location = folders, file is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        parent, _, child = name.rpartition(".")
        if parent in sys.modules:
            setattr(sys.modules[parent], child, module)


class Unsent:
    """Stands in for a global that could not be pickled, and that the job did not seem to need."""

    def __init__(self, complaint: str) -> None:
        vars(self)["_complaint"] = complaint

    def __repr__(self) -> str:
        return f"<{self._complaint}>"

    def __getattr__(self, name: str) -> NoReturn:
        # Tools that look through every module ask for special names, and expect only this error.
        raise (AttributeError if name.startswith("__") else RuntimeError)(vars(self).get("_complaint"))

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise RuntimeError(self._complaint)

    # Python looks these up on the class, past `__getattr__`.
    __call__ = __setattr__ = __enter__ = __exit__ = __bool__ = __str__ = __fspath__ = __array__ = _refuse
    __getitem__ = __setitem__ = __delitem__ = __contains__ = __len__ = __iter__ = __next__ = _refuse
    __int__ = __float__ = __index__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __matmul__ = __rmatmul__ = __pow__ = __rpow__ = __instancecheck__ = _refuse


def explain_missing(error: BaseException) -> str:
    """Why a file that `error` or one of its causes did not find was left out of the upload; or "" if none was."""
    try:
        left_out = json.loads(Path(LEFT_OUT_FILE).read_text("utf-8"))
    except (OSError, ValueError):
        return ""
    reasons = {Path(entry): reason for reason, entries in left_out.items() for entry in entries}
    for name in _missing_names(error):
        path = Path(os.path.relpath(name))
        if path.parts[:1] == (os.pardir,) or os.path.exists(path):
            continue
        for entry in (path, *path.parents):
            if entry in reasons:
                subject = "it" if entry == path else f"its folder {str(entry)!r}"
                return f"{str(path)!r} was left out of the job's upload, because {subject} {reasons[entry]}"
    return ""


def _missing_names(error: BaseException) -> Iterator[str]:
    chain = [error]
    for link in chain:
        earlier = (link.__cause__, link.__context__, *(link.exceptions if isinstance(link, BaseExceptionGroup) else ()))
        chain += [each for each in earlier if each is not None and each not in chain]
        if not isinstance(link, FileNotFoundError):
            continue
        if isinstance(link.filename, str | bytes | os.PathLike):
            names = [os.fsdecode(link.filename)]
        else:
            # Some libraries name the file only in the message: NumPy's is "NAME not found."
            names = [str(link).removesuffix(" not found."), *re.findall(r"[^\s'\"]*[^\s'\".,:]", str(link))]
        yield from filter(None, names)
