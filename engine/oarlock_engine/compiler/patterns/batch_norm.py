"""BatchNorm with the addition, the ReLU and the pooling that follow it."""

from typing import Any

from oarlock_engine.compiler.patterns.merging import Merger, is_relu
from oarlock_engine.compiler.tasks import NodeTask
from oarlock_engine.operators.math.binary import ElementwiseAdd
from oarlock_engine.operators.nn.batch_norm import BatchNormOp, FusedBatchNorm, PooledBatchNorm, ShortcutBatchNorm
from oarlock_engine.operators.nn.pooling import Pooling


def merge_batch_norm(merger: Merger, task: NodeTask) -> None:
    if not isinstance(task.op, BatchNormOp) or task.op.output_mean_var:
        return
    parts, residual = [task], []
    movable = merger.is_movable(task)
    add = merger.only_reader(task)
    if movable and add and isinstance(add.op, ElementwiseAdd) and add.inputs[0] is not add.inputs[1]:
        residual = [slot for slot in add.inputs if slot is not task.outputs[0]]
        parts.append(add)
    relu = merger.only_reader(parts[-1])
    rectifies = movable and relu is not None and is_relu(relu.op)
    parts += [relu] if relu and rectifies else []
    merger.merge(
        parts, FusedBatchNorm(task.op, bool(residual), rectifies), [*task.inputs[:3], *residual, *task.inputs[3:]]
    )


def extend_batch_norm(merger: Merger, task: NodeTask) -> None:
    op = task.op
    if not isinstance(op, FusedBatchNorm) or op.adds or op.norm.axis != 1 or not merger.is_movable(task):
        return
    if (reader := merger.only_reader(task)) is None:
        return
    after: Any = reader.op
    pools = isinstance(after, Pooling) and after.pool_type == "max" and not after.global_pool
    adds_it = isinstance(after, FusedBatchNorm) and after.adds and task.outputs[0] not in reader.inputs[:3]
    if pools and PooledBatchNorm in merger.kernels and len(task.outputs[0].spec.shape) == 4:
        merger.merge([task, reader], PooledBatchNorm(op.norm, False, op.rectifies, pooling=after), task.inputs)
    elif adds_it and ShortcutBatchNorm in merger.kernels and after.norm.axis == 1 and not op.rectifies:
        inputs = [*reader.inputs[:3], *task.inputs[:3], *reader.inputs[4:], *task.inputs[3:]]
        merger.merge([task, reader], ShortcutBatchNorm(after.norm, True, after.rectifies, shortcut=op.norm), inputs)
