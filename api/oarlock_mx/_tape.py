"""The record that autograd keeps: which step made each array, and the walk back through those steps."""

import collections
import contextlib
import contextvars
import dataclasses
import itertools
import operator
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock_engine.backends.lookup import backend_for, portable_backend
from oarlock_engine.ir.arrays import HALF_DTYPES, Array, DType, MaybeArray, Spec, widened
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.operators.math.binary import ElementwiseAdd
from oarlock_engine.operators.math.sums import accumulator
from oarlock_engine.remote.calls import queue_backward
from oarlock_engine.remote.device import Handle
from oarlock_engine.runtime.eager import LEAST_LENT_BYTES, Backward, EagerCall, Kept
from oarlock_engine.runtime.sparse import Sparse, sum_of
from oarlock_mx.base import MXNetError

if TYPE_CHECKING:
    from oarlock_mx.context import Context
    from oarlock_mx.ndarray.ndarray import NDArray

recording = contextvars.ContextVar("autograd_recording", default=False)
training = contextvars.ContextVar("autograd_training", default=False)
_ADD = ElementwiseAdd()


@contextlib.contextmanager
def modes(records: bool | None = None, trains: bool | None = None) -> Iterator[None]:
    """None leaves a mode as it is."""
    tokens = [mode.set(bool(value)) for mode, value in ((recording, records), (training, trains)) if value is not None]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


def takes_sparse(backward: Backward) -> Backward:
    """Mark a backward that may be given a `Sparse` for a gradient. Any backward may give one."""
    vars(backward)["takes_sparse"] = True
    return backward


@dataclasses.dataclass(eq=False, slots=True)
class Variable:
    """An array whose gradient is asked for."""

    grad: "NDArray"
    grad_req: str
    fresh: bool = False
    """A backward has reached it since its last update."""


@dataclasses.dataclass(eq=False, slots=True)
class TapeEntry:
    sources: Sequence["Source | None"]
    backward: Backward | None
    """None once a backward has released it."""
    outputs: Sequence[tuple[Device, Spec]]
    depth: int
    context: "Context"

    @property
    def made_by(self) -> Any:
        """The operator's call whose method its backward is, or else that function's attribute of this name."""
        return getattr(self.backward, "__self__", None) or getattr(self.backward, "made_by", None)


class TapeOutput(NamedTuple):
    step: TapeEntry
    position: int


Source = Variable | TapeOutput


@dataclasses.dataclass(eq=False, slots=True)
class Memory:
    """What the views of one array share, so that each can tell when another was written to."""

    writes: int = 0
    written_by: TapeEntry | None = None
    is_variable: bool = False
    readers: "weakref.WeakSet[Kept] | None" = None
    """Backwards that refer to it, and have no copy."""


def memory_of(array: "NDArray") -> Memory:
    if array._memory is None:
        array._memory = Memory()
    return array._memory


def lend(array: "NDArray", kept: Kept | None, is_weight: bool = False) -> None:
    """Let a backward refer to the array for as long as that stays unchanged, or else give it a copy now.

    Memory that has been handed out could be written to unseen. That of a weight is changed only through its array.
    """
    if kept is None or kept.array is not array._stored:
        return
    is_watched = array._is_private or (array._memory is not None and array._memory.is_variable)
    if is_weight or (is_watched and kept.array.nbytes >= LEAST_LENT_BYTES):
        memory = memory_of(array)
        memory.readers = memory.readers or weakref.WeakSet()
        memory.readers.add(kept)
    else:
        kept.copy_on(array._device)


def take_back(memory: Memory, device: Device) -> None:
    readers, memory.readers = memory.readers, None
    for kept in readers or ():
        kept.copy_on(device)


def share_memory(view: "NDArray", base: "NDArray") -> "NDArray":
    view._memory = memory_of(base)
    view._writes_seen = view._memory.writes
    return view


def mark(array: "NDArray", grad: "NDArray", grad_req: str) -> None:
    if grad_req not in ("write", "add", "null"):
        raise ValueError(f"grad_req must be 'write', 'add' or 'null', not {grad_req!r}.")
    if grad.shape != array.shape:
        raise MXNetError(f"An array of shape {array.shape} cannot have a gradient of shape {grad.shape}.")
    array._source = Variable(grad, grad_req)
    memory_of(array).is_variable = True


def source_of(array: "NDArray") -> Source | None:
    """Where its gradient goes. An array whose step was released is a constant from then on."""
    source, memory = array._source, array._memory
    if isinstance(source, Variable):
        return source
    if source is not None and source.step.backward is None:
        source = None
    if memory is not None and memory.writes != array._writes_seen:
        holds_recorded = memory.written_by is not None and memory.written_by.backward is not None
        if source is not None or holds_recorded:
            raise MXNetError(
                f"A recorded array of shape {array.shape} was changed in place, through another view of it or outside "
                "autograd.record(), so its gradient would be wrong. Make a new array instead, or use its detach()."
            )
    return source


