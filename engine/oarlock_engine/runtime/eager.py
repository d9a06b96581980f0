"""Running one operator at once, outside any graph, on the kernel that the planner would choose."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.backends.kernel import Kernel, Operands, Site
from oarlock_engine.backends.lookup import backend_for
from oarlock_engine.backends.portable import PortableKernel
from oarlock_engine.compiler.fusion import alone
from oarlock_engine.ir.arrays import Array, Layout, MaybeArray, Spec, laid_out, layout_of, layouts_coincide
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.ir.evaluation import run_backward, run_forward
from oarlock_engine.ir.operator import Arrays, Call, Operator, starts_gradients
from oarlock_engine.ir.rules import output_specs
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.randomness import Draws, current_stream, drawing
from oarlock_engine.support.errors import EngineError, NodeError

Backward = Callable[[Arrays], Arrays]
"""From a gradient for each output to one for each input. On both sides, None means zero."""
LEAST_TUNED_ON_HOST = 2**14
"""Elements. On fewer, NumPy is done before a tuned kernel is bound, and nothing has to be compiled."""
LEAST_LENT_BYTES = 2**15
"""Less is copied for a backward faster than it is kept track of."""


class Kept:
    """An array that a backward will read. Whoever is about to change it must first put a copy here."""

    __slots__ = ("__weakref__", "array")

    def __init__(self, array: Array) -> None:
        self.array = array

    def copy_on(self, device: Device) -> None:
        with device.active():
            self.array = self.array.copy(order="K")


class _Loops(NamedTuple):
    device: Device

    def run_loop(self, name: str, inputs: Arrays, outputs: Arrays, *settings: Any) -> None:
        backend_for(self.device).run_loop(name, inputs, outputs, *settings)


class EagerCall:
    """Making one runs the forward. Arrays may have either layout, and the outputs are fresh."""

    def __init__(
        self, op: Operator, device: Device, inputs: Arrays, is_train: bool = False, wanted: Sequence[bool] = ()
    ) -> None:
        """`wanted` says which inputs get a gradient, if it is being recorded."""
        self._op, self._call = op, _prepare(op, device, inputs, is_train)
        call, visible = self._call, op.visible_outputs()
        call.needs_grad = tuple(map(all, zip(wanted, op.differentiable_inputs()))) if wanted else (False,) * len(inputs)
        self._kernel = kernel = _tuned_kernel(op, call, inputs)
        self._saved: Arrays = ()
        has_backward = any(call.needs_grad)

        def forward() -> Arrays:
            nonlocal inputs
            if kernel is None:
                return _portable_forward(op, call, inputs, len(call.outputs) if has_backward else visible)
            inputs = [_as_taken(device, *each) for each in zip(inputs, call.inputs, kernel.input_layouts)]
            results, self._saved = _fresh(device, call.outputs, kernel.output_layouts), _fresh(device, kernel.saved)
            kernel.bind_forward(Operands(call, inputs, results, self._saved, _fresh(device, kernel.forward_scratch)))()
            return results

        # Outside a recording it is no part of training, and a program may well compute with infinities on purpose.
        outputs = self._run("forward", forward, visible if wanted else 0)
        self._outputs = outputs[:visible]
        reads = (kernel.reads if kernel else op.backward_reads()) if has_backward else None
        self.kept_inputs = [Kept(each) if reads and at in reads.inputs else None for at, each in enumerate(inputs)]
        self.kept_outputs = [Kept(each) if reads and at in reads.outputs else None for at, each in enumerate(outputs)]
        self._reads_gradients = bool(reads and reads.gradients)

    def take_outputs(self) -> list[Array]:
        """It then holds only those that its backward reads."""
        outputs, self._outputs = self._outputs, []
        return outputs

    def backward(self, grads: Arrays, draws: Draws | None = None) -> Arrays:
        op, call, kernel, device = self._op, self._call, self._kernel, self._call.device
        if not any(call.needs_grad) or not (any(grad is not None for grad in grads) or starts_gradients(op)):
            return []
        given: list[MaybeArray] = [None] * len(call.outputs)
        for index, grad in enumerate(grads if self._reads_gradients else ()):
            if grad is None:
                given[index] = device.zeros(*call.outputs[index])
            else:
                # Users' backwards do write to the gradients that they receive.
                given[index] = device.array(grad) if op.runs_user_code else grad
        inputs, outputs = ([kept and kept.array for kept in group] for group in (self.kept_inputs, self.kept_outputs))

        def backward() -> Arrays:
            if kernel is None or op.passes_gradient:
                return run_backward(op, call, given, inputs, outputs)
            heads = [_as_taken(device, *each) for each in zip(given, call.outputs, kernel.output_layouts)]
            wanted = [spec if needed else None for spec, needed in zip(call.inputs, call.needs_grad)]
            targets, scratch = _fresh(device, wanted, kernel.input_layouts), _fresh(device, kernel.backward_scratch)
            operands = Operands(call, inputs, outputs, self._saved, scratch, heads, targets, [False] * len(targets))
            kernel.bind_backward(operands)()
            return targets

        with drawing(draws):
            return self._run("backward", backward, len(inputs))

    def _run(self, phase: str, work: Callable[[], Arrays], shown: int) -> list[Array]:
        """What `work` gives, of which probes see the first `shown`."""
        op, call = self._op, self._call

        def guarded() -> Arrays:
            with _running(op, phase, call):
                return work()

        if not probes.active:
            return list(guarded())
        results: list[Array] = []
        kernel = "python" if op.runs_user_code else self._kernel.name if self._kernel else "portable"
        visit = probes.Visit(
            op.title, phase, kernel, call.device, lambda: [a for a in results[:shown] if a is not None]
        )
        probes.run(visit, lambda: results.extend(guarded()))
        return results


def _prepare(op: Operator, device: Device, inputs: Arrays, is_train: bool) -> Call:
    specs = [Spec.of(array) for array in inputs]
    try:
        call = Call(device, _Loops(device), specs, output_specs(op, specs), is_train)
    except EngineError as error:
        error.args = (f"{op.title}: {error}",)
        raise
    if op.is_random:
        call.key = device.take(np.array([current_stream().next_key()], np.uint64))
    return call


def _tuned_kernel(op: Operator, call: Call, inputs: Arrays) -> Kernel[Any] | None:
    sizes = [array.size for array in inputs]
    if not sizes or (call.device is HOST and max(sizes) < LEAST_TUNED_ON_HOST):
        return None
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
    return None if type(kernel) is PortableKernel or not all(map(call.device.is_aligned, states)) else kernel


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
    device.xp.copyto(copy, array, casting="unsafe")
    return copy


def _is_writable(array: Array) -> bool:
    return getattr(array.flags, "writeable", True)


@contextlib.contextmanager
def _running(op: Operator, phase: str, call: Call) -> Iterator[None]:
    with call.device.active():
        try:
            yield
        except Exception as error:
            what = op.title if phase == "forward" else f"The backward of {op.title}"
            shapes = ", ".join(str(spec.shape) for spec in call.inputs)
            raise NodeError(f"{what} failed with inputs {shapes}: {type(error).__name__}: {error}") from error


def _portable_forward(op: Operator, call: Call, inputs: Arrays, count: int) -> list[Array]:
    """Its results are adopted, where a plan's kernel would copy them into place."""
    owned: list[Array] = []
    for result, spec in zip(run_forward(op, call, inputs)[:count], call.outputs):
        # Broadcast results repeat one element, so they are in neither layout.
        usable = result.dtype == spec.dtype and layout_of(result) is not None and _is_writable(result)
        shared = any(call.xp.may_share_memory(result, other) for other in (*inputs, *owned))
        owned.append(result if usable and not shared else result.astype(spec.dtype, order="C"))
    return owned
