"""MXNet's conventions for shapes, which the API and the file formats translate to and from the engine's true ones.

There, a length of 0 is unknown, () is a shape that is unknown altogether, and a scalar has the shape (1,).
Under `np_shape`, which `numpy` stands for here, shapes are the engine's, but a reduction still gives (1,).
"""

from collections.abc import Mapping
from typing import Any

from oarlock_engine.ir.arrays import UNKNOWN, Shape
from oarlock_engine.ir.attributes import attribute_text, parse_attribute
from oarlock_engine.ir.operator import Operator

IS_NUMPY = "__is_np_shape__"
"""The annotation of a variable whose `__shape__` is a true one, where that makes a difference."""


def read(shape: Any, numpy: bool = False) -> Shape | None:
    """From a tuple, a list or their text. Files from late MXNet versions write an unknown length as -1."""
    if shape is None:
        return None
    lengths = parse_attribute("shape", Shape, shape)
    if numpy:
        return tuple(max(length, UNKNOWN) for length in lengths)
    return tuple(length if length > 0 else UNKNOWN for length in lengths) or None


def read_all(shapes: Mapping[str, Any], numpy: bool = False) -> dict[str, Shape | None]:
    return {name: read(shape, numpy) for name, shape in shapes.items()}


def declared(attributes: Mapping[str, str]) -> Shape | None:
    """The shape of a variable that has these attributes."""
    return read(attributes.get("__shape__"), IS_NUMPY in attributes)


def taken_as_numpy(attributes: dict[str, str]) -> dict[str, str]:
    """A variable's attributes, with its shape taken for a true one."""
    shape = attributes.get("__shape__")
    return attributes if read(shape) == read(shape, numpy=True) else attributes | {IS_NUMPY: "1"}


def written_as_numpy(attributes: Mapping[str, str], op: Operator | None) -> dict[str, str]:
    """A node's attributes, for a file in which all shapes are true ones."""
    found = dict(attributes)
    if found.pop(IS_NUMPY, None) or (op and (op.input_names() or op.has_numpy_shapes)):
        return found
    if (key := "shape" if op else "__shape__") in found and (shape := read(found.pop(key))) is not None:
        found[key] = attribute_text(shape)
    return found


def written(shape: Shape | None) -> Shape:
    return () if shape is None else tuple(max(length, 0) for length in shape)


def is_complete(shape: Shape | None) -> bool:
    return bool(shape) and all(shape or ())


def parse(operator: type[Operator], attributes: Mapping[str, Any], numpy: bool = False) -> Operator:
    """The operator as MXNet's name for it behaves."""
    op = operator.parse(attributes)
    vars(op)["has_legacy_shapes"] = not (numpy and _is_told_its_shape(op, attributes))
    if numpy:
        vars(op)["has_numpy_shapes"] = True
    return op


def _is_told_its_shape(op: Operator, attributes: Mapping[str, Any]) -> bool:
    if not hasattr(op, "shape"):
        return not op.input_names()
    return (op.is_view or not op.input_names()) and attributes.get("shape") is not None
