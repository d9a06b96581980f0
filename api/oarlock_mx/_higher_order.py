"""A walk back through the tape that is itself recorded, so that gradients have gradients.

No operator has a second formula. A smooth one's backward is run on `mx.np`'s arrays. The gradient of one that is linear
in each input follows from its own forward and backward, which keep their tuned kernels.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock_engine.ir.arrays import Spec, widened
from oarlock_engine.ir.graph import Graph
from oarlock_engine.ir.operator import Arrays, Call, Operator
from oarlock_engine.operators.nn.activations import DropoutOp
from oarlock_engine.operators.nn.losses import LabelledLoss
from oarlock_engine.remote.calls import QueuedCall, call_on
from oarlock_engine.runtime.eager import EagerCall
from oarlock_engine.support.errors import refusal
from oarlock_mx import _tape, numpy
from oarlock_mx._placing import device_for
from oarlock_mx.base import MXNetError
from oarlock_mx.context import Context
from oarlock_mx.ndarray import _invoking
from oarlock_mx.ndarray.ndarray import NDArray, _unchanged
from oarlock_mx.numpy._array import ndarray
from oarlock_mx.numpy._primitives import cast, primitive, reshaped

Gradients = Sequence[Any]
"""`mx.np`'s arrays, and None for zero."""


class _Transposed(NamedTuple):
    """What made a step that is itself a gradient: its backward, on arrays that may be recorded."""

    backward: Callable[[Gradients], Gradients]


def recorded_gradients(
    heads: Sequence[NDArray], head_grads: Sequence[NDArray | None], asked: Sequence[NDArray]
) -> list[NDArray]:
    sources = _tape.head_sources(heads, head_grads)
    steps, variables = _tape.behind(sources)
    useful: set[Any] = {array._source for array in asked}

    def is_useful(source: _tape.Source | None) -> bool:
        return (source.step if isinstance(source, _tape.TapeOutput) else source) in useful

    for step in reversed(steps):
        useful.update([step] * any(map(is_useful, step.sources)))
    sums: dict[Any, Any] = {}

    def add(source: _tape.Source, grad: Any) -> None:
        context = source.step.context if isinstance(source, _tape.TapeOutput) else source.grad.context
        shape, dtype = _tape.place_of_gradient(source)[1]
        grad = cast(reshaped(grad, shape) if grad.shape != shape else grad, dtype).as_in_context(context)
        sums[source] = sums[source] + grad if source in sums else grad

    for source, head, grad in zip(sources, heads, head_grads):
        add(source, numpy.ones(head.shape, head.dtype, ctx=head.context) if grad is None else grad.as_np_ndarray())
    for step in (step for step in steps if step in useful):
        grads = [sums.pop(_tape.TapeOutput(step, at), None) for at in range(len(step.outputs))]
        wanted = [*map(is_useful, step.sources)]
        with step.context:
            for origin, grad, is_wanted in zip(step.sources, _back_through(step, grads, wanted), wanted):
                if origin is not None and is_wanted and grad is not None:
                    add(origin, grad)
    return [_result(array, sums.get(array._source), variables) for array in asked]


def _result(variable: NDArray, grad: Any, variables: Sequence[_tape.Variable]) -> NDArray:
    """It is tied to every variable, even if it is constant, so that a backward from it gives those their zeros."""
    grad = _zeros(Spec.of(variable._stored), variable.context) if grad is None else grad
    result = variable._kind(grad._device.array(grad._stored), variable.context)
    _tape.link([_tape.source_of(grad), *variables], [result], _unchanged)
    return result


