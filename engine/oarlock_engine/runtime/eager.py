"""Running one operator at once, outside any graph, on the kernel that the planner would choose."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from oarlock_engine.backends.copying import copy_into
from oarlock_engine.backends.kernel import Kernel, Operands, Site
from oarlock_engine.backends.lookup import backend_for
from oarlock_engine.backends.portable import PortableKernel
from oarlock_engine.compiler.fusion import alone
from oarlock_engine.ir.arrays import Array, Layout, MaybeArray, Spec, laid_out, layout_of, layouts_coincide
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.ir.evaluation import run_backward, run_forward
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Operator, starts_gradients
from oarlock_engine.ir.rules import output_specs
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.randomness import Draws, current_stream, drawing
from oarlock_engine.support.errors import EngineError, node_error, refusal

Backward = Callable[[Arrays], Arrays]
"""From a gradient for each output to one for each input. On both sides, None means zero."""
LEAST_TUNED_ON_HOST = 2**14
"""Elements. On fewer, NumPy is done before a tuned kernel is bound, and nothing has to be compiled."""
LEAST_LENT_BYTES = 2**15
"""Less is copied for a backward faster than it is kept track of."""
SIGNATURES_KEPT = 4096
Holder = TypeVar("Holder")
_NO_READS = BackwardReads(False)
_NONE_KEPT: Mapping[int, "Kept"] = {}
_signatures: dict[Hashable, "_Signature"] = {}


class Kept:
    """An array that a backward will read. Whoever is about to change it must first put a copy here."""

    __slots__ = ("__weakref__", "array")

    def __init__(self, array: Array) -> None:
        self.array = array

    def copy_on(self, device: Device) -> None:
        if device is HOST:
            self.array = self.array.copy(order="K")
            return
        with device.active():
            self.array = self.array.copy(order="K")


class _Loops(NamedTuple):
    device: Device

    def run_loop(self, name: str, inputs: Arrays, outputs: Arrays, *settings: Any) -> None:
        backend_for(self.device).run_loop(name, inputs, outputs, *settings)


class _Signature:
    """All that follows from an operator and its inputs' shapes and dtypes. Loops meet the same few again and again."""

    def __init__(self, op: Operator, device: Device, inputs: Arrays, wanted: tuple[bool, ...]) -> None:
        # Which keeps its id, in the key, from being used again.
        self.op = op
        self.loops = _Loops(device)
        self.inputs = tuple(map(Spec.of, inputs))
        try:
            self.outputs = tuple(output_specs(op, self.inputs))
        except EngineError as error:
            error.args = (f"{op.title}: {error}",)
            raise
        self.visible = op.visible_outputs()
        self.needs_grad = tuple(map(all, zip(wanted, op.differentiable_inputs()))) if wanted else (False,) * len(inputs)
        self.has_backward = any(self.needs_grad)
        self.reads = op.backward_reads() if self.has_backward else _NO_READS
        largest = max((spec.size for spec in self.inputs), default=0)
        self.may_be_tuned = largest >= (LEAST_TUNED_ON_HOST if device is HOST and not op.has_steps else 1)


