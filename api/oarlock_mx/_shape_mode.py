"""Whether `np_shape` and `np_array` are on.

Under the first, 0 is an empty axis and () a scalar's shape, and neither means unknown. Under the second, Gluon's
parameters and batches are `mx.np`'s arrays.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.arrays import Array, Shape, is_complete


@dataclasses.dataclass(slots=True)
class ShapeMode:
    is_numpy: bool


of_process = ShapeMode(False)
"""That of every thread which has not turned it on for itself."""
current = contextvars.ContextVar("shape_mode", default=of_process)
makes_np_arrays = contextvars.ContextVar("np_array", default=False)


class Modes(NamedTuple):
    """Both of them, to be taken to another thread or process."""

    shapes: bool = False
    arrays: bool = False

    @classmethod
    def now(cls) -> "Modes":
        return cls(is_np_shape(), is_np_array())

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        tokens = current.set(ShapeMode(self.shapes)), makes_np_arrays.set(self.arrays)
        try:
            yield
        finally:
            current.reset(tokens[0])
            makes_np_arrays.reset(tokens[1])


def is_np_array() -> bool:
    return makes_np_arrays.get()


def of_current_kind(value: Any) -> Any:
    """An array or a symbol, as `mx.np`'s under `np_array`."""
    return value.as_np_ndarray() if makes_np_arrays.get() else value


def is_np_shape() -> bool:
    return current.get().is_numpy


def lifted(array: Array) -> Array:
    """A view of it, in the shape that an NDArray of its values has."""
    return array if array.ndim or is_np_shape() else array.reshape(1)


def shape_is_known(shape: Shape | None) -> bool:
    return is_complete(shape) if is_np_shape() else legacy_shapes.is_complete(shape)
