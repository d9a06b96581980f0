"""Reading an operator's typed attributes from Python values, or from the strings in a symbol file."""

import ast
import functools
import numbers
import re
import types
import typing
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from oarlock_engine.ir.arrays import DTYPE_OF_FLAG, as_dtype
from oarlock_engine.support.errors import EngineError

Parser = Callable[[Any], Any]
_LONGEST_LITERAL = 100_000


def attribute_text(value: Any) -> str:
    """`value` as MXNet writes it in a symbol file."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if value is float or value is int or value is bool:
        return np.dtype(value).name
    return str(_plain(value))


def _plain(value: Any) -> Any:
    """`value` without NumPy scalars, which NumPy 2 prints inside a tuple as `np.int64(3)`."""
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (tuple, list):
        return type(value)(_plain(item) for item in value)
    return value


def literal(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if len(value) > _LONGEST_LITERAL:
        raise ValueError("too long")
    # Files written under Python 2 mark long integers with an L.
    return ast.literal_eval(re.sub(r"(?<=\d)L\b", "", value.strip()))


def _integer(value: Any) -> int:
    number = literal(value)
    if not isinstance(number, numbers.Real) or number != int(number):  # type: ignore[call-overload]
        raise ValueError("not an integer")
    return int(number)  # type: ignore[call-overload]


def _number(value: Any) -> float:
    """A float, except that an int64 beyond 2**53 stays an integer, since a float would round it."""
    number = float(value)
    if 2**53 <= abs(number) <= 2**63 and str(value).strip().removeprefix("-").isdigit():
        return int(value) if -(2**63) <= int(value) < 2**63 else number
    return number


def _boolean(value: Any) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[str(value).strip().lower()]


def _dtype(value: Any) -> Any:
    if isinstance(value, str) and value.isdigit():
        return DTYPE_OF_FLAG[int(value)]
    return as_dtype(value)


def _sequence(item: Parser, value: Any) -> tuple[Any, ...]:
    value = literal(value)
    if isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim):
        return tuple(item(element) for element in value)
    return (item(value),)


def _optional(present: Parser, value: Any) -> Any:
    return None if value is None or (isinstance(value, str) and value == "None") else present(value)


def _choice(choices: tuple[Any, ...], value: Any) -> Any:
    return choices[[str(choice) for choice in choices].index(str(value))]


@functools.cache
def _parser(annotation: Any) -> tuple[Parser, str]:
    """How to read a value of this type, and the type in words."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        (present,) = (argument for argument in arguments if argument is not type(None))
        parse, words = _parser(present)
        return functools.partial(_optional, parse), f"{words}, or None"
    if origin is Literal:
        return functools.partial(_choice, arguments), "one of " + ", ".join(map(repr, arguments))
    if origin is tuple:
        parse, words = _parser(arguments[0])
        return functools.partial(_sequence, parse), f"a tuple, each item {words}"
    if np.dtype in (origin, annotation):
        return _dtype, "a dtype such as 'float32'"
    simple: dict[Any, tuple[Parser, str]] = {
        int: (_integer, "an integer"),
        float: (_number, "a number"),
        bool: (_boolean, "True or False"),
        str: (str, "a string"),
    }
    return simple[annotation]


def parse_attribute(name: str, annotation: Any, value: Any) -> Any:
    parse, words = _parser(annotation)
    try:
        return parse(value)
    except (ValueError, TypeError, KeyError, SyntaxError, OverflowError, RecursionError, MemoryError, EngineError):
        raise EngineError(f"{name}={attribute_text(value)[:80]} is not valid: it must be {words}.") from None
