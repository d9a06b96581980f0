"""Pickling a job's operators and other objects, with the user's own code and its current globals inside."""

import contextlib
import functools
import io
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

_OUR_PACKAGES = ("oarlock", "oarlock_mx", "oarlock_engine", "oarlock_proto")


@functools.cache
def _installed_folders() -> tuple[Path, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(Path(folder).resolve() for folder in folders)


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        map(path.is_relative_to, _installed_folders())
    )


def users_modules() -> dict[str, Path]:
    """The file of each loaded module that is not installed, and so cannot be assumed to be on a worker."""
    found = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if not isinstance(file, str) or module.__name__ != name or name.partition(".")[0] in _OUR_PACKAGES:
            continue
        if not is_installed(Path(file)) and not is_installed(path := Path(file).resolve()):
            found[name] = path
    return found


def _empty_module(name: str) -> types.ModuleType:
    return types.ModuleType(name)


def _fill_module(module: types.ModuleType, contents: dict[str, Any]) -> None:
    vars(module).update(contents)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, modules: Mapping[str, Path]) -> None:
        super().__init__(file)
        self._modules = modules
        self.namespaces: list[tuple[str, Mapping[str, Any]]] = []
        """The globals that were taken along, with their modules' names."""
        self.met_users_code = False

    def reducer_override(self, value: Any) -> Any:
        is_module = type(value) is types.ModuleType
        if is_module or isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            owner = value.__name__ if is_module else value.__module__
            self.met_users_code |= owner in self._modules or owner == "__main__"
            if is_module and owner in self._modules and self._modules[owner].suffix == ".py":
                contents = {key: item for key, item in vars(value).items() if key not in _IMPORT_MACHINERY}
                self.namespaces.append((owner, contents))
                # Made empty and filled after, since a package and its modules usually refer to each other.
                return _empty_module, (owner,), contents, None, None, _fill_module
            if isinstance(value, types.FunctionType):
                used = {name: value.__globals__[name] for name in value.__code__.co_names if name in value.__globals__}
                self.namespaces.append((owner, used))
        return super().reducer_override(value)


_IMPORT_MACHINERY = ("__builtins__", "__loader__", "__spec__", "__cached__", "__path__")


@contextlib.contextmanager
def _by_value(modules: Mapping[str, Path]) -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    added = [sys.modules[name] for name, path in modules.items() if path.suffix == ".py" and name not in already]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def dump(objects: Mapping[str, Any]) -> tuple[bytes, bool]:
    """One pickle of them all, and whether it has any of the user's code in it."""
    modules = users_modules()
    with _by_value(modules):
        buffer = io.BytesIO()
        pickler = _Pickler(buffer, modules)
        try:
            pickler.dump(dict(objects))
        except (TypeError, ValueError, AttributeError, RuntimeError, pickle.PicklingError) as error:
            culprit = _culprit(objects, pickler.namespaces, modules)
            raise ValueError(
                f"{culprit} cannot be sent to the workers: {error}. Make it on the worker, when it is first used."
            ) from None
    return buffer.getvalue(), pickler.met_users_code


def _culprit(
    objects: Mapping[str, Any], namespaces: list[tuple[str, Mapping[str, Any]]], modules: Mapping[str, Path]
) -> str:
    def fails(value: Any) -> bool:
        try:
            _Pickler(io.BytesIO(), modules).dump(value)
        except Exception:
            return True
        return False

    for owner, contents in reversed(namespaces):
        for name, value in contents.items() if owner in modules or owner == "__main__" else ():
            if not isinstance(value, type | types.FunctionType | types.ModuleType) and fails(value):
                return f"The global {name!r} of module {owner}"
    parts = {f"operator {op_type!r}": cls for op_type, cls in objects.get("operators", {}).items()}
    for role, value in {**parts, **objects}.items():
        if fails(value):
            attributes = [
                name for name, item in getattr(value, "__dict__", {}).items() if name[:2] != "__" and fails(item)
            ]
            return f"The attribute {attributes[0]!r} of the job's {role}" if attributes else f"The job's {role}"
    return "The job's code"
