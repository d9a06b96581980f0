"""Attributes as text in a symbol file, from which they come back with their Python types."""

import ast
import math
from typing import Any

import numpy as np


def to_text(value: Any) -> str:
    """Raises TypeError for what text cannot hold. A string is quoted only if it would read as something else."""
    plain = _plain(value)
    return plain if isinstance(plain, str) and from_text(plain) == plain else repr(plain)


def from_text(text: str) -> Any:
    try:
        return ast.literal_eval(_NonFinite().visit(ast.parse(text, mode="eval")))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {_plain(key): _plain(item) for key, item in value.items()}
    raise TypeError(type(value).__name__)


class _NonFinite(ast.NodeTransformer):
    """Python prints these two floats as names, which are not literals."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant({"inf": math.inf, "nan": math.nan}[node.id]) if node.id in ("inf", "nan") else node
