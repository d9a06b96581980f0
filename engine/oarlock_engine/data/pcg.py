"""NumPy's PCG64 (O'Neill's XSL RR 128/64), for many generators at once. Importing this loads Numba."""

from typing import Any

import numpy as np

from oarlock_engine.backends.cpu.compiling import compiled_exactly, inlined

_word = np.uint64
_HIGH_FACTOR, _LOW_FACTOR = _word(0x2360ED051FC65DA4), _word(0x4385DF649FCCF645)
_HALF, _LOW_HALF = _word(32), _word(2**32 - 1)


@inlined
def _high_word_of_product(left: Any, right: Any) -> Any:
    first = (left >> _HALF) * (right & _LOW_HALF) + ((left & _LOW_HALF) * (right & _LOW_HALF) >> _HALF)
    second = (left & _LOW_HALF) * (right >> _HALF) + (first & _LOW_HALF)
    return (left >> _HALF) * (right >> _HALF) + (first >> _HALF) + (second >> _HALF)


@compiled_exactly
def fill_with_first_numbers(words: Any, numbers: Any) -> None:
    for row in range(len(words)):
        high, low, high_step, low_step = words[row, 0], words[row, 1], words[row, 2], words[row, 3]
        for column in range(numbers.shape[1]):
            high = high * _LOW_FACTOR + low * _HIGH_FACTOR + _high_word_of_product(low, _LOW_FACTOR) + high_step
            low = low * _LOW_FACTOR + low_step
            high += _word(low < low_step)
            mixed, turn = high ^ low, high >> _word(58)
            bits = mixed >> turn | mixed << ((_word(64) - turn) & _word(63))
            numbers[row, column] = (bits >> _word(11)) * 2.0**-53
