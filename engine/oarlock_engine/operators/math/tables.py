"""Defining a family of operators as rows of a table."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.operator import Operator
from oarlock_engine.ir.registry import register

Family = TypeVar("Family", bound=type[Operator])


class Formula:
    """A function that is given the values its parameters name, so what it reads is never declared a second time."""

    def __init__(self, function: Callable[..., Array]) -> None:
        self._function = function
        self.reads = tuple(inspect.signature(function).parameters)

    def __call__(self, **values: Any) -> Array:
        return self._function(*map(values.__getitem__, self.reads))


def define(family: Family, names: str, summary: str, **members: Any) -> Family:
    """Register a subclass of `family` under `names`: the name in symbol files and then its aliases, between spaces."""
    name, *aliases = names.split()
    operator: Any = type(name, (family,), {"__doc__": summary, "__module__": family.__module__, **members})
    return register(name, *aliases)(operator)
