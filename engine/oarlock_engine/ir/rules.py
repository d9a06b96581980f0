"""Applying an operator's shape and dtype rules to the inputs of one node."""

from collections.abc import Sequence

from oarlock_engine.ir.arrays import DType, Shape, Spec, holding_integers
from oarlock_engine.ir.operator import Operator, PartialDTypes, PartialShapes, Shapes
from oarlock_engine.support.errors import EngineError


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise EngineError(f"axis {axis} is out of range for an input with {rank} dimension(s).")
    return axis % rank


def require_rank(shape: Shape, *ranks: int, name: str = "data") -> None:
    if len(shape) not in ranks:
        raise EngineError(f"{name} must have {' or '.join(map(str, ranks))} dimensions, but its shape is {shape}.")


def checked_shapes(op: Operator, shapes: PartialShapes, names: Sequence[str]) -> PartialShapes:
    """`shapes` with those that the operator deduces filled in. `names` are what errors call the inputs."""
    expected = op.expected_shapes(shapes)
    for name, given, wanted in zip(names, shapes, expected):
        if given is not None and wanted is not None and given != wanted:
            reason = f" for {names[0]!r} {shapes[0]}" if name != names[0] and shapes[0] is not None else ""
            raise EngineError(f"{name!r} has shape {given}, but must have {wanted}{reason}.")
    return [wanted if given is None else given for given, wanted in zip(shapes, expected)]


def checked_dtypes(op: Operator, dtypes: PartialDTypes, names: Sequence[str]) -> PartialDTypes:
    expected = op.expected_dtypes(dtypes)
    for name, given, wanted in zip(names, dtypes, expected):
        if given is not None and wanted is not None and given != wanted:
            raise EngineError(f"{name!r} is {given}, but the other inputs call for {wanted}. Cast one of them.")
    return [wanted if given is None else given for given, wanted in zip(dtypes, expected)]


def output_shapes(op: Operator, shapes: Shapes) -> list[Shape]:
    """What is given a true scalar may give one."""
    return [tuple(shape) or (() if () in shapes else op.lifted(())) for shape in op.output_shapes(shapes)]


def exact_dtypes(op: Operator, dtypes: Sequence[DType], shapes: Shapes) -> Sequence[DType]:
    """The dtypes of the outputs, widened where they would round an index into inputs of these shapes."""
    outputs, largest = op.output_dtypes(dtypes), op.largest_index(shapes)
    return [holding_integers(dtype, largest) for dtype in outputs] if largest else outputs


def output_specs(op: Operator, inputs: Sequence[Spec]) -> list[Spec]:
    """What `op` gives for inputs that are all known."""
    names = op.input_names()
    if len(inputs) != len(names):
        raise EngineError(f"it takes {len(names)} input(s) ({', '.join(names)}), but got {len(inputs)}.")
    shapes, dtypes = [spec.shape for spec in inputs], [spec.dtype for spec in inputs]
    checked_shapes(op, shapes, names)
    checked_dtypes(op, dtypes, names)
    outputs = zip(output_shapes(op, shapes), exact_dtypes(op, dtypes, shapes))
    return [Spec(shape, dtype) for shape, dtype in outputs]