class EagerCall:
    """Making one runs the forward. Arrays may have either layout, and the outputs are fresh."""

    __slots__ = ("_call", "_kernel", "_op", "_outputs", "_reads_gradients", "_saved", "kept_inputs", "kept_outputs")

    def __init__(
        self, op: Operator, device: Device, inputs: Arrays, is_train: bool = False, wanted: Sequence[bool] = ()
    ) -> None:
        """`wanted` says which inputs get a gradient, if it is being recorded."""
        key = (id(op), device, *wanted, *[(array.shape, array.dtype) for array in inputs])
        if (known := _signatures.get(key)) is None:
            known = _Signature(op, device, inputs, tuple(wanted))
            if len(_signatures) >= SIGNATURES_KEPT:
                _signatures.clear()
            if not op.runs_user_code:
                _signatures[key] = known
        self._op = op
        self._call = call = Call(device, known.loops, known.inputs, known.outputs, is_train, known.needs_grad)
        if op.is_random:
            call.key = device.take(current_stream().operator_key())
        self._kernel = kernel = _tuned_kernel(op, call, inputs) if known.may_be_tuned else None
        # Outside a recording it is no part of training, and a program may well compute with infinities on purpose.
        shown = known.visible if wanted else 0
        if kernel is None:
            count, reads = len(known.outputs) if known.has_backward else known.visible, known.reads
            outputs = self._run("forward", shown, _portable_forward, op, call, inputs, count)
        else:
            inputs, reads = list(inputs), kernel.reads if known.has_backward else _NO_READS
            outputs = self._run("forward", shown, self._tuned_forward, kernel, inputs)
        self._outputs = outputs[: known.visible]
        self._reads_gradients = reads.gradients
        self.kept_inputs = {at: Kept(inputs[at]) for at in reads.inputs} if reads.inputs else _NONE_KEPT
        self.kept_outputs = {at: Kept(outputs[at]) for at in reads.outputs} if reads.outputs else _NONE_KEPT

    def take_outputs(self) -> list[Array]:
        """It then holds only those that its backward reads."""
        outputs, self._outputs = self._outputs, []
        return outputs

    def lenders(self, inputs: Sequence[Holder], outputs: Sequence[Holder]) -> list[tuple[Holder, Kept]]:
        """What backward reads, each with its holder among these. Auxiliary states are shared on purpose."""
        found = []
        if self.kept_inputs:
            plain = len(inputs) - len(self._op.aux_names())
            found += [(inputs[at], kept) for at, kept in self.kept_inputs.items() if at < plain]
        if self.kept_outputs:
            found += [(outputs[at], kept) for at, kept in self.kept_outputs.items() if at < len(outputs)]
        return found

    def kept(self, inputs: Sequence[int], outputs: Sequence[int]) -> list[Array]:
        """Copies of these inputs and outputs, for a backward that is itself recorded."""
        if not (self.kept_inputs.keys() >= {*inputs} and self.kept_outputs.keys() >= {*outputs}):
            raise EngineError(refusal(f"A higher-order gradient of {self._op.title}, on this device,"))
        found = [self.kept_inputs[at] for at in inputs] + [self.kept_outputs[at] for at in outputs]
        return [self._call.device.array(each.array) for each in found]

    @property
    def op(self) -> Operator:
        return self._op

    @property
    def input_specs(self) -> Sequence[Spec]:
        return self._call.inputs

    def backward(self, grads: Arrays, draws: Draws | None = None) -> Arrays:
        op, call, kernel = self._op, self._call, self._kernel
        given: list[MaybeArray] = [None] * len(call.outputs)
        is_reached = False
        for grad in grads:
            is_reached = is_reached or grad is not None
        if True not in call.needs_grad or not (is_reached or starts_gradients(op)):
            return []
        for index, grad in enumerate(grads if self._reads_gradients else ()):
            if grad is None:
                given[index] = call.device.zeros(*call.outputs[index])
            else:
                # Users' backwards do write to the gradients that they receive.
                given[index] = call.device.array(grad) if op.runs_user_code else grad
        inputs: list[MaybeArray] = [None] * len(call.inputs)
        outputs: list[MaybeArray] = [None] * len(call.outputs)
        for at, kept in self.kept_inputs.items():
            inputs[at] = kept.array
        for at, kept in self.kept_outputs.items():
            outputs[at] = kept.array
        if _passes_gradient(op, call):
            passed = [given[0] if needed else None for needed in call.needs_grad]
            return self._run("backward", len(inputs), list, passed) if probes.active else passed
        work = (run_backward, op, call) if kernel is None else (self._tuned_backward, kernel)
        if draws is None:
            return self._run("backward", len(inputs), *work, given, inputs, outputs)
        with drawing(draws):
            return self._run("backward", len(inputs), *work, given, inputs, outputs)

    def _tuned_forward(self, kernel: Kernel[Any], inputs: list[Array]) -> Arrays:
        """It replaces the inputs that have to be copied."""
        call, device = self._call, self._call.device
        inputs[:] = [_as_taken(device, *each) for each in zip(inputs, call.inputs, kernel.input_layouts)]
        results, self._saved = _fresh(device, call.outputs, kernel.output_layouts), _fresh(device, kernel.saved)
        # Library calls hold only addresses, so the operands must outlive them.
        operands = Operands(call, inputs, results, self._saved, _fresh(device, kernel.forward_scratch))
        kernel.bind_forward(operands)()
        return results

    def _tuned_backward(self, kernel: Kernel[Any], grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        call, device = self._call, self._call.device
        heads = [_as_taken(device, *each) for each in zip(grads, call.outputs, kernel.output_layouts)]
        wanted = [spec if needed else None for spec, needed in zip(call.inputs, call.needs_grad)]
        targets, scratch = _fresh(device, wanted, kernel.input_layouts), _fresh(device, kernel.backward_scratch)
        operands = Operands(call, inputs, outputs, self._saved, scratch, heads, targets, [False] * len(targets))
        kernel.bind_backward(operands)()
        return targets

    def _run(self, phase: str, shown: int, work: Callable[..., Any], *arguments: Any) -> list[Array]:
        """What `work` gives, of which probes see the first `shown`."""
        if not probes.active:
            return self._guarded(phase, work, arguments)
        op, results = self._op, list[Array]()
        kernel = "python" if op.runs_user_code else self._kernel.name if self._kernel else "portable"
        visit = probes.Visit(
            op.title, phase, kernel, self._call.device, lambda: [a for a in results[:shown] if a is not None]
        )
        probes.run(visit, lambda: results.extend(self._guarded(phase, work, arguments)))
        return results

    def _guarded(self, phase: str, work: Callable[..., Any], arguments: Sequence[Any]) -> list[Array]:
        try:
            if (device := self._call.device) is HOST:
                return _on_host(work, arguments)
            with device.active():
                return work(*arguments)
        except Exception as error:
            what = self._op.title if phase == "forward" else f"The backward of {self._op.title}"
            shapes = ", ".join(str(spec.shape) for spec in self._call.inputs)
            raise node_error(f"{what} failed with inputs {shapes}: {type(error).__name__}: {error}", error) from error


@np.errstate(all="ignore")
def _on_host(work: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """As `HOST.active()`, which costs more than a small kernel does."""
    return work(*arguments)


def _passes_gradient(op: Operator, call: Call) -> bool:
    """`a + b` on arrays is `broadcast_add`, though it seldom broadcasts."""
    return op.passes_gradient or (op.name == "broadcast_add" and call.inputs[0] == call.inputs[1])


def _tuned_kernel(op: Operator, call: Call, inputs: Arrays) -> Kernel[Any] | None:
    backend = backend_for(call.device)
    if type(op := alone(op, backend.kernels)) not in backend.kernels:
        return None
    layouts = tuple(layout_of(array) or Layout.PLAIN for array in inputs)
    site = Site(
        op, call.device, tuple(call.inputs), tuple(call.outputs), layouts, call.is_train, tuple(call.needs_grad)
    )
    with call.device.active():
        kernel = backend.dispatch(site, op.title)
    # A state must be updated where it is.
    states = inputs[len(inputs) - len(op.aux_names()) :]
    is_no_gain = type(kernel) is PortableKernel or kernel.only_saves_a_copy
    return None if is_no_gain or not all(map(call.device.is_aligned, states)) else kernel


def _fresh(device: Device, specs: Sequence[Spec | None], layouts: Sequence[Layout] = ()) -> list[MaybeArray]:
    return [
        spec and laid_out(device.aligned_bytes(spec.nbytes).view(spec.dtype), spec.shape, layout)
        for spec, layout in zip(specs, layouts or [Layout.PLAIN] * len(specs))
    ]


def _as_taken(device: Device, array: Array, spec: Spec, layout: Layout) -> Array:
    """The array as a tuned kernel needs it, which is itself if it can be."""
    if array is None:
        return None
    found = layout_of(array)
    is_in_order = found is layout or (found is not None and layouts_coincide(spec.shape))
    if is_in_order and array.dtype == spec.dtype and device.is_aligned(array) and _is_writable(array):
        return array
    (copy,) = _fresh(device, [spec], [layout])
    copy_into(device.xp, copy, array)
    return copy


def _is_writable(array: Array) -> bool:
    return getattr(array.flags, "writeable", True)


def _portable_forward(op: Operator, call: Call, inputs: Arrays, count: int) -> list[Array]:
    """Its results are adopted, where a plan's kernel would copy them into place."""
    owned: list[Array] = []
    for result, spec in zip(run_forward(op, call, inputs)[:count], call.outputs):
        # Broadcast results repeat one element, so they are in neither layout.
        usable = result.dtype == spec.dtype and layout_of(result) is not None and _is_writable(result)
        for other in (*inputs, *owned) if usable else ():
            # An array that owns its memory was either given or just made.
            if (
                result is other
                or result is other.base
                or (result.base is not None and call.xp.may_share_memory(result, other))
            ):
                usable = False
        owned.append(result if usable else call.xp.empty(spec.shape, spec.dtype))
        if not usable:
            copy_into(call.xp, owned[-1], result)
    return owned