def tracked(arrays: Sequence["NDArray"]) -> list[bool]:
    """For each array, whether a step that reads it now must give it a gradient."""
    return [source_of(array) is not None for array in arrays] if recording.get() else [False] * len(arrays)


def record_step(inputs: Sequence["NDArray"], outputs: Sequence["NDArray"], backward: Backward) -> None:
    """Note that `outputs` were computed from `inputs`, if any of those is tracked.

    `backward` is called at most once in each walk, even if every gradient is None, and never writes to its arguments.
    It must not depend on what the arrays hold later. The tape drops it when the step is released.
    """
    if recording.get():
        link([*map(source_of, inputs)], outputs, backward)


def link(sources: Sequence[Source | None], outputs: Sequence["NDArray"], backward: Backward) -> TapeEntry | None:
    """As `record_step`, from its inputs' sources."""
    depth = 0
    for source in sources:
        if source is not None:
            depth = max(depth, 1 + source.step.depth if type(source) is TapeOutput else 1)
    if not depth:
        return None
    places: list[tuple[Device, Spec]] = []
    step = TapeEntry(sources, backward, places, depth, outputs[0]._context)
    for position, array in enumerate(outputs):
        places.append((array._device, Spec.of(array._stored)))
        array._source = TapeOutput(step, position)
        array._writes_seen = 0 if array._memory is None else array._memory.writes
    return step


@contextlib.contextmanager
def overwriting(target: "NDArray", inputs: Sequence["NDArray"], backward: Backward) -> Iterator[None]:
    """Around a write to `target`, whose new values come from `inputs`. Those include it if some of it is left."""
    memory, records = memory_of(target), recording.get()
    sources = [source_of(array) for array in inputs] if records else []
    if records and memory.is_variable and (isinstance(target._source, Variable) or any(sources)):
        raise MXNetError(
            "An array with a gradient attached cannot be changed in place while recording. "
            "Make a new array, as in x = x + 1, or change it under autograd.pause()."
        )
    yield
    memory.writes += 1
    if records:
        target._source, target._writes_seen = None, memory.writes
        memory.written_by = link(sources, [target], backward) or memory.written_by


def head_sources(heads: Sequence["NDArray"], head_grads: Sequence["NDArray | None"]) -> list[Source]:
    sources = []
    for head, grad in zip(heads, head_grads):
        if (source := source_of(head)) is None:
            raise MXNetError(
                "This array is not in a recorded computation. Compute it under autograd.record() from arrays that have "
                "attach_grad(); to go backward twice, pass retain_graph=True the first time."
            )
        if grad is not None and grad.shape != head.shape:
            raise MXNetError(f"An array of shape {head.shape} cannot have a head gradient of shape {grad.shape}.")
        sources.append(source)
    return sources


def gradients(
    heads: Sequence["NDArray"], head_grads: Sequence["NDArray | None"]
) -> tuple[dict[Variable, Array], list[TapeEntry]]:
    """The gradient of every variable behind `heads`, None where it is zero, and the steps that were walked."""
    sources = head_sources(heads, head_grads)
    steps, variables = behind(sources)
    sums: dict[Source, tuple[Device, Array, int]] = {}
    """Each with its device, and the number of its terms."""
    sparse_terms: dict[Source, list[Sparse]] = {}
    uses: collections.Counter[Source | None] = collections.Counter()

    def has_two_terms(source: Source) -> bool:
        if not uses:
            uses.update(itertools.chain(sources, *(step.sources for step in steps)))
        return uses[source] == 2

    def add(source: Source, grad: Any) -> None:
        if type(grad) is Sparse:
            sparse_terms.setdefault(source, []).append(grad)
            return
        device, (_, dtype) = (
            source.step.outputs[source.position] if type(source) is TapeOutput else place_of_gradient(source)
        )
        device, total, terms = sums.get(source) or (device, None, 0)
        if type(grad) is Handle and grad.device.lane is not None and grad.device.base is device:
            # To read it now might be to wait for a context whose backward the script has yet to call.
            device = grad.device
        grad = device.take(grad)
        if total is not None:
            # One addition rounds once in any case, so it needs no wider total.
            is_narrow = dtype in HALF_DTYPES and has_two_terms(source)
            wide = Spec(grad.shape, dtype if is_narrow else accumulator(widened(dtype), terms + 1))
            grad = device.run(_added, device.take(total), grad, dtype, wide.dtype, gives=wide)
        elif grad.dtype != dtype:
            grad = device.array(grad, dtype)
        sums[source] = device, grad, terms + 1

    def finished(source: Source) -> MaybeArray:
        if sparse_terms and (parts := sparse_terms.pop(source, None)):
            home, spec = place_of_gradient(source)
            if source not in sums and _keeps_sparse(source) and len({part.stype for part in parts}) == 1:
                total = sum_of(parts, home) if parts[1:] else parts[0].on(home)
                return total if total.dtype == spec.dtype else total.copy(home, spec.dtype)
            for part in parts:
                add(source, part.on(home).dense())
        device, grad, terms = sums.pop(source, (None, None, 0))
        if device is None or grad is None or terms < 2 or grad.dtype == (dtype := place_of_gradient(source)[1].dtype):
            return grad
        return device.array(grad, dtype)

    for source, head, grad in zip(sources, heads, head_grads):
        device, spec = head._device, Spec.of(head._stored)
        # A copy, since a head gradient may be some variable's `grad`, which is about to be written.
        if grad is not None and grad._is_sparse:
            add(source, grad._parts.copy(device))
        else:
            add(source, device.run(_ones, spec, gives=spec) if grad is None else device.array(grad._stored))
    for step in steps:
        grads = [finished(TapeOutput(step, position)) for position in range(len(step.outputs))]
        for origin, result in zip(step.sources, backward_of(step, grads)):
            if origin is not None and result is not None:
                add(origin, result)
    return {variable: finished(variable) for variable in variables}, steps


