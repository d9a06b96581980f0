"""A sequence is one symbol with a time axis, or a list with a symbol for each step."""

from collections.abc import Sequence
from typing import Any

from oarlock_mx import symbol as sym
from oarlock_mx.symbol.symbol import Symbol


def time_axis(layout: str) -> int:
    if "T" not in layout:
        raise ValueError(f"The layout must have a T for time, as 'NTC' and 'TNC' do, not {layout!r}.")
    return layout.index("T")


def as_steps(sequence: Any, length: int, layout: str) -> list[Symbol]:
    if is_merged(sequence):
        return list(sym.split(sequence, axis=time_axis(layout), num_outputs=length, squeeze_axis=1))
    if length is not None and len(sequence) != length:
        raise ValueError(f"unroll was told of {length} steps, but got a list of {len(sequence)}.")
    return list(sequence)


def as_merged(sequence: Any, length: int, layout: str) -> Symbol:
    if is_merged(sequence):
        return sequence
    axis = time_axis(layout)
    return sym.concat(*(sym.expand_dims(step, axis=axis) for step in as_steps(sequence, length, layout)), dim=axis)


def as_asked(sequence: Any, length: int, layout: str, merge: bool | None) -> Any:
    """None leaves it as it is."""
    return sequence if merge is None else (as_merged if merge else as_steps)(sequence, length, layout)


def is_merged(sequence: Any) -> bool:
    if not isinstance(sequence, Symbol | Sequence):
        raise TypeError(f"unroll takes a Symbol, or a list with one for each step, not {type(sequence).__name__}.")
    if isinstance(sequence, Symbol) and len(sequence) != 1:
        raise ValueError(
            f"unroll got a symbol with {len(sequence)} outputs. If those are the steps, pass list(symbol)."
        )
    return isinstance(sequence, Symbol)
