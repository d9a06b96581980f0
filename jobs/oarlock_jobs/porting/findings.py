"""What a check reports."""

import enum
from pathlib import Path
from typing import NamedTuple


class Kind(enum.Enum):
    """The values are public: docs/command-line.md lists them."""

    PYTHON_2 = "python2"
    SYNTAX = "syntax"
    MXNET = "mxnet"
    COMPILED = "compiled"
    NUMPY = "numpy"
    LIBRARY = "library"
    UNREAD = "unread"


class Obstacle(NamedTuple):
    path: Path
    line: int | None
    kind: Kind
    message: str
    remedy: str
    is_problem: bool = True
    """Otherwise it is a note: something to know, which may well stop nothing."""
    cell: int | None = None
    """In a notebook. It counts all cells from 1, and `line` counts within it."""
