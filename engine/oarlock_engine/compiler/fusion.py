"""Merging tasks that the device has one kernel for, so that one pass over memory does the work of several."""

from collections import defaultdict
from typing import Any

from oarlock_engine.backends.backend import KernelTable
from oarlock_engine.compiler.tasks import NodeTask, Slot, TaskList
from oarlock_engine.ir.arrays import FLOAT32, widened
from oarlock_engine.ir.operator import Operator
from oarlock_engine.operators.math.binary import ElementwiseAdd
from oarlock_engine.operators.math.chain import PREVIOUS, Chain, Link
from oarlock_engine.operators.math.unary import Relu
from oarlock_engine.operators.nn.activations import ActivationOp
from oarlock_engine.operators.nn.batch_norm import BatchNormOp, FusedBatchNorm, PooledBatchNorm, ShortcutBatchNorm
from oarlock_engine.operators.nn.pooling import Pooling

_LONGEST_CHAIN = 16


class _Merger:
    """A merged task runs where the last of its parts did, since only by then are all their inputs there."""

    def __init__(self, lowered: TaskList) -> None:
        self._lowered = lowered
        self.readers: dict[Slot, set[NodeTask | None]] = defaultdict(set)
        for task in lowered.tasks:
            for slot in task.inputs:
                self.readers[slot].add(task)
        for slot in lowered.outputs:
            self.readers[slot].add(None)
        self.replaced: dict[NodeTask, NodeTask | None] = {}

    def only_reader(self, task: NodeTask) -> NodeTask | None:
        found = list(self.readers[task.outputs[0]])
        return found[0] if len(found) == 1 and found[0] not in self.replaced else None

    def is_movable(self, task: NodeTask) -> bool:
        """Moving it later must not reorder the updates of states that layers share."""
        return all(len(self.readers[slot]) == 1 for slot in task.inputs[len(task.inputs) - len(task.op.aux_names()) :])

    def merge(self, parts: list[NodeTask], op: Operator, inputs: list[Slot]) -> None:
        first, last = parts[0], parts[-1]
        hidden = [slot for part in reversed(parts) for slot in part.outputs[1:]]
        self.replaced.update(dict.fromkeys(parts))
        self.replaced[last] = NodeTask(first.label, op, inputs, [last.outputs[0], *hidden], first.position)

    def finish(self) -> None:
        self._lowered.tasks = [kept for task in self._lowered.tasks if (kept := self.replaced.get(task, task))]


def fuse(lowered: TaskList, kernels: KernelTable) -> None:
    if FusedBatchNorm in kernels:
        _fuse_batch_norms(lowered)
        _extend_batch_norms(lowered, kernels)
    if Chain in kernels:
        _fuse_chains(lowered, kernels)


def _is_relu(op: Operator) -> bool:
    return isinstance(op, Relu) or (isinstance(op, ActivationOp) and op.act_type == "relu")


def alone(op: Operator, kernels: KernelTable) -> Operator:
    """What an operator with no neighbours is fused to."""
    is_norm = isinstance(op, BatchNormOp) and not op.output_mean_var and FusedBatchNorm in kernels
    return FusedBatchNorm(op, False, False) if is_norm else op  # type: ignore[arg-type]


def _fuse_batch_norms(lowered: TaskList) -> None:
    merger = _Merger(lowered)
    for task in lowered.tasks:
        if not isinstance(task.op, BatchNormOp) or task.op.output_mean_var:
            continue
        parts, residual = [task], []
        movable = merger.is_movable(task)
        add = merger.only_reader(task)
        if movable and add and isinstance(add.op, ElementwiseAdd) and add.inputs[0] is not add.inputs[1]:
            residual = [slot for slot in add.inputs if slot is not task.outputs[0]]
            parts.append(add)
        relu = merger.only_reader(parts[-1])
        rectifies = movable and relu is not None and _is_relu(relu.op)
        parts += [relu] if relu and rectifies else []
        merger.merge(
            parts, FusedBatchNorm(task.op, bool(residual), rectifies), [*task.inputs[:3], *residual, *task.inputs[3:]]
        )
    merger.finish()


def _extend_batch_norms(lowered: TaskList, kernels: KernelTable) -> None:
    merger = _Merger(lowered)
    for task in lowered.tasks:
        op = task.op
        if not isinstance(op, FusedBatchNorm) or op.adds or op.norm.axis != 1 or not merger.is_movable(task):
            continue
        if (reader := merger.only_reader(task)) is None:
            continue
        after: Any = reader.op
        pools = isinstance(after, Pooling) and after.pool_type == "max" and not after.global_pool
        adds_it = isinstance(after, FusedBatchNorm) and after.adds and task.outputs[0] not in reader.inputs[:3]
        if pools and PooledBatchNorm in kernels and len(task.outputs[0].spec.shape) == 4:
            merger.merge([task, reader], PooledBatchNorm(op.norm, False, op.rectifies, pooling=after), task.inputs)
        elif adds_it and ShortcutBatchNorm in kernels and after.norm.axis == 1 and not op.rectifies:
            inputs = [*reader.inputs[:3], *task.inputs[:3], *reader.inputs[4:], *task.inputs[3:]]
            merger.merge([task, reader], ShortcutBatchNorm(after.norm, True, after.rectifies, shortcut=op.norm), inputs)
    merger.finish()


def _fuse_chains(lowered: TaskList, kernels: KernelTable) -> None:
    def joins(task: NodeTask) -> bool:
        return kernels[Chain][0].joins_chains(task.op) and widened(task.outputs[0].spec.dtype) == FLOAT32

    merger = _Merger(lowered)
    for task in lowered.tasks:
        if task in merger.replaced or not joins(task):
            continue
        parts = [task]
        while len(parts) < _LONGEST_CHAIN and (reader := merger.only_reader(parts[-1])) and joins(reader):
            parts.append(reader)
        if len(parts) > 1:
            made = {part.outputs[0] for part in parts}
            inputs = list(dict.fromkeys(slot for part in parts for slot in part.inputs if slot not in made))
            links = (
                Link(part.op, tuple(PREVIOUS if slot in made else inputs.index(slot) for slot in part.inputs))
                for part in parts
            )
            merger.merge(parts, Chain(tuple(links)), inputs)
    merger.finish()
