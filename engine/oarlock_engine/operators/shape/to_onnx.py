"""The operators whose kernels would ask for lengths that a model leaves free."""

from typing import Any

from oarlock_engine.ir.operator import Call
from oarlock_engine.ir.recording.values import Value
from oarlock_engine.ir.recording.walking import translates
from oarlock_engine.operators.shape.slicing import SplitAt, Windowed


@translates(Windowed, SplitAt)
def _window(op: Windowed | SplitAt, call: Call, inputs: Any) -> list[Value]:
    """Their kernels compare lengths only to refuse what does not fit."""
    return [*map(Value.of, op.forward(call, inputs))]
