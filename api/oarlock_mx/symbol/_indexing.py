"""Indexing a symbol as the array that it stands for."""

import contextlib
import contextvars
import numbers
from collections.abc import Iterator
from typing import Any

from oarlock_mx._operand import Operand

stands_for_array = contextvars.ContextVar("stands_for_array", default=False)


@contextlib.contextmanager
def standing_for_arrays() -> Iterator[None]:
    """Around code that also runs on NDArrays, for which `x[0]` is a row and not the symbol's only output."""
    token = stands_for_array.set(True)
    try:
        yield
    finally:
        stands_for_array.reset(token)


def selection(data: Operand, key: Any) -> Any:
    """`data[key]`, for integers and slices."""
    items = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(item, numbers.Integral | slice) for item in items):
        raise TypeError(f"A symbol's values can be indexed with integers and slices, not with {key!r}. Use take.")
    dropped = tuple(axis for axis, item in enumerate(items) if not isinstance(item, slice))
    parts = [item if isinstance(item, slice) else slice(int(item), int(item) + 1 or None) for item in items]
    begin, end, step = zip(*((part.start, part.stop, part.step) for part in parts))
    window = data.slice(begin=begin, end=end, step=step)
    return window.squeeze(axis=dropped) if dropped else window
