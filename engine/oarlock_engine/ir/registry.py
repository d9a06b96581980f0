"""Operators by name."""

import dataclasses
import difflib
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TypeVar, dataclass_transform

from oarlock_engine.ir.operator import Operator
from oarlock_engine.support.errors import EngineError

OperatorType = TypeVar("OperatorType", bound=type[Operator])

_operators: dict[str, type[Operator]] = {}
OPERATORS: Mapping[str, type[Operator]] = MappingProxyType(_operators)
"""Every operator, under its name and each alias."""


@dataclass_transform(kw_only_default=True, frozen_default=True)
def register(name: str, *aliases: str) -> Callable[[OperatorType], OperatorType]:
    """Make the class a frozen dataclass and a known operator. `name` is the one that MXNet writes in symbol files."""

    def define(operator: OperatorType) -> OperatorType:
        operator.name = name
        dataclasses.dataclass(frozen=True, kw_only=True)(operator)
        for known_as in (name, *aliases):
            if known_as in _operators:
                raise ValueError(f"Operator {known_as!r} is defined twice.")
            _operators[known_as] = operator
        return operator

    return define


def find_operator(name: str) -> type[Operator]:
    if name not in _operators:
        close = difflib.get_close_matches(name, list(_operators), n=1, cutoff=0.8)
        raise EngineError(f"Operator {name!r} is not supported." + (f" Did you mean {close[0]!r}?" if close else ""))
    return _operators[name]
