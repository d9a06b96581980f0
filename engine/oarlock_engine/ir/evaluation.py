"""Running an operator's portable kernels, and holding their results to the shapes and dtypes that its rules gave."""

from oarlock_engine.ir.arrays import FLOAT32, HALF_DTYPES, Array, MaybeArray
from oarlock_engine.ir.operator import Arrays, Call, Operator


def _widened(op: Operator, arrays: Arrays) -> Arrays:
    if op.runs_user_code or op.is_view:
        return arrays
    return [array.astype(FLOAT32) if array is not None and array.dtype in HALF_DTYPES else array for array in arrays]


def run_forward(op: Operator, call: Call, inputs: Arrays) -> list[Array]:
    """The outputs, in their right shapes. They may be views of the inputs, and of a wider dtype than declared."""
    plain = len(inputs) - len(op.aux_names())
    results = op.forward(call, [*_widened(op, inputs[:plain]), *inputs[plain:]])
    return [call.xp.asarray(result).reshape(spec.shape) for result, spec in zip(results, call.outputs, strict=True)]


def run_backward(op: Operator, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> list[MaybeArray]:
    """A gradient for each input, as `run_forward` gives outputs. It is None if it is zero or not needed."""
    results = [*op.backward(call, _widened(op, grads), _widened(op, inputs), _widened(op, outputs))]
    results += [None] * (len(call.inputs) - len(results))
    return [
        call.xp.asarray(result).reshape(spec.shape) if needed and result is not None else None
        for result, spec, needed in zip(results, call.inputs, call.needs_grad, strict=True)
    ]
