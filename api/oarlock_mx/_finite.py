"""Tests for values that are not numbers, for `nd` and `sym` alike. Each gives 1 or 0, as a comparison does."""

import math
from typing import Any


def isnan(data: Any) -> Any:
    return data != data


def isinf(data: Any) -> Any:
    return abs(data) == math.inf


def isfinite(data: Any) -> Any:
    return abs(data) < math.inf
