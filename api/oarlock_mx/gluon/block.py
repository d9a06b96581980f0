"""`mx.gluon.block`: the classes that layers and models derive from, and MXNet's description of nested arguments."""

from typing import Any

from oarlock_mx._nested import format_of, leaves, nest, structure_from, structure_of
from oarlock_mx.gluon._block import Block, _BlockScope
from oarlock_mx.gluon._hybrid import HybridBlock, SymbolBlock
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.symbol.symbol import Symbol

__all__ = ["Block", "HybridBlock", "SymbolBlock", "_BlockScope"]


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    """The arrays in nested lists, with each None, and the format from which `_regroup` nests them again."""
    found = []

    def collect(value: Any) -> None:
        if not (value is None or isinstance(value, NDArray | Symbol)):
            raise ValueError(f"A traced block's {inout_str} must be arrays, None and lists of them, not {value!r:.80}.")
        found.append(value)

    return found, format_of(structure_of(args, collect))


def _regroup(args: Any, fmt: Any) -> Any:
    return nest(structure_from(fmt), iter(leaves(args)))
