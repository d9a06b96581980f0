"""The dtypes that a function computes in and gives. They follow from dtypes alone, so a graph's need no shapes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, INT64, DType, as_dtype, is_float

BOOL = np.dtype("bool")


def promoted(operands: Sequence[Any], default: DType = FLOAT32) -> DType:
    """Of dtypes and numbers. As in NumPy, except that integers never widen a float, and the default is float32."""
    dtypes = [each for each in operands if isinstance(each, np.dtype)]
    numbers = [each for each in operands if not isinstance(each, np.dtype)]
    if floats := [each for each in dtypes if is_float(each)]:
        is_mixed_half = len(set(floats)) > 1 and max(each.itemsize for each in floats) == 2
        return FLOAT32 if is_mixed_half else max(floats, key=lambda each: each.itemsize)
    are_truths = all(isinstance(each, bool | np.bool_) for each in numbers)
    if any(isinstance(each, float | np.floating) for each in numbers):
        return FLOAT32
    if not dtypes:
        return BOOL if numbers and are_truths else default
    common = functools.reduce(np.promote_types, dtypes)
    return INT64 if common == BOOL and not are_truths else common


class Typing(NamedTuple):
    computes: Callable[[DType], DType]
    """What the operands are cast to, from their dtypes promoted with any `dtype` that was asked for. It may raise."""
    gives: Callable[[DType], DType | Sequence[DType]] = lambda dtype: dtype
    """For all of the outputs or for each, from what it computes in."""
    heeds_numbers: bool = True
    """A number with a fraction makes floats of the integers beside it."""
    default: DType = FLOAT32
    """For host values alone, unless they are floats or truth values."""

    def dtypes(self, operands: Sequence[Any], asked: Any, count: int) -> tuple[DType, Sequence[DType]]:
        if not self.heeds_numbers:
            operands = [each for each in operands if isinstance(each, np.dtype)] or operands
        if asked is not None:
            dtypes = [each for each in operands if isinstance(each, np.dtype)]
            return self.computes(promoted([*dtypes, as_dtype(asked)])), [as_dtype(asked)] * count
        given = self.gives(computed := self.computes(promoted(operands, self.default)))
        return computed, [given] * count if isinstance(given, np.dtype) else given[:count]


def _whole(dtype: DType) -> DType:
    if is_float(dtype):
        raise TypeError(f"This function takes integers or truth values, not {dtype}.")
    return dtype


SAME = Typing(lambda dtype: dtype)
INEXACT = Typing(lambda dtype: dtype if is_float(dtype) else FLOAT32)
COUNTED = Typing(lambda dtype: INT64 if dtype == BOOL else dtype)
WHOLE = Typing(_whole, default=INT64)
TRUTH = Typing(SAME.computes, lambda dtype: BOOL)
INDICES = Typing(SAME.computes, lambda dtype: INT64)
