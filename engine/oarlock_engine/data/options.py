"""Keyword options of the file iterators, which MXNet takes as values or as their text."""

import ast
import dataclasses
import difflib
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args, get_origin

from oarlock_engine.support.errors import EngineError, refusal

Options = TypeVar("Options")


def parse(owner: str, kind: type[Options], given: Mapping[str, Any], hints: Iterable[str] = ()) -> Options:
    """The dataclass `kind`. An option that is None keeps its default, and `hints` are dropped."""
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    values = {}
    for name, value in given.items():
        if name in hints or value is None:
            continue
        if name not in fields:
            advice = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, fields, 1))
            raise EngineError(refusal(f"{owner}'s option {name!r}") + advice)
        try:
            values[name] = _converted(value, fields[name].type)
        except (TypeError, ValueError, SyntaxError, OverflowError):
            raise EngineError(f"{owner}: {value!r} is not a valid {name}.") from None
    if missing := [name for name in fields if fields[name].default is dataclasses.MISSING and name not in values]:
        raise EngineError(f"{owner} needs {' and '.join(missing)}.")
    try:
        return kind(**values)
    except ValueError as error:
        raise EngineError(f"{owner}: {error}") from None


def require(holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(f"{rule}.")


def _converted(value: Any, kind: Any) -> Any:
    if kind is str:
        return os.fspath(value)
    if kind is Any:
        return value
    if isinstance(value, str):
        value = ast.literal_eval(value.strip().capitalize())
    if value is None and isinstance(None, kind):
        return None
    if get_origin(kind) is tuple:
        items = value if isinstance(value, Iterable) else [value]
        return tuple(_converted(item, get_args(kind)[0]) for item in items)
    if kind in (float, float | None):
        require(math.isfinite(value), "It is not finite")
        return float(value)
    require(value == int(value), "It is not whole")
    return bool(value) if kind is bool else int(value)
