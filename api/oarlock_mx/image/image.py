"""`mx.image.image`: the path by which GluonCV imports."""

import random
from collections.abc import Sequence

from oarlock_mx.image import *  # noqa: F403


def _get_interp_method(interp: int, sizes: Sequence[int] = ()) -> int:
    """`sizes` are the old height and width, and the new."""
    if interp == 9:
        if not sizes:
            return 2
        grows, shrinks = sizes[2] > sizes[0] and sizes[3] > sizes[1], sizes[2] < sizes[0] and sizes[3] < sizes[1]
        return 2 if grows else 3 if shrinks else 1
    return random.randint(0, 4) if interp == 10 else interp
