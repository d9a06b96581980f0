"""Running one operator at once, outside any graph."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.backends.lookup import backend_for
from oarlock_engine.ir.arrays import Array, Spec
from oarlock_engine.ir.devices import Device
from oarlock_engine.ir.evaluation import run_backward, run_forward
from oarlock_engine.ir.operator import Arrays, Call, Operator, starts_gradients
from oarlock_engine.ir.rules import output_specs
from oarlock_engine.runtime import probes
from oarlock_engine.runtime.randomness import current_stream
from oarlock_engine.support.errors import EngineError, NodeError

Backward = Callable[[Arrays], Arrays]
"""From a gradient for each output to one for each input. On both sides, None means zero."""


def evaluate(op: Operator, device: Device, inputs: Arrays, is_train: bool = False) -> list[Array]:
    """The visible outputs, as fresh contiguous arrays."""
    call = _prepare(op, device, inputs, is_train)
    if not probes.active:
        return _forward(op, call, inputs, op.visible_outputs())
    # Outside a recording it is no part of training, and a program may well compute with infinities on purpose.
    return _probed(op, call, "forward", 0, lambda: _forward(op, call, inputs, op.visible_outputs()))


def evaluate_with_backward(
    op: Operator, device: Device, inputs: Arrays, is_train: bool, wanted: Sequence[bool]
) -> tuple[list[Array], Backward]:
    """As `evaluate`, with the backward to the `wanted` inputs. That has its own copy of every array that it reads."""
    call = _prepare(op, device, inputs, is_train)
    call.needs_grad = [asked and differentiable for asked, differentiable in zip(wanted, op.differentiable_inputs())]
    visible = op.visible_outputs()
    if not any(call.needs_grad):
        return _probed(op, call, "forward", visible, lambda: _forward(op, call, inputs, visible)), lambda grads: []
    outputs = _probed(op, call, "forward", visible, lambda: _forward(op, call, inputs, len(call.outputs)))
    reads = op.backward_reads()

    def kept(arrays: Arrays, read: Sequence[int], exposed: int) -> list[Array]:
        return [
            None if index not in read else device.array(array) if index < exposed else array
            for index, array in enumerate(arrays)
        ]

    # Auxiliary states are shared on purpose, and nobody else holds a hidden output.
    kept_inputs = kept(inputs, reads.inputs, len(inputs) - len(op.aux_names()))
    kept_outputs = kept(outputs, reads.outputs, visible)

    def backward(grads: Arrays) -> Arrays:
        if not (any(grad is not None for grad in grads) or starts_gradients(op)):
            return []
        given: list[Array] = [None] * len(call.outputs)
        for index, grad in enumerate(grads if reads.gradients else ()):
            if grad is None:
                given[index] = device.zeros(*call.outputs[index])
            else:
                # Users' backwards do write to the gradients that they receive.
                given[index] = device.array(grad) if op.runs_user_code else grad

        def work() -> Arrays:
            with _running(f"The backward of {op.title}", call):
                return run_backward(op, call, given, kept_inputs, kept_outputs)

        return _probed(op, call, "backward", len(inputs), work)

    return outputs[:visible], backward


class _Loops(NamedTuple):
    device: Device

    def run_loop(self, name: str, inputs: Arrays, outputs: Arrays, *settings: Any) -> None:
        backend_for(self.device).run_loop(name, inputs, outputs, *settings)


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


def _probed(op: Operator, call: Call, phase: str, shown: int, work: Callable[[], Arrays]) -> list[Array]:
    """What `work` gives, of which probes see the first `shown`."""
    if not probes.active:
        return list(work())
    results: list[Array] = []
    kernel = "python" if op.runs_user_code else "portable"
    visit = probes.Visit(op.title, phase, kernel, call.device, lambda: [a for a in results[:shown] if a is not None])
    probes.run(visit, lambda: results.extend(work()))
    return results


@contextlib.contextmanager
def _running(what: str, call: Call) -> Iterator[None]:
    with call.device.active():
        try:
            yield
        except Exception as error:
            shapes = ", ".join(str(spec.shape) for spec in call.inputs)
            raise NodeError(f"{what} failed with inputs {shapes}: {type(error).__name__}: {error}") from error


def _forward(op: Operator, call: Call, inputs: Arrays, count: int) -> list[Array]:
    owned: list[Array] = []
    with _running(op.title, call):
        for result, spec in zip(run_forward(op, call, inputs)[:count], call.outputs):
            # Broadcast results repeat one element, so they are not contiguous either.
            usable = (
                result.dtype == spec.dtype and result.flags.c_contiguous and getattr(result.flags, "writeable", True)
            )
            shared = any(call.xp.may_share_memory(result, other) for other in (*inputs, *owned))
            owned.append(result if usable and not shared else result.astype(spec.dtype, order="C"))
    return owned
