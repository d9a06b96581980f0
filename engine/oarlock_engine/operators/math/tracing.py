"""An elementwise operator's own forward and backward, run on single elements, from which tuned kernels are made."""

import types
from collections.abc import Sequence
from typing import Any

from oarlock_engine.ir.expression import Term, Trace
from oarlock_engine.ir.operator import Operator


def traced_value(op: Operator, trace: Trace, inputs: Sequence[str]) -> str:
    """The name of the output, given those of the inputs. The code goes into the trace."""
    terms = [Term(trace, name) for name in inputs]
    return trace.name_of(op.forward(_call(trace, terms, ()), terms)[0])


def traced_gradients(
    op: Operator, trace: Trace, grad: str, inputs: Sequence[str], output: str, needs_grad: Sequence[bool]
) -> dict[int, str]:
    """The name of each gradient that is needed, by the position of its input."""
    terms = [Term(trace, name) for name in inputs]
    gradients = op.backward(_call(trace, terms, needs_grad), [Term(trace, grad)], terms, [Term(trace, output)])
    return {at: trace.name_of(gradient) for at, gradient in enumerate(gradients) if needs_grad[at]}


def _call(trace: Trace, inputs: Sequence[Term], needs_grad: Sequence[bool]) -> Any:
    """As much of a `Call` as they read. A term has a dtype and a shape, so it serves as its own spec."""
    return types.SimpleNamespace(xp=trace, inputs=inputs, outputs=inputs[:1], needs_grad=needs_grad)
