"""MXNet's conventions for shapes, which the API and the file formats translate to and from the engine's true ones.

There, a length of 0 is unknown, () is a shape that is unknown altogether, and a scalar has the shape (1,).
"""

from collections.abc import Mapping
from typing import Any

from oarlock_engine.ir.arrays import UNKNOWN, Shape
from oarlock_engine.ir.attributes import parse_attribute
from oarlock_engine.ir.operator import Operator


def read(shape: Any) -> Shape | None:
    """From a tuple, a list or their text. Files from late MXNet versions write an unknown length as -1."""
    lengths = () if shape is None else parse_attribute("shape", Shape, shape)
    return tuple(length if length > 0 else UNKNOWN for length in lengths) or None


def read_all(shapes: Mapping[str, Any]) -> dict[str, Shape | None]:
    return {name: read(shape) for name, shape in shapes.items()}


def written(shape: Shape | None) -> Shape:
    return () if shape is None else tuple(max(length, 0) for length in shape)


def is_complete(shape: Shape | None) -> bool:
    return bool(shape) and all(shape or ())


def parse(operator: type[Operator], attributes: Mapping[str, Any]) -> Operator:
    """The operator as MXNet's name for it behaves."""
    op = operator.parse(attributes)
    object.__setattr__(op, "has_legacy_shapes", True)
    return op
