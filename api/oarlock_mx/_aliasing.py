"""Serving `oarlock_mx` and its modules under the name `mxnet`, and a part of it as `horovod`."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from oarlock_engine.support.errors import refusal
from oarlock_mx._legacy import restore_removed_names

SHIM_FOLDER = Path(__file__).with_name("_shim")


class _AliasFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives the very same module objects. Found through the package's path, each would be loaded a second time."""

    def __init__(self, alias: str) -> None:
        self._prefix = f"{alias}."

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.util.spec_from_loader(fullname, self) if fullname.startswith(self._prefix) else None

    def exec_module(self, module: ModuleType) -> None:
        parent_name, _, child = module.__name__.rpartition(".")
        parent = sys.modules[parent_name]
        own_name = f"{parent.__name__}.{child}"
        if hasattr(parent, "__path__") and importlib.util.find_spec(own_name):
            found: Any = importlib.import_module(own_name)
        else:
            # Short names, such as mxnet.nd, are only attributes.
            found = getattr(parent, child, None)
        if not isinstance(found, ModuleType):
            raise ModuleNotFoundError(refusal(module.__name__), name=module.__name__)
        sys.modules[module.__name__] = found


def serve_as(alias: str, package: str) -> None:
    if not is_served(alias, package):
        sys.modules[alias] = importlib.import_module(package)
        sys.meta_path.insert(0, _AliasFinder(alias))


def is_served(alias: str, package: str) -> bool:
    return package in sys.modules and sys.modules.get(alias) is sys.modules[package]


def become_mxnet() -> None:
    """Stored jobs call it by name."""
    restore_removed_names()
    serve_as("mxnet", "oarlock_mx")
