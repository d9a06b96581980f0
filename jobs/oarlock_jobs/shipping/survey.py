"""A trial pickling, which finds the modules and operators that go with a job's objects, and what cannot go.

What the job's code names, directly or as `module.attribute`, is needed, and must pickle. The rest of a module that is
sent whole only comes along, so it gets a stand-in if it does not.
"""

import collections
import contextlib
import functools
import os
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, BinaryIO

from oarlock_jobs.shipping import bytecode
from oarlock_jobs.shipping.reducing import CodePickler, UnsendableError
from oarlock_jobs.shipping.users_code import UsersCode, is_compiled
from oarlock_mx._custom import PROPERTIES

_IMPORT_MACHINERY = ("__builtins__", "__loader__", "__spec__", "__cached__")


class Survey:
    def __init__(self, objects: Mapping[str, Any], code: UsersCode) -> None:
        self.whole_modules: dict[types.ModuleType, set[str]] = {}
        """With the names of the globals to send."""
        self.operators: dict[str, type] = dict(objects.get("operators", {}))
        self.complaints: dict[tuple[int, str], str] = {}
        """About the globals that get a stand-in, by the `id` of their namespace and their name."""
        self.met_users_code = False
        self._code = code
        self._seen: set[tuple[Any, ...]] = set()
        self._needed: collections.deque[Callable[[], None]] = collections.deque()
        self._incidental: collections.deque[Callable[[], None]] = collections.deque()
        self._is_needed = True

        parts = {f"operator {op_type!r}": prop_class for op_type, prop_class in self.operators.items()}
        parts |= {role: value for role, value in objects.items() if role != "operators"}
        self._needed += (functools.partial(self._try_part, role, value) for role, value in parts.items())
        with open(os.devnull, "wb") as self._nowhere:
            self._pickler = _TrialPickler(self._nowhere, code, self)
            while self._needed:
                self._needed.popleft()()
            self._is_needed = False
            while self._incidental:
                self._incidental.popleft()()

    def meet_module(self, module: types.ModuleType, with_submodules: bool = True) -> None:
        self.met_users_code = True
        if not self._is_new("module", module, with_submodules):
            return
        if self._code.is_importable(module) and (parent := self._code.modules.get(module.__name__.rpartition(".")[0])):
            # Only so that imports find the module: its siblings may be large, and have nothing to do with the job.
            self.meet_module(parent, with_submodules=False)
        if is_compiled(module):
            return
        names = self.whole_modules.setdefault(module, set())
        for name, value in list(vars(module).items()):
            is_submodule = type(value) is types.ModuleType and value.__name__ == f"{module.__name__}.{name}"
            if name not in _IMPORT_MACHINERY and (with_submodules or not is_submodule):
                names.add(name)
                self._incidental.append(functools.partial(self._try_global, vars(module), name))

    def meet_class(self, cls: type) -> None:
        self.met_users_code = True
        self._meet_strings(bytecode.strings_among(vars(cls).values()))
        # Its module will not be run on the worker, so nothing else would register it there.
        self._meet_strings(op_type for op_type, prop_class in PROPERTIES.items() if prop_class is cls)

    def meet_function(self, function: types.FunctionType, used: Mapping[str, Any]) -> None:
        self.met_users_code = True
        if not self._is_new("function", function):
            return
        variables = dict(used)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):
                variables[name] = cell.cell_contents
        defaults = (function.__defaults__, *(function.__kwdefaults__ or {}).values())
        self._meet_strings(bytecode.strings_among((*defaults, *variables.values())))
        for name in used:
            self._later(self._try_global, function.__globals__, name)
        place = f"{function.__module__}.{function.__qualname__}"
        self._meet_code(function.__code__, function.__globals__.get("__package__"), variables, place)

    def _meet_code(self, code: types.CodeType, package: str | None, variables: dict[str, Any], place: str) -> None:
        self._meet_strings(bytecode.strings(code))
        for statement in bytecode.imports(code, package):
            variables |= self._meet_import(statement, place)
        for variable, *attributes in bytecode.dotted_names(code):
            value = variables.get(variable)
            for attribute in attributes:
                value = self._meet_attribute(value, attribute)

    def _meet_import(self, statement: bytecode.Import, place: str) -> dict[str, Any]:
        """Returns the variables that it sets."""
        parts = statement.module.split(".")
        chain = [".".join(parts[: count + 1]) for count in range(len(parts))]
        for name in (*chain, *(f"{statement.module}.{name}" for name in statement.names)):
            if name in self._code.modules or name == "__main__":
                if statement.names and "*" not in statement.names and name in chain and _is_package(name):
                    self.meet_module(sys.modules[name], with_submodules=False)
                else:
                    self._later(self._try_import, name, place)
            elif name not in sys.modules and self._is_new("source", name):
                self._incidental.append(functools.partial(self._read_source, name))
        if not statement.names:
            return {parts[0]: sys.modules.get(parts[0])}
        return {name: self._meet_attribute(sys.modules.get(statement.module), name) for name in statement.names}

    def _meet_attribute(self, module: Any, name: str) -> Any:
        if type(module) is not types.ModuleType or name not in vars(module) or not self._code.owns(vars(module)):
            return None
        if not is_compiled(module) and module.__name__ != "__main__":
            self._later(self._try_global, vars(module), name)
        return vars(module)[name]

    def _meet_strings(self, strings: Iterable[str]) -> None:
        for text in strings:
            if text in PROPERTIES and self._is_new("operator", text):
                self._later(self._try_operator, text)

    def _read_source(self, name: str) -> None:
        """A module that is not loaded will be run on the worker, and may import ones that are."""
        if file := self._code.source_of(name):
            try:
                code = compile(file.read_bytes(), file, "exec", dont_inherit=True)
            except (OSError, SyntaxError, ValueError):
                return
            self._meet_code(code, name if file.name == "__init__.py" else name.rpartition(".")[0], {}, name)

    def _try_part(self, role: str, value: Any) -> None:
        if error := self._error_from(value):
            for name, item in list(getattr(value, "__dict__", {}).items()):
                if name[:2] != "__" and (items_error := self._error_from(item)):
                    self._complain(f"The attribute {name!r} of the job's {role}", items_error)
            self._complain(f"The job's {role}", error)

    def _try_global(self, namespace: dict[str, Any], name: str) -> None:
        if not self._is_new("global", id(namespace), name):
            return
        if error := self._error_from(namespace[name]):
            culprit = f"The global {name!r} of module {namespace.get('__name__')}"
            self.complaints[id(namespace), name] = self._complain(culprit, error)
        elif name[:2] != "__":
            self._meet_strings(bytecode.strings_among([namespace[name]]))

    def _try_import(self, name: str, place: str) -> None:
        if error := self._error_from(sys.modules[name]):
            self._complain(f"The module {name}, which {place} imports,", error)

    def _try_operator(self, op_type: str) -> None:
        if op_type in self.operators:
            return
        if error := self._error_from(PROPERTIES[op_type]):
            self._complain(f"The operator {op_type!r}, which the job's code names,", error)
        else:
            self.operators[op_type] = PROPERTIES[op_type]

    def _error_from(self, value: Any) -> Exception | None:
        try:
            self._pickler.dump(value)
        except Exception as error:
            # The old one remembers the objects that it had begun, and would pass them the next time.
            self._pickler = _TrialPickler(self._nowhere, self._code, self)
            return error
        return None

    def _complain(self, culprit: str, error: Exception) -> str:
        """Raises if the culprit is needed."""
        advice = "" if isinstance(error, UnsendableError) else " Make it on the worker, when it is first used."
        complaint = f"{culprit} cannot be sent to the workers: {str(error).rstrip('.')}.{advice}"
        if self._is_needed:
            raise ValueError(complaint) from None
        return complaint

    def _later(self, step: Callable[..., None], *arguments: Any) -> None:
        (self._needed if self._is_needed else self._incidental).append(functools.partial(step, *arguments))

    def _is_new(self, *key: Any) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new


def _is_package(name: str) -> bool:
    return "__path__" in vars(sys.modules[name]) and not is_compiled(sys.modules[name])


class _TrialPickler(CodePickler):
    def __init__(self, file: BinaryIO, code: UsersCode, survey: Survey) -> None:
        # With a callback, the contents of arrays are not copied.
        super().__init__(file, code, buffer_callback=lambda buffer: None)
        self._survey = survey

    def meet(self, value: Any) -> None:
        if isinstance(value, type):
            self._survey.meet_class(value)
        else:
            self._survey.meet_module(value)

    def globals_to_send(self, function: types.FunctionType, used: dict[str, Any]) -> dict[str, Any]:
        # Each is tried by itself later, so that a failure has a name.
        self._survey.meet_function(function, used)
        return {}
