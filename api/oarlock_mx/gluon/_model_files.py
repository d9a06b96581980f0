"""`Block.save` and `load`: the parameters, beside a description of the tree of blocks."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oarlock_engine.support.atomic import replacing
from oarlock_mx.base import MXNetError


def save_model(block: Any, prefix: str) -> None:
    with replacing(f"{prefix}-model.json") as file:
        file.write(json.dumps(_described(block, itertools.count())).encode())
    block.save_parameters(f"{prefix}-model.params")


def load_model(block: Any, prefix: str) -> None:
    name = f"{prefix}-model.json"
    pairs = list(_matched(block, json.loads(Path(name).read_bytes()), itertools.count(), name))
    for each, saved in pairs:
        # A child may be known by a name that depends on how many blocks were made before it.
        keys = list(saved["children"].values())
        if len(keys) == len(each._children) and set(keys) != set(each._children):
            each._children = dict(zip(keys, each._children.values()))
    block.load_parameters(f"{prefix}-model.params")
    for each, saved in pairs:
        if saved.get("hybridized") or saved.get("hybridize"):
            each.hybridize()


def _key(block: Any, numbers: Iterator[int]) -> str:
    return f"{type(block).__name__.lower()}{next(numbers)}"


def _described(block: Any, numbers: Iterator[int]) -> dict[str, Any]:
    key = _key(block, numbers)
    entry = {"orig_name": block.name, "children": {child.name: name for name, child in block._children.items()}}
    # To MXNet, "hybridized" says that a graph is in the file. Here it is traced again.
    entry |= {"hybridized": False, "hybridize": bool(getattr(block, "_active", False))}
    for child in block._children.values():
        entry |= _described(child, numbers)
    return {key: entry}


def _matched(block: Any, parent: dict[str, Any], numbers: Iterator[int], name: str) -> Iterator[tuple[Any, Any]]:
    if (key := _key(block, numbers)) not in parent:
        raise MXNetError(
            f"{name} has no {type(block).__name__} where {block.name!r} is. Build the model that was saved."
        )
    yield block, parent[key]
    for child in block._children.values():
        yield from _matched(child, parent[key], numbers, name)