def _keeps_sparse(source: Source) -> bool:
    return source.grad._is_sparse if isinstance(source, Variable) else hasattr(source.step.backward, "takes_sparse")


def backward_of(step: TapeEntry, grads: Arrays) -> Arrays:
    assert step.backward is not None
    for grad, (device, _) in zip(grads, step.outputs):
        if type(grad) is Handle and (queue := grad.device) is not device and not hasattr(step.backward, "takes_sparse"):
            # Its forward ran at once, but its gradients are queued.
            specs = [None if source is None else place_of_gradient(source)[1] for source in step.sources]
            taken = [None if each is None else queue.take(each) for each in grads]
            return queue_backward(queue, queue.hold(step.backward), taken, specs)
    return step.backward(grads)


def _ones(device: Device, spec: Spec) -> Array:
    return device.xp.ones(*spec)


def _added(device: Device, total: Array, grad: Array, dtype: DType, wide: DType) -> Array:
    if device is not HOST and total.dtype == grad.dtype == dtype == wide:
        # CuPy's own sum would lose a channels-last layout.
        return EagerCall(_ADD, device, [total, grad]).take_outputs()[0]
    return total.astype(wide, copy=False) + grad.astype(dtype, copy=False)


def place_of_gradient(source: Source) -> tuple[Device, Spec]:
    if isinstance(source, Variable):
        return source.grad._device, Spec.of(source.grad._stored)
    return source.step.outputs[source.position]


def behind(heads: Sequence[Source]) -> tuple[list[TapeEntry], list[Variable]]:
    """The steps, each before those that it read from, and the variables. A record can be deeper than Python's stack."""
    steps: dict[TapeEntry, None] = {}
    variables: dict[Variable, None] = {}
    pending: list[Source | None] = [*heads]
    while pending:
        source = pending.pop()
        if isinstance(source, Variable):
            variables[source] = None
        elif source is not None and source.step not in steps:
            if source.step.backward is None:
                raise MXNetError("An earlier backward released part of this computation. Pass it retain_graph=True.")
            steps[source.step] = None
            pending += source.step.sources
    return sorted(steps, key=operator.attrgetter("depth"), reverse=True), list(variables)


def release(steps: Sequence[TapeEntry]) -> None:
    for step in steps:
        step.backward, step.sources = None, ()


def backward(
    heads: Sequence["NDArray"], head_grads: Sequence["NDArray | None"], retain_graph: bool, train_mode: bool
) -> None:
    with modes(False, train_mode):
        found, steps = gradients(heads, head_grads)
    writes = collections.defaultdict(list)
    for variable, grad in found.items():
        variable.fresh = True
        if variable.grad._is_sparse:
            if variable.grad_req != "null":
                variable.grad._take_gradient(grad, variable.grad_req == "add")  # type: ignore[attr-defined]
        elif variable.grad_req == "write" or (variable.grad_req == "add" and grad is not None):
            if type(grad) is Handle:
                variable.grad._follow(grad.device)
            device = variable.grad._device
            writes[device].append([variable.grad._data, None if grad is None else device.take(grad), variable.grad_req])
    for device, rows in writes.items():
        device.run(_write, rows)
    if not retain_graph:
        release(steps)


def _write(device: Device, rows: Sequence[Sequence[Any]]) -> None:
    written = [(target, 0 if grad is None else grad) for target, grad, request in rows if request == "write"]
    # The host has no better way, and its backend would load Numba.
    (portable_backend if device is HOST else backend_for)(device).copy_all(written)
    for target, grad, request in rows:
        if request == "add":
            target += grad
