"""Whether `np_shape` is on: 0 is then an empty axis and () a scalar's shape, and neither means unknown."""

import contextvars
import dataclasses

from oarlock_engine.ir import legacy_shapes
from oarlock_engine.ir.arrays import Array, Shape, is_complete


@dataclasses.dataclass(slots=True)
class ShapeMode:
    is_numpy: bool


of_process = ShapeMode(False)
"""That of every thread which has not turned it on for itself."""
current = contextvars.ContextVar("shape_mode", default=of_process)


def is_np_shape() -> bool:
    return current.get().is_numpy


def lifted(array: Array) -> Array:
    """A view of it, in the shape that an NDArray of its values has."""
    return array if array.ndim or is_np_shape() else array.reshape(1)


def shape_is_known(shape: Shape | None) -> bool:
    return is_complete(shape) if is_np_shape() else legacy_shapes.is_complete(shape)
