"""Random numbers that are a function of a key and a position, so that every device draws the same ones."""

import math
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import Array, Shape

# The constants of SplitMix64. Tuned kernels that draw random numbers use them too, and so give the same bits.
GOLDEN_GAMMA = 0x9E3779B97F4A7C15
FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9
SECOND_MULTIPLIER = 0x94D049BB133111EB
_WORD = 2**64 - 1


def derive_key(*words: int) -> int:
    """A 64-bit key that depends on every word and on their order."""
    key = 0
    for word in words:
        key = (key + GOLDEN_GAMMA + word) & _WORD
        key = ((key ^ (key >> 30)) * FIRST_MULTIPLIER) & _WORD
        key = ((key ^ (key >> 27)) * SECOND_MULTIPLIER) & _WORD
        key ^= key >> 31
    return key


def derive_keys(*words: np.ndarray) -> np.ndarray:
    """`derive_key` at each place of host arrays of whole numbers, which broadcast."""
    unsigned: list[Any] = [word.astype(np.uint64, copy=False) for word in words]
    return np.asarray(derive_key(*unsigned))


def uniform(xp: Any, key: Array, shape: Shape) -> Array:
    """float32 values in [0, 1), from `key`, a uint64 array of one element. Several keys take turns."""
    bits = xp.arange(1, math.prod(shape) // key.size + 1, dtype=np.uint64)
    bits *= np.uint64(GOLDEN_GAMMA)
    if key.size > 1:
        bits = xp.repeat(bits, key.size).reshape(-1, key.size)
    bits += key
    for shift, multiplier in ((30, FIRST_MULTIPLIER), (27, SECOND_MULTIPLIER)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return ((bits >> np.uint64(40)).astype(np.float32) * np.float32(2.0**-24)).reshape(shape)


def normal(xp: Any, key: Array, shape: Shape) -> Array:
    """Standard normal float32 values, by the Box-Muller transform."""
    radius, turn = uniform(xp, key, (2, *shape))
    return xp.sqrt(-2 * xp.log1p(-radius)) * xp.cos(np.float32(2 * math.pi) * turn)
