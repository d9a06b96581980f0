"""Calls on a queued device that have a backward. What that reads stays on the worker."""

import weakref
from collections.abc import Sequence
from typing import Any

from oarlock_engine.ir.arrays import Spec
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.operator import Arrays, Operator, starts_gradients
from oarlock_engine.ir.rules import output_specs
from oarlock_engine.remote.device import OBJECT, Handle, QueuedDevice
from oarlock_engine.remote.interpreter import Lane, ResultSlot, fill, takes_slots, values
from oarlock_engine.runtime.eager import LEAST_LENT_BYTES, SIGNATURES_KEPT, Backward, EagerCall, Kept
from oarlock_engine.runtime.randomness import Draws, drawing
from oarlock_engine.support.errors import EngineError


class QueuedCall:
    """As an `EagerCall`, on handles. Shapes and dtypes are checked at once."""

    __slots__ = ("_call", "_device", "_signature", "_wanted", "outputs")

    def __init__(
        self,
        op: Operator,
        device: QueuedDevice,
        inputs: list[Handle],
        is_train: bool,
        wanted: tuple[bool, ...],
        draws: Draws | None,
    ) -> None:
        key = (id(op), *[each.spec for each in inputs])
        self._signature = signature = device.known.get(key) or _Signature(op, device, key)
        self._device, self._wanted = device, wanted
        self._call, *self.outputs = device.run(
            _forward, signature.held, inputs, is_train, wanted, draws, gives=signature.results
        )
        if wanted:
            for each in (*inputs, *self.outputs):
                (each.root or each).is_lent = True

    def take_outputs(self) -> list[Any]:
        outputs, self.outputs = self.outputs, []
        return outputs

    def kept(self, inputs: Sequence[int], outputs: Sequence[int]) -> list[Any]:
        specs = [self.input_specs[at] for at in inputs] + [self._signature.results[1 + at] for at in outputs]
        return self._device.run(_kept, self._call, tuple(inputs), tuple(outputs), gives=specs) if specs else []

    @property
    def op(self) -> Operator:
        return self._signature.op

    @property
    def input_specs(self) -> Sequence[Spec]:
        return self._signature.inputs

    def backward(self, grads: Arrays, draws: Draws | None = None) -> Arrays:
        signature = self._signature
        if not (signature.starts_gradients or any(grad is not None for grad in grads)):
            return []
        specs = [spec if wanted else None for spec, wanted in zip(signature.differentiable, self._wanted)]
        return queue_backward(self._device, self._call, grads, specs, draws)


def call_on(
    device: Device,
    op: Operator,
    inputs: list[Any],
    is_train: bool,
    wanted: tuple[bool, ...],
    draws: Draws | None = None,
) -> QueuedCall | EagerCall:
    if type(device) is QueuedDevice:
        return QueuedCall(op, device, inputs, is_train, wanted, draws)
    if draws is None:
        return EagerCall(op, device, inputs, is_train, wanted)
    with drawing(draws):
        return EagerCall(op, device, inputs, is_train, wanted)


class _Signature:
    """An operator on inputs of certain shapes and dtypes."""

    def __init__(self, op: Operator, device: QueuedDevice, key: tuple[Any, ...]) -> None:
        try:
            self.results = [OBJECT, *output_specs(op, key[1:])[: op.visible_outputs()]]
        except EngineError as error:
            error.args = (f"{op.title}: {error}",)
            raise
        # Which keeps its id, in the key, from being used again.
        self.op = op
        self.inputs = key[1:]
        self.held = device.hold(op)
        self.differentiable = [spec if has else None for spec, has in zip(key[1:], op.differentiable_inputs())]
        self.starts_gradients = starts_gradients(op)
        if len(device.known) >= SIGNATURES_KEPT:
            device.known.clear()
        if not op.runs_user_code:
            device.known[key] = self


def queue_backward(
    device: QueuedDevice, backward: Handle, grads: Arrays, specs: Sequence[Spec | None], draws: Draws | None = None
) -> Arrays:
    """`backward` holds a `Backward`. There is a gradient for each input that has a spec."""
    if not (wanted := [spec for spec in specs if spec is not None]):
        return []
    results = iter(device.run(_backward, backward, [*grads], tuple(specs), draws, gives=wanted))
    return [spec and next(results) for spec in specs]


def lend(slot: ResultSlot, kept: Kept | None, device: Device, least_bytes: int = LEAST_LENT_BYTES) -> None:
    """Let a backward refer to the slot's array until the script says that it is about to change."""
    if kept is None or kept.array is not slot.value:
        return
    if kept.array.nbytes < least_bytes:
        kept.copy_on(device)
        return
    root = slot.root or slot
    root.readers = root.readers or weakref.WeakSet()
    root.readers.add(kept)


@takes_slots
def _forward(
    lane: Lane, op: ResultSlot, inputs: list[ResultSlot], is_train: bool, wanted: tuple[bool, ...], draws: Draws | None
) -> list[Any]:
    with drawing(draws):
        call = EagerCall(values(op), lane.device, values(inputs), is_train, wanted)
    results = [call.backward if wanted else None, *call.take_outputs()]
    if wanted:
        fill(lane.results, results)
        for slot, kept in call.lenders(inputs, lane.results[1:]):
            lend(slot, kept, lane.device)
    return results


def _backward(
    device: Device, backward: Backward, grads: Arrays, specs: tuple[Spec | None, ...], draws: Draws | None
) -> Arrays:
    with drawing(draws):
        found = [*backward(grads), *[None] * len(specs)]
    return [
        device.zeros(*spec) if grad is None else device.take(grad).astype(spec.dtype, copy=False)
        for grad, spec in zip(found, specs)
        if spec is not None
    ]


def _kept(device: Device, backward: Any, inputs: Sequence[int], outputs: Sequence[int]) -> list[Any]:
    return backward.__self__.kept(inputs, outputs)
