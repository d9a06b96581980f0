"""Values in lists and tuples of any depth: taking them out in order, and putting others in their places."""

from collections.abc import Callable, Iterator
from typing import Any

_LEAF = "array"


def _has_parts(value: Any) -> bool:
    # A symbol with several outputs stands for the list that the same operator gives in `nd`.
    return isinstance(value, (list, tuple)) or (hasattr(type(value), "list_outputs") and len(value) > 1)


def leaves(nested: Any) -> list[Any]:
    """None is left out."""
    if _has_parts(nested):
        return [leaf for part in nested for leaf in leaves(part)]
    return [] if nested is None else [nested]


def structure_of(nested: Any, check: Callable[[Any], None]) -> Any:
    """How the leaves are nested, in a form that can be a key. `check` sees each of them, and each None."""
    if _has_parts(nested):
        return (tuple if isinstance(nested, tuple) else list, *[structure_of(part, check) for part in nested])
    check(nested)
    return None if nested is None else _LEAF


def nest(structure: Any, items: Iterator[Any], container: type | None = None) -> Any:
    """`container` takes the place of both lists and tuples."""
    if isinstance(structure, tuple):
        return (container or structure[0])([nest(part, items, container) for part in structure[1:]])
    return None if structure is None else next(items)


def format_of(structure: Any) -> Any:
    """As MXNet describes it, and toolkits save it in JSON: 0 for an array, -1 for None, and lists."""
    if isinstance(structure, tuple):
        return [format_of(part) for part in structure[1:]]
    return -1 if structure is None else 0


def structure_from(form: Any) -> Any:
    """The reverse of `format_of`. A positive number is a list of that many arrays."""
    if isinstance(form, list | tuple):
        return (list, *map(structure_from, form))
    return (list, *[_LEAF] * form) if form > 0 else None if form < 0 else _LEAF
