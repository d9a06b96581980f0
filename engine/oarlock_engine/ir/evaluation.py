"""Running an operator's portable kernels, and holding their results to the shapes and dtypes that its rules gave."""

from typing import Any

from oarlock_engine.ir.arrays import FLOAT32, HALF_DTYPES, Array, MaybeArray, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator

_HALF_BYTES = 2


def _widened(op: Operator, arrays: Arrays) -> Arrays:
    for array in arrays:
        if array is not None and array.itemsize == _HALF_BYTES and not (op.runs_user_code or op.is_view):
            return [each.astype(FLOAT32) if each is not None and each.dtype in HALF_DTYPES else each for each in arrays]
    return arrays


def _shaped(xp: Any, result: Any, shape: Shape) -> Array:
    return result if type(result) is xp.ndarray and result.shape == shape else xp.asarray(result).reshape(shape)


def run_forward(op: Operator, call: Call, inputs: Arrays) -> list[Array]:
    """The outputs, in their right shapes. They may be views of the inputs, and of a wider dtype than declared."""
    xp, states = call.xp, len(op.aux_names())
    given = [*_widened(op, inputs[:-states]), *inputs[-states:]] if states else _widened(op, inputs)
    return [_shaped(xp, result, spec.shape) for result, spec in zip(op.forward(call, given), call.outputs, strict=True)]


def run_backward(op: Operator, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> list[MaybeArray]:
    """A gradient for each input, as `run_forward` gives outputs. It is None if it is zero or not needed."""
    xp, results = call.xp, [*op.backward(call, _widened(op, grads), _widened(op, inputs), _widened(op, outputs))]
    results += [None] * (len(call.inputs) - len(results))
    return [
        _shaped(xp, result, spec.shape) if needed and result is not None else None
        for result, spec, needed in zip(results, call.inputs, call.needs_grad, strict=True)
    ]
