"""Merging tasks that the device has one kernel for, so that one pass over memory does the work of several."""

from collections.abc import Callable

from oarlock_engine.backends.backend import KernelTable
from oarlock_engine.compiler.patterns.attention import merge_attention
from oarlock_engine.compiler.patterns.batch_norm import extend_batch_norm, merge_batch_norm
from oarlock_engine.compiler.patterns.chains import merge_chain
from oarlock_engine.compiler.patterns.layers import merge_activated_dense, merge_residual_norm, merge_rounding
from oarlock_engine.compiler.patterns.losses import merge_picked_log_softmax
from oarlock_engine.compiler.patterns.merging import Merger
from oarlock_engine.compiler.patterns.turned import merge_turned_weight
from oarlock_engine.compiler.tasks import NodeTask, TaskList
from oarlock_engine.ir.operator import Operator
from oarlock_engine.operators.math.chain import Chain
from oarlock_engine.operators.nn.batch_norm import BatchNormOp, FusedBatchNorm
from oarlock_engine.operators.nn.dense import FullyConnected, TurnedDense
from oarlock_engine.operators.nn.fused_layers import ActivatedDense, ResidualNorm
from oarlock_engine.operators.nn.fused_loss import PickedLogSoftmax
from oarlock_engine.operators.sequence.fused_attention import Attention

PATTERNS: list[tuple[type[Operator], Callable[[Merger, NodeTask], None]]] = [
    (FusedBatchNorm, merge_batch_norm),
    (FusedBatchNorm, extend_batch_norm),
    (Attention, merge_attention),
    (PickedLogSoftmax, merge_picked_log_softmax),
    (TurnedDense, merge_turned_weight),
    (ResidualNorm, merge_residual_norm),
    (ActivatedDense, merge_activated_dense),
    (FullyConnected, merge_rounding),
    (Chain, merge_chain),
]
"""In the order in which they are looked for, each on a device that has a kernel for its operator."""


def fuse(lowered: TaskList, kernels: KernelTable) -> None:
    for operator, pattern in PATTERNS:
        if operator in kernels:
            merger = Merger(lowered, kernels)
            for task in reversed(lowered.tasks) if operator is Chain else lowered.tasks:
                if task not in merger.replaced:
                    pattern(merger, task)
            merger.finish()


def alone(op: Operator, kernels: KernelTable) -> Operator:
    """What an operator with no neighbours is fused to."""
    is_norm = isinstance(op, BatchNormOp) and not op.output_mean_var and FusedBatchNorm in kernels
    return FusedBatchNorm(op, False, False) if is_norm else op  # type: ignore[arg-type]
