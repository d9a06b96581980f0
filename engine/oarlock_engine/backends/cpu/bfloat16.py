"""Moving between float32 and bfloat16, which is its upper half. Numba sees a bfloat16 as a uint16."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from oarlock_engine.backends.cpu.compiling import compiled, inlined
from oarlock_engine.ir.arrays import Array


def _reading_as(kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind))

    return generate


@intrinsic
def _bits(typing: Any, value: Any) -> Any:
    return types.uint32(types.float32), _reading_as(types.uint32)


@intrinsic
def _number(typing: Any, bits: Any) -> Any:
    return types.float32(types.uint32), _reading_as(types.float32)


@inlined
def _rounded(value: np.float32) -> np.uint32:
    """To the nearest, and at a tie to the even one."""
    bits = _bits(value)
    nearest = np.uint32(bits + np.uint32(0x7FFF) + (bits >> np.uint32(16) & np.uint32(1))) >> np.uint32(16)
    return np.uint32(nearest if value == value else 0x7FC0)


@compiled
def narrow(source: Array, target: Array) -> None:
    for at in range(len(source)):
        target[at] = _rounded(source[at])


@compiled
def widen(source: Array, target: Array) -> None:
    for at in range(len(source)):
        target[at] = _number(np.uint32(source[at]) << np.uint32(16))


@compiled
def pair_columns(source: Array, pairs: Array, span: tuple[int, int]) -> None:
    """Round a matrix into words that each hold two neighbours of a row, for some of the rows."""
    whole = source.shape[1] // 2
    for row in range(*span):
        values, words = source[row], pairs[row]
        for at in range(whole):
            words[at] = _rounded(values[2 * at]) | _rounded(values[2 * at + 1]) << np.uint32(16)
        if len(words) > whole:
            words[whole] = _rounded(values[2 * whole])


@compiled
def pair_rows(source: Array, pairs: Array, span: tuple[int, int]) -> None:
    """The same for two neighbours of a column, and some of the rows of words."""
    for row in range(*span):
        upper, lower, words = source[2 * row], source[min(2 * row + 1, len(source) - 1)], pairs[row]
        kept = np.uint32(0xFFFF if 2 * row + 1 < len(source) else 0)
        for at in range(len(words)):
            words[at] = _rounded(upper[at]) | (_rounded(lower[at]) & kept) << np.uint32(16)
