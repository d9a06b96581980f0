"""Telling a learning rate that a program wrote from one that a constructor supplied."""

import functools
import inspect
from typing import Any, ClassVar, Self


class TakesRate:
    """A class whose constructor has a rate with a default. The defaults of users' subclasses count too."""

    _RATE_OPTION: ClassVar[str]
    _default_was_passed = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        # Python makes one object of a file's equal constants, so a written rate can be the very default.
        if any(map(made._is_default, (*args, kwargs.get(cls._RATE_OPTION)))):
            made._default_was_passed = True
        return made

    def _is_default(self, rate: Any) -> bool:
        defaults = _defaults(type(self), self._RATE_OPTION)  # type: ignore[arg-type]
        return not self._default_was_passed and any(rate is default for default in defaults)


@functools.lru_cache(256)
def _defaults(cls: type, option: str) -> list[float]:
    constructors = (vars(each)["__init__"] for each in cls.__mro__[:-1] if "__init__" in vars(each))
    parameters = (inspect.signature(constructor).parameters.get(option) for constructor in constructors)
    return [each.default for each in parameters if each and isinstance(each.default, float)]