def _back_through(step: _tape.TapeEntry, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    is_reached = any(grad is not None for grad in grads)
    match step.made_by:
        case EagerCall() | QueuedCall() as call:
            return _through_operator(step, call, grads, wanted)
        case _Transposed(backward):
            return backward(grads) if is_reached else []
        case (str(), dict()):
            return grads
        case (tuple(index), None):
            return _linked(step, grads, wanted, [], lambda heads: [heads[0][index]]) if is_reached else []
        case (Graph(), _):
            return _refusing(step, grads, wanted, "a hybridized block", " Call hybridize(False) on it.")
        case (Operator() as op, None):
            return _refusing(step, grads, wanted, op.title)
    if step.backward is _unchanged:
        return grads
    return _refusing(step, grads, wanted, "an assignment or an autograd.Function")


def _through_operator(step: _tape.TapeEntry, call: Any, grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    op: Operator = call.op
    reads, differentiable = op.backward_reads(), op.differentiable_inputs()
    wanted = [*map(all, zip(wanted, differentiable))]
    if not any(wanted) or (reads.gradients and all(grad is None for grad in grads)):
        return []
    is_linear = reads.gradients and not reads.outputs and not any(differentiable[at] for at in reads.inputs)
    if is_linear and (op.is_view or op.passes_gradient):
        return [grads[0] if is_wanted else None for is_wanted in wanted]
    if op.has_smooth_formula and not op.is_random:
        return _by_formula(
            op, call.input_specs, step, (grads, *_values(step, call, reads.inputs, reads.outputs)), wanted
        )
    if is_linear and isinstance(op, DropoutOp):
        # Its slopes are those that it drew.
        ones = numpy.ones(*step.outputs[0][1])
        return [_wrapped(slopes, step.context) * grads[0] for slopes in call.backward([ones._stored])]
    # The backward of a loss is not the transpose of its forward.
    if op.is_bilinear or (is_linear and not (op.is_random or op.subgraphs() or isinstance(op, LabelledLoss))):
        # A factor is kept only for the other's gradient.
        read = [at for at in (0, 1) if step.sources[1 - at] is not None] if op.is_bilinear else reads.inputs
        inputs = _values(step, call, read, ())[0]
        form = _Form(op, step.context, call.input_specs, [spec for _, spec in step.outputs])
        return _linked(step, grads, wanted, inputs, functools.partial(form.transposed, grads, inputs))
    return _refusing(step, grads, wanted, op.title)


def _values(step: _tape.TapeEntry, call: Any, inputs: Sequence[int], outputs: Sequence[int]) -> tuple[Any, Any]:
    """Those that a backward reads, each in its place on the tape. The others are None."""
    kept = (_wrapped(each, step.context) for each in call.kept(inputs, outputs))
    found: tuple[list[Any], list[Any]] = [None] * len(step.sources), [None] * len(step.outputs)
    for at in inputs:
        found[0][at] = next(kept)
        found[0][at]._source = step.sources[at]
    for at in outputs:
        found[1][at] = next(kept)
        found[1][at]._source = _tape.TapeOutput(step, at)
    return found


class _Arithmetic:
    """What a formula takes for NumPy and SciPy."""

    def __getattr__(self, name: str) -> Any:
        return getattr(numpy, name)

    @staticmethod
    def ndtr(x: Any) -> Any:
        return 0.5 * (1 + primitive("erf", x * math.sqrt(0.5)))


class _RecordedCall(Call):
    xp = _Arithmetic()


def _by_formula(
    op: Operator, specs: Sequence[Spec], step: _tape.TapeEntry, arrays: Sequence[Gradients], wanted: Sequence[bool]
) -> Gradients:
    """`arrays` are the gradients, the inputs and the outputs."""
    outputs = [spec for _, spec in step.outputs]
    call = _RecordedCall(step.outputs[0][0], None, specs, outputs, _tape.training.get(), wanted)  # type: ignore[arg-type]
    return op.backward(
        call, *([each if each is None else cast(each, widened(each.dtype)) for each in group] for group in arrays)
    )


class _Form(NamedTuple):
    """An operator that is linear in each input that has a gradient, while the others are held."""

    op: Operator
    context: Context
    inputs: Sequence[Spec]
    outputs: Sequence[Spec]

    def transposed(self, grads: Gradients, inputs: Gradients, heads: Gradients) -> Gradients:
        """The gradients of a backward's `grads` and `inputs`, from those of what it gave."""
        terms: list[list[Any]] = [[] for _ in (*grads, *inputs)]
        for at, head in ((at, head) for at, head in enumerate(heads) if head is not None):
            is_factor = self.op.is_bilinear and at < 2
            held = [each if is_factor or not self.op.is_bilinear else None for each in inputs]
            others = [_zeros(spec, self.context) if each is None else each for each, spec in zip(held, self.inputs)]
            changed = [*others[:at], head, *others[at + 1 :]]
            results = self._forward(changed)
            if not self.op.is_bilinear:
                # Less what it adds whatever its input, such as the value that it pads with.
                results = [*map(operator.sub, results, self._forward(others))]
            for term, result in zip(terms, results):
                term.append(result)
            if is_factor and _tape.source_of(inputs[1 - at]) is not None:
                terms[len(grads) + 1 - at].append(self._factor_gradient(grads, changed, 1 - at))
        return [functools.reduce(operator.add, each) if each else None for each in terms]

    def _forward(self, inputs: Gradients) -> list[Any]:
        return _invoking.run(ndarray, self.op, self.context, inputs)

    def _factor_gradient(self, grads: Gradients, inputs: Gradients, at: int) -> Any:
        device, wanted = device_for(self.context, inputs), tuple(index == at for index in range(len(inputs)))
        call = call_on(device, self.op, [device.take(each._stored) for each in inputs], _tape.training.get(), wanted)
        held = [each if index == 1 - at else None for index, each in enumerate(inputs)]
        found = call.backward([device.take(grads[0]._stored)])
        return _recorded(found, wanted, self.context, [*grads, *held], functools.partial(self.transposed, grads, held))[
            at
        ]


def _linked(
    step: _tape.TapeEntry,
    grads: Gradients,
    wanted: Sequence[bool],
    read: Gradients,
    transposed: Callable[[Gradients], Gradients],
) -> Gradients:
    """What the step's own backward gives, as a new step whose backward is `transposed`."""
    with _tape.modes(records=False):
        found = _tape.backward_of(step, [None if grad is None else grad._stored for grad in grads])
    return _recorded(found, wanted, step.context, [*grads, *read], transposed)


def _recorded(
    found: Arrays,
    wanted: Sequence[bool],
    context: Context,
    inputs: Gradients,
    transposed: Callable[[Gradients], Gradients],
) -> Gradients:
    """`inputs` are arrays, or only their sources."""
    results: list[Any] = [
        _wrapped(each, context) if needed and each is not None else None for each, needed in zip(found, wanted)
    ]
    places = [at for at, each in enumerate(results) if each is not None]

    def spread(heads: Gradients) -> Gradients:
        given = dict(zip(places, heads))
        return transposed([given.get(at) for at in range(len(wanted))])

    def backward(heads: Arrays) -> Arrays:
        if all(head is None for head in heads):
            return []
        with context:
            arrays = spread([None if head is None else _wrapped(head, context) for head in heads])
        return [None if each is None else each._stored for each in arrays]

    vars(backward)["made_by"] = _Transposed(spread)
    if places and _tape.recording.get():
        sources = [_tape.source_of(each) if isinstance(each, NDArray) else each for each in inputs]
        _tape.link(sources, [results[at] for at in places], backward)
    return results


def _refusing(
    step: _tape.TapeEntry, grads: Gradients, wanted: Sequence[bool], what: str, advice: str = ""
) -> Gradients:
    """Its first derivatives are right, and may be all that is used."""

    def refuse(heads: Gradients) -> Gradients:
        raise MXNetError(refusal(f"A higher-order gradient of {what}") + advice)

    return _linked(step, grads, wanted, step.sources, refuse)


def _wrapped(values: Any, context: Context) -> Any:
    """A copy, since a backward may give memory that it uses again."""
    device = values.device if hasattr(values, "is_handle") else context._device
    return ndarray(device.array(values), context, is_private=True)


def _zeros(spec: Spec, context: Context) -> Any:
    return numpy.zeros(*spec, ctx=context)
