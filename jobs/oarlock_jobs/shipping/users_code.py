"""Which code is the user's own, and where it lies in the job's directory."""

import functools
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

_OUR_PACKAGES = ("oarlock", "oarlock_mx", "oarlock_engine", "oarlock_jobs", "oarlock_proto", "oarlock_workers")
_COMPILED = (".so", ".pyd")


@functools.cache
def _installed_folders() -> tuple[Path, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders += _compiled_packages(os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return tuple(Path(folder).resolve() for folder in folders)


def _compiled_packages(search_path: Sequence[str]) -> Iterator[str]:
    """Those that `pip install --target` put there, such as OpenCV. Unlike pure Python, they cannot go by value."""
    for record in (file for entry in search_path if entry for file in Path(entry).glob("*.dist-info/RECORD")):
        files = [line.partition(",")[0] for line in record.read_text(errors="replace").splitlines()]
        if any(file.endswith(_COMPILED) for file in files):
            tops = {file.partition("/")[0] for file in files} - {"", ".", ".."}
            yield from (str(record.parent.parent / top) for top in tops)


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        map(path.is_relative_to, _installed_folders())
    )


def _is_users_path(path: str) -> bool:
    return not is_installed(Path(path)) and not is_installed(Path(path).resolve())


def _is_users_module(namespace: Mapping[str, Any]) -> bool:
    if str(namespace.get("__name__")).partition(".")[0] in _OUR_PACKAGES:
        return False
    if isinstance(file := namespace.get("__file__"), str):
        return _is_users_path(file)
    # A package without `__init__.py` has folders, but no file.
    try:
        folders = list(namespace.get("__path__", ()))
    except (KeyError, TypeError):
        # They are worked out from its parent's, which may have left `sys.modules`.
        return False
    return bool(folders) and all(os.path.isdir(folder) and _is_users_path(folder) for folder in folders)


@functools.cache
def is_users_class(kind: type) -> bool:
    home = sys.modules.get(kind.__module__)
    return kind.__module__ == "__main__" or (home is not None and _is_users_module(vars(home)))


def is_compiled(module: types.ModuleType) -> bool:
    return str(vars(module).get("__file__")).endswith(_COMPILED)


class UsersCode:
    """The loaded modules that are not installed, and so cannot be assumed to be on a worker."""

    def __init__(self, folder: Path, shares_files: bool = False) -> None:
        """With `shares_files`, a worker is taken to find what is outside the folder at the same path as here."""
        self.folder = folder.resolve()
        self._shares_files = shares_files
        self.modules = {
            name: module
            for name, module in list(sys.modules.items())
            if type(module) is types.ModuleType
            and vars(module).get("__name__") == name != "__main__"
            and _is_users_module(vars(module))
        }
        """In the order in which their imports finished. `__main__` is not among them."""
        self.extensions = [module for module in self.modules.values() if is_compiled(module)]
        self._namespaces = {id(vars(module)) for module in self.modules.values()}

    def owns(self, namespace: Mapping[str, Any]) -> bool:
        """Also true of `__main__`, and of a file that was run as a module without entering `sys.modules`."""
        return (
            id(namespace) in self._namespaces or namespace.get("__name__") == "__main__" or _is_users_module(namespace)
        )

    def is_importable(self, module: types.ModuleType) -> bool:
        return self.modules.get(module.__name__) is module

    def relative(self, path: str | Path) -> Path | None:
        """Where it is in the job's directory, if it is."""
        path = Path(path)
        # A link to a file is uploaded as that file, under the link's name.
        places = [path.parent.resolve() / path.name, path.resolve()] if path.is_file() else [path.resolve()]
        return next((place.relative_to(self.folder) for place in places if place.is_relative_to(self.folder)), None)

    def is_on_workers(self, path: str | Path) -> bool:
        return self._shares_files or self.relative(path) is not None

    def files(self) -> list[Path]:
        """Those of the loaded modules that are in the job's directory."""
        files = [vars(module).get("__file__") for module in (*self.modules.values(), sys.modules["__main__"])]
        inside = [self.relative(file) for file in files if file and os.path.isfile(file) and _is_users_path(file)]
        return [self.folder / path for path in inside if path]

    @functools.cached_property
    def search_path(self) -> tuple[list[Path], list[Path]]:
        """Where imports look for the user's code: before they look at what is installed, and after."""
        first: list[Path] = []
        last: list[Path] = []
        current = first
        for entry in map(str, sys.path):
            if not _is_users_path(entry):
                current = last
            elif self.is_on_workers(entry):
                current.append(Path(entry).resolve())
        # A program may have taken an entry away again, once it had imported an extension from there.
        for name, module in self.modules.items():
            if is_compiled(module) and "." not in name and self.is_on_workers(file := vars(module)["__file__"]):
                last.append((self.folder / (self.relative(file) or file)).parent)
        return first, [entry for entry in dict.fromkeys(last) if entry not in first]

    def source_of(self, name: str) -> Path | None:
        """The file in the job's directory that a worker would run to import a module."""
        first, last = self.search_path
        stems = [entry.joinpath(*name.split(".")) for entry in (*first, self.folder, *last)]
        files = (file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")))
        return next(filter(os.path.isfile, files), None)
