"""Functions that join arrays and cut them apart."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock_mx._operand import is_number
from oarlock_mx.numpy._function import Arguments, function
from oarlock_mx.numpy._primitives import primitive, reshaped
from oarlock_mx.numpy.families.shapes import as_axis, as_shape, at_least, cut, flat


def joined(arrays: Sequence[Any], axis: int) -> Any:
    return primitive("Concat", *arrays, dim=axis)


@function(takes_lists=True)
def concatenate(seq: Any, axis: int | None = 0, out: Any = None) -> Any:
    return joined([*map(flat, seq)], 0) if axis is None else joined(seq, axis)


@function(operands=2)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([arr, values], axis)


@function(takes_lists=True)
def stack(arrays: Any, axis: int = 0, out: Any = None) -> Any:
    return primitive("stack", *arrays, axis=axis)


@function("vstack", "row_stack", takes_lists=True)
def vstack(arrays: Any, out: Any = None) -> Any:
    return joined([at_least(each, 2) for each in arrays], 0)


@function(takes_lists=True)
def hstack(arrays: Any) -> Any:
    return joined([at_least(each, 1) for each in arrays], int(any(each.ndim > 1 for each in arrays)))


@function(takes_lists=True)
def dstack(arrays: Any) -> Any:
    return joined([at_least(each, 3) for each in arrays], 2)


@function(takes_lists=True)
def column_stack(tup: Any) -> Any:
    return joined([each if each.ndim > 1 else reshaped(each, (each.size, 1)) for each in tup], 1)


def _part_count(arguments: Arguments) -> int:
    cuts = arguments["indices_or_sections"]
    if not is_number(cuts):
        return len(cuts) + 1
    if cuts < 1:
        raise ValueError(f"An array cannot be split into {cuts} parts.")
    return operator.index(cuts)


def _parts(ary: Any, cuts: Any, axis: int, are_equal: bool = True) -> list[Any]:
    axis = as_axis(axis, ary.ndim)
    if is_number(cuts):
        length, longer = divmod(ary.shape[axis], cuts)
        if not longer and cuts > 1:
            return primitive("SliceChannel", ary, num_outputs=cuts, axis=axis)
        if longer and are_equal:
            raise ValueError(f"axis {axis} of {ary.shape} does not divide into {cuts} equal parts.")
        cuts = np.cumsum([length + (part < longer) for part in range(cuts - 1)], dtype=int)
    return [cut(ary, axis, start, stop) for start, stop in itertools.pairwise([None, *as_shape(cuts), None])]


@function(outputs=_part_count)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return _parts(ary, indices_or_sections, axis)


@function(outputs=_part_count)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    return _parts(ary, indices_or_sections, axis, are_equal=False)


@function(outputs=_part_count)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if ary.ndim < 2:
        raise ValueError(f"it takes an array of two or more axes, not one of shape {ary.shape}.")
    return _parts(ary, indices_or_sections, 0)


@function(outputs=_part_count)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _parts(ary, indices_or_sections, int(ary.ndim > 1))


@function(outputs=_part_count)
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _parts(ary, indices_or_sections, 2)
