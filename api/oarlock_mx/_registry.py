"""Classes that can be asked for by name: metrics, initializers, optimizers, schedulers, and those of `mx.registry`."""

import inspect
import json
import re
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from oarlock_mx.base import RefusedValueError

Base = TypeVar("Base")
_CLASSES: dict[type, dict[str, Any]] = {}


class Registry(Generic[Base]):
    """The subclasses of `base_class`, by names in any case. Errors call them a `kind`.

    All registries of one base class hold the same classes.
    """

    def __init__(self, kind: str, base_class: type[Base]) -> None:
        self.kind = kind
        self.base_class = base_class
        self.classes: dict[str, type[Base]] = _CLASSES.setdefault(base_class, {})

    def register(self, cls: Any, *aliases: str) -> Any:
        """Add `cls` under its own name and the aliases, and return it. The latest class keeps a contested name."""
        return self.register_as(cls, getattr(cls, "__name__", ""), *aliases)

    def register_as(self, cls: Any, *names: str) -> Any:
        if not (isinstance(cls, type) and issubclass(cls, self.base_class)):
            raise TypeError(f"Only a subclass of {self.base_class.__name__} can be registered, not {cls!r}.")
        self.classes.update(dict.fromkeys(map(str.lower, names), cls))
        return cls

    def create(self, wanted: Any, /, *args: Any, **kwargs: Any) -> Base:
        """An instance from a name and its arguments, from `{kind: name, **options}`, or from JSON.

        The JSON holds such a dict, or `[name, options]`. An instance is returned as it is.
        """
        if isinstance(wanted, self.base_class):
            if args or kwargs:
                unused = ", ".join([*map(repr, args), *kwargs])
                raise TypeError(f"The {self.kind} is already built, so it cannot take {unused}.")
            return wanted
        name, options = self._name_and_options(wanted)
        cls = self.classes.get(name.lower())
        if cls is None:
            raise RefusedValueError(
                f"There is no {self.kind} called {name!r}; use one of {', '.join(sorted(self.classes))}."
            )
        options |= kwargs
        try:
            return cls(*args, **options)
        except TypeError as error:
            # Signatures cannot decide this beforehand: a subclass may take its own options out of **kwargs.
            refused = re.search(r"unexpected keyword argument '([^']*)'", str(error))
            if refused is None or refused[1] not in options:
                raise
            known = ", ".join(option_names(cls)) or "none"
            raise TypeError(f"The {self.kind} {name!r} has no option {refused[1]!r}; it takes {known}.") from None

    def _name_and_options(self, wanted: Any) -> tuple[str, dict[str, Any]]:
        if isinstance(wanted, str):
            if not wanted.startswith(("[", "{")):
                return wanted, {}
            try:
                wanted = json.loads(wanted)
            except ValueError as error:
                raise ValueError(f"The JSON of the {self.kind} {wanted[:80]!r} is broken: {error}.") from None
        match wanted:
            case [str(name), dict(options)]:
                return name, dict(options)
            case Mapping() if isinstance(wanted.get(self.kind), str):
                return wanted[self.kind], {key: value for key, value in wanted.items() if key != self.kind}
        raise TypeError(f"The {self.kind} must be a name or an instance of {self.base_class.__name__}, not {wanted!r}.")


def option_names(cls: type) -> list[str]:
    """The keywords of a constructor, with those of the base classes to which it hands its **kwargs."""
    names: list[str] = []
    for ancestor in cls.__mro__[:-1]:
        if "__init__" in vars(ancestor):
            _, *parameters = inspect.signature(vars(ancestor)["__init__"]).parameters.values()
            names += [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
            if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                break
    return list(dict.fromkeys(names))
