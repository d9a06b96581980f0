"""How each kind of object is pickled, where cloudpickle's way would not bring the user's code as it is."""

import contextlib
import functools
import importlib
import operator
import os
import pickle
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import cloudpickle

from oarlock_jobs.shipping.users_code import UsersCode, is_compiled

_LOCKS: dict[type, Callable[[], Any]] = {type(make()): make for make in (threading.Lock, threading.RLock)}
_CACHED_FUNCTION = type(functools.cache(len))


class UnsendableError(pickle.PicklingError):
    """Its message says what to do, as well as what is wrong."""


class DeferredCall:
    """Is unpickled as the result of the call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


@contextlib.contextmanager
def by_value(code: UsersCode) -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    added = [module for name, module in code.modules.items() if not is_compiled(module) and name not in already]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


class CodePickler(cloudpickle.Pickler):
    """For use inside `by_value`. A module of the user's is pickled without its globals, which are set apart."""

    def __init__(self, file: BinaryIO, code: UsersCode, **options: Any) -> None:
        super().__init__(file, **options)
        self.code = code

    def meet(self, value: Any) -> None:
        """Called with each module and class of the user's, and with the extension that an object is taken from."""

    def globals_to_send(self, function: types.FunctionType, used: dict[str, Any]) -> dict[str, Any]:
        """Called with each function of the user's, and the globals that it names."""
        raise NotImplementedError

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in _LOCKS:
            return _LOCKS[kind], ()
        if issubclass(kind, threading.Thread | threading.Condition):
            # Only their locks keep these from being pickled, and a copy would wait for a thread that is not there.
            raise TypeError("cannot pickle a thread, or a queue, event or condition that threads share")
        if kind is types.CodeType:
            return self._reduce_code(value)
        if kind is types.ModuleType:
            return self._reduce_module(value)
        if issubclass(kind, type | types.FunctionType):
            return self._reduce_definition(value)
        if kind is _CACHED_FUNCTION and not self._is_installed_under_its_name(value):
            options = value.cache_parameters()
            decorator = DeferredCall(functools.lru_cache, options["maxsize"], options["typed"])
            attributes = {name: item for name, item in vars(value).items() if name != "cache_parameters"}
            return operator.call, (decorator, value.__wrapped__), attributes
        reducer = self.dispatch_table.get(kind)
        reduced = reducer(value) if reducer else value.__reduce_ex__(self.proto)
        return self._reduce_named(value, reduced) if isinstance(reduced, str) else reduced

    def _reduce_code(self, code: types.CodeType) -> Any:
        """cloudpickle drops the file's name. One within the job's directory lets a traceback quote the line, too."""
        make, arguments = self.dispatch_table[types.CodeType](code)
        file = (os.path.isfile(code.co_filename) and self.code.relative(code.co_filename)) or code.co_filename
        return operator.call, (operator.methodcaller("replace", co_filename=str(file)), DeferredCall(make, *arguments))

    def _reduce_module(self, module: types.ModuleType) -> Any:
        if module.__name__ == "__main__":
            raise UnsendableError(
                "the module __main__ is never sent whole. Name the globals that you need, or move them to a module"
            )
        if not self.code.owns(vars(module)):
            return NotImplemented
        if is_compiled(module):
            self._require_extension(module)
        else:
            self.meet(module)
        importable = is_compiled(module) or self.code.is_importable(module)
        return importlib.import_module if importable else types.ModuleType, (module.__name__,)

    def _reduce_definition(self, value: Any) -> Any:
        if extension := self._renamed_extension(value, value.__module__, value.__qualname__):
            return operator.call, (operator.attrgetter(value.__qualname__), extension)
        home = self.code.modules.get(value.__module__)
        if home and is_compiled(home):
            # cloudpickle would take it by value, as it does all that is inside a package that is registered.
            self._require_extension(home)
            return NotImplemented
        reduced = super().reducer_override(value)
        if isinstance(value, type):
            if home or value.__module__ == "__main__":
                self.meet(value)
        elif reduced is not NotImplemented and self.code.owns(value.__globals__):
            _, slots = reduced[2]
            slots["__globals__"] = self.globals_to_send(value, slots["__globals__"])
        return reduced

    def _reduce_named(self, value: Any, name: str) -> Any:
        """For an object that asks to be looked up in its module."""
        owner = pickle.whichmodule(value, name)  # type: ignore[attr-defined]
        if extension := self._renamed_extension(value, owner, name):
            return operator.call, (operator.attrgetter(name), extension)
        home = self.code.modules.get(owner)
        if home and is_compiled(home):
            self._require_extension(home)
        elif home:
            # The worker's module is made from this pickle, so there is nothing in it yet to look up.
            try:
                object.__new__(type(value))
                return object.__new__, (type(value),), vars(value)
            except TypeError:
                raise TypeError(f"{owner}.{name} can only be pickled by name") from None
        elif owner == "__main__":
            raise UnsendableError(
                f"{name!r} is pickled by name, and the workers' __main__ does not have it. Define it in a module"
            )
        return name

    def _renamed_extension(self, value: Any, owner: str, name: str) -> types.ModuleType | None:
        """One that was built as `nms` and imported as `lib.nms` or `nms.nms`, if it holds `value` under `name`.

        Its contents say that they are in `nms`, where an import finds nothing, or finds the package.
        """
        for module in self.code.extensions:
            is_alias = sys.modules.get(owner) is module or module.__name__.endswith(f".{owner}")
            if is_alias and module.__name__ != owner:
                with contextlib.suppress(AttributeError):
                    if operator.attrgetter(name)(module) is value:
                        return module
        return None

    def _is_installed_under_its_name(self, cached: Any) -> bool:
        owner = cached.__module__
        if owner == "__main__" or (owner in self.code.modules and not is_compiled(self.code.modules[owner])):
            return False
        try:
            return operator.attrgetter(cached.__qualname__)(sys.modules[owner]) is cached
        except (AttributeError, KeyError):
            return False

    def _require_extension(self, module: types.ModuleType) -> None:
        file = vars(module)["__file__"]
        if not self.code.is_on_workers(file):
            raise UnsendableError(
                f"the compiled extension {module.__name__} ({file}) is neither installed nor in the job's directory "
                f"{self.code.folder}. Pass code_dir= with a folder that holds it, or install it"
            )
        self.meet(module)
