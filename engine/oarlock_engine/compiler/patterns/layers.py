"""LayerNorm with the dropout and the addition before it, and FullyConnected with its activation and casts."""

from typing import Any

from oarlock_engine.compiler.patterns.merging import (
    Merger,
    is_plain_dropout,
    is_precision_cast,
    is_relu,
    is_single_precision,
)
from oarlock_engine.compiler.tasks import NodeTask, Slot
from oarlock_engine.ir.arrays import FLOAT32
from oarlock_engine.operators.nn.dense import FullyConnected
from oarlock_engine.operators.nn.fused_layers import ActivatedDense, ResidualNorm
from oarlock_engine.operators.nn.normalization import LayerNormOp


def _uncast(merger: Merger, slot: Slot, parts: list[NodeTask]) -> tuple[Slot, NodeTask | None]:
    """What the slot was cast from, and the task that made that for it alone. The casts join `parts`."""
    while (task := merger.maker(slot)) and len(merger.readers[slot]) == 1:
        if not is_precision_cast(task):
            return slot, task
        parts.append(task)
        slot = task.inputs[0]
    return slot, None


def merge_residual_norm(merger: Merger, task: NodeTask) -> None:
    norm, data = task.op, task.inputs[:1]
    if not isinstance(norm, LayerNormOp) or norm.output_mean_var or not is_single_precision(*data):
        return
    shape, parts = data[0].spec.shape, list[NodeTask]()
    _, add = _uncast(merger, data[0], parts)
    if norm.axis % len(shape) != len(shape) - 1 or add is None or add.op.name not in ("elemwise_add", "broadcast_add"):
        return
    if add.inputs[0] is add.inputs[1] or any(slot.spec.shape != shape for slot in add.inputs):
        return
    terms = [_uncast(merger, slot, parts) for slot in add.inputs]
    (slot, maker), (residual, _) = sorted(terms, key=lambda term: not (term[1] and is_plain_dropout(term[1].op)))
    dropout: Any = None
    if maker and is_plain_dropout(maker.op):
        parts.append(maker)
        dropout, (slot, _) = maker.op, _uncast(merger, maker.inputs[0], parts)
    # The first part names the merged task, and the last places it.
    merger.merge([task, *parts, add, task], ResidualNorm(norm, dropout), [slot, *task.inputs[1:], residual])


def merge_activated_dense(merger: Merger, task: NodeTask) -> None:
    if not isinstance(task.op, FullyConnected) or not is_single_precision(*task.outputs):
        return
    reader = merger.only_reader(task)
    if reader and (is_relu(reader.op) or getattr(reader.op, "act_type", None) == "gelu"):
        merger.merge([task, reader], ActivatedDense(task.op, reader.op), task.inputs)


def merge_rounding(merger: Merger, task: NodeTask) -> None:
    """The casts to half precision that only this task reads, if its kernel can do them."""
    if not any(kernel.rounds_inputs for kernel in merger.kernels.get(type(task.op), ())):
        return
    casts = {
        slot: cast
        for slot in task.inputs
        if (cast := merger.maker(slot)) and is_precision_cast(cast) and len(merger.readers[slot]) == 1
        if cast.inputs[0].spec.dtype == FLOAT32
    }
    if casts:
        inputs = [casts[slot].inputs[0] if slot in casts else slot for slot in task.inputs]
        merger.merge([task], task.op, inputs, casts.values())
