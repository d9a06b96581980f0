"""Copying between a device's arrays, whose axes may lie in different orders."""

from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, Array

LEAST_TURNED = 2**17
"""Elements. Fewer stay in the cache, whichever way NumPy walks them."""


def copy_into(xp: Any, target: Array, source: Array) -> None:
    """It broadcasts the source, and converts its dtype."""
    is_large = xp is np and target.size >= LEAST_TURNED
    if is_large and target.dtype == source.dtype == FLOAT32 and target.strides != source.strides:
        # Loading Numba takes half a second, which a program without such copies need not pay.
        from oarlock_engine.backends.cpu.turning import turned_copy

        if work := turned_copy(target, source):
            work()
            return
    xp.copyto(target, source, casting="unsafe")
