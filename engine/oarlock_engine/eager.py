"""Running one operator at once, outside any graph."""

import numpy as np

from oarlock_engine.arrays import Array, Spec
from oarlock_engine.devices import Device
from oarlock_engine.errors import EngineError, NodeError
from oarlock_engine.operators.base import Arrays, Call, Operator
from oarlock_engine.operators.evaluation import run_forward
from oarlock_engine.operators.rules import output_specs
from oarlock_engine.randomness import current_stream


def evaluate(op: Operator, device: Device, inputs: Arrays, is_train: bool = False) -> list[Array]:
    """The visible outputs, as fresh contiguous arrays."""
    specs = [Spec.of(array) for array in inputs]
    try:
        call = Call(device, specs, output_specs(op, specs), is_train)
    except EngineError as error:
        error.args = (f"{op.title}: {error}",)
        raise
    if op.is_random:
        call.key = device.take(np.array([current_stream().next_key()], np.uint64))
    with device.active():
        try:
            results = run_forward(op, call, inputs)[: op.visible_outputs()]
        except Exception as error:
            shapes = ", ".join(str(spec.shape) for spec in specs)
            raise NodeError(f"{op.title} failed with inputs {shapes}: {type(error).__name__}: {error}") from error
        owned: list[Array] = []
        for result, spec in zip(results, call.outputs):
            # Broadcast results repeat one element, so they are not contiguous either.
            usable = (
                result.dtype == spec.dtype and result.flags.c_contiguous and getattr(result.flags, "writeable", True)
            )
            shared = any(device.xp.may_share_memory(result, other) for other in (*inputs, *owned))
            owned.append(result if usable and not shared else result.astype(spec.dtype, order="C"))
        return owned
