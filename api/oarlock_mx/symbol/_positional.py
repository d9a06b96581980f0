"""A node's name as a positional argument, which in MXNet follows the inputs and the attributes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from oarlock_engine.ir.registry import find_operator
from oarlock_mx.symbol.symbol import Symbol, compose


def compose_named(operator_name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Symbol:
    operator = find_operator(operator_name)
    # Hints have places of their own among MXNet's attributes, so with any of them the name's is not known.
    if args and isinstance(args[-1], str) and not (operator.variadic or operator.hints or "name" in kwargs):
        attributes = sum(field.repr for field in dataclasses.fields(operator))
        if len(args) == len(operator.inputs) + attributes + 1:
            args, kwargs = args[:-1], kwargs | {"name": args[-1]}
    return compose(operator_name, args, kwargs)
