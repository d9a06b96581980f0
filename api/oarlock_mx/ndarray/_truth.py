"""Which arrays hold truth values. A comparison's 1s and 0s would otherwise pass for indices."""

from collections.abc import Iterator

from oarlock_engine.ir.operator import Operator
from oarlock_engine.operators.math import binary
from oarlock_engine.operators.math.unary import CastOp

_JOINING = (binary.ADD, binary.MULTIPLY, binary.MAXIMUM, binary.MINIMUM)
_MOVING = frozenset({"transpose", "SwapAxis", "slice", "slice_axis", "tile", "repeat", "Concat", "stack", "max", "min"})


def gives_truth(op: Operator, of_inputs: Iterator[bool]) -> bool:
    """Whether its output holds truth values, given which of its inputs do."""
    operation = getattr(op, "operation", None)
    if (operation is not None and not operation.gradients) or op.name == "logical_not":
        return True
    if not (next(of_inputs, False) and all(of_inputs)):
        return False
    if isinstance(op, binary.WithScalar):
        return op.name == "_rminus_scalar" and op.scalar == 1
    return (
        operation in _JOINING or op.is_view or isinstance(op, CastOp) or op.name in _MOVING or op.name == "broadcast_to"
    )
