"""`mx.image.image`: the path by which GluonCV imports."""

import random
from collections.abc import Sequence

from oarlock_engine.data import pixels
from oarlock_mx.image import *  # noqa: F403


def _get_interp_method(interp: int, sizes: Sequence[int] = ()) -> int:
    """`sizes` are the old height and width, and the new."""
    return pixels.chosen_filter(interp, sizes, random)
