"""What a piece of code mentions, read from its bytecode and that of the functions inside it."""

import contextlib
import dis
import importlib.util
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FAST", "STORE_FAST_LOAD_FAST")


class Import(NamedTuple):
    module: str
    names: tuple[str, ...]
    """Empty unless it is `from module import names`."""


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [each for part in _nested(code) for each in dis.get_instructions(part) if each.opname != "EXTENDED_ARG"]


def strings_among(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if type(value) is str:
            yield value
        elif type(value) in (tuple, frozenset):
            yield from strings_among(value)


def strings(code: types.CodeType) -> Iterator[str]:
    return strings_among(part.co_consts for part in _nested(code))


def imports(code: types.CodeType, package: str | None) -> Iterator[Import]:
    """With absolute names. Any string counts in code that calls `import_module` or `__import__`."""
    instructions = _instructions(code)
    found = [
        ("." * level.argval + statement.argval, names.argval or ())
        for level, names, statement in zip(instructions, instructions[1:], instructions[2:])
        if statement.opname == "IMPORT_NAME"
    ]
    if any({"import_module", "__import__"}.intersection(part.co_names) for part in _nested(code)):
        found += [(text, ()) for text in strings(code) if text.replace(".", "").isidentifier() and text != "__main__"]
    for module, names in found:
        with contextlib.suppress(ImportError):
            yield Import(importlib.util.resolve_name(module, package), names)


def dotted_names(code: types.CodeType) -> Iterator[list[str]]:
    """Each `variable.attribute.attribute`, as its parts."""
    parts: list[str] = []
    for instruction in _instructions(code):
        if parts and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            parts.append(instruction.argval)
            continue
        if len(parts) > 1:
            yield parts
        parts = []
        if instruction.opname.startswith(_VARIABLE_LOADS):
            # From Python 3.13, one instruction may name two variables.
            parts = [instruction.argval[-1] if isinstance(instruction.argval, tuple) else instruction.argval]


def global_names(code: types.CodeType) -> Iterator[str]:
    return (each.argval for each in _instructions(code) if each.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"))


def all_names(code: types.CodeType) -> Iterator[str]:
    """Those that may be of an attribute."""
    yield from (name for part in _nested(code) for name in part.co_names)
    yield from strings(code)
