"""Pickling a job's operators and other objects, with the user's own code and its current globals inside.

On loading, the pickle prepares the worker's imports, fills the modules that are sent whole, and builds the objects.
"""

import io
import operator
import os
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from oarlock_jobs.shipping import arrival
from oarlock_jobs.shipping.reducing import CodePickler, DeferredCall, by_value
from oarlock_jobs.shipping.survey import Survey
from oarlock_jobs.shipping.users_code import UsersCode

_WHEREABOUTS = ("__name__", "__package__", "__file__", "__path__")


def dump(objects: Mapping[str, Any], folder: Path, shares_files: bool = False) -> tuple[bytes, bool]:
    """One pickle of them all, to be loaded in a copy of `folder`; and whether it has any of the user's code in it."""
    code, buffer = UsersCode(folder, shares_files), io.BytesIO()
    with by_value(code):
        survey = Survey(objects, code)
        pickler = _JobPickler(buffer, code, survey)
        result = {**objects, "operators": survey.operators} if survey.operators else dict(objects)
        steps = pickler.first_steps() if survey.met_users_code else []
        pickler.dump(DeferredCall(operator.getitem, [*steps, result], -1))
    return buffer.getvalue(), survey.met_users_code


class _JobPickler(CodePickler):
    def __init__(self, file: BinaryIO, code: UsersCode, survey: Survey) -> None:
        super().__init__(file, code)
        self._survey = survey
        for module in survey.whole_modules:
            self.globals_ref[id(vars(module))] = DeferredCall(vars, module)

    def first_steps(self) -> list[DeferredCall]:
        whole = self._survey.whole_modules
        importable = [module for module in self.code.modules.values() if module in whole]
        places = {
            module.__name__: (self._global(vars(module), "__file__"), self._global(vars(module), "__path__"))
            for module in importable
        }
        first, last = ([self._on_worker(entry) for entry in entries] for entries in self.code.search_path)
        steps = [DeferredCall(arrival.prepare_imports, first, last, places)]
        # In the order in which they first ran, since an extension or a `__setstate__` may read those before it.
        for module in dict.fromkeys([*importable, *whole]):
            names = [name for name in vars(module) if name in whole[module]]
            steps += [DeferredCall(setattr, module, name, self._global(vars(module), name)) for name in names]
        return steps

    def reducer_override(self, value: Any) -> Any:
        if type(value) is types.FunctionType and id(namespace := value.__globals__) not in self.globals_ref:
            # The functions of a module that is sent in part share a plain dict, which no import can find.
            names = _WHEREABOUTS if self.code.owns(namespace) else ()
            self.globals_ref[id(namespace)] = {
                name: self._global(namespace, name) for name in names if name in namespace
            }
        return super().reducer_override(value)

    def globals_to_send(self, function: types.FunctionType, used: dict[str, Any]) -> dict[str, Any]:
        return {name: self._global(function.__globals__, name) for name in used}

    def _global(self, namespace: dict[str, Any], name: str) -> Any:
        value = namespace.get(name)
        if name == "__file__" and isinstance(value, str):
            return self._on_worker(value)
        if name == "__path__" and value is not None:
            return [self._on_worker(folder) for folder in value]
        complaint = self._survey.complaints.get((id(namespace), name))
        return DeferredCall(arrival.Unsent, complaint) if complaint else value

    def _on_worker(self, path: str | Path) -> DeferredCall | str:
        relative = self.code.relative(path)
        return DeferredCall(os.path.abspath, relative.as_posix()) if relative else str(path)
