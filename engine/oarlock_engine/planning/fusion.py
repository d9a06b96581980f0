"""Merging BatchNorm with the addition and ReLU after it, so that one pass over memory does all three."""

from collections import defaultdict

from oarlock_engine.kernels.choice import KernelTable
from oarlock_engine.operators.activations import Activation
from oarlock_engine.operators.base import Operator
from oarlock_engine.operators.batch_norm import BatchNorm, FusedBatchNorm
from oarlock_engine.operators.binary import ElementwiseAdd
from oarlock_engine.operators.unary import Relu
from oarlock_engine.planning.tasks import Slot, Task, TaskList


def is_relu(op: Operator) -> bool:
    return isinstance(op, Relu) or (isinstance(op, Activation) and op.act_type == "relu")


def fuse(lowered: TaskList, kernels: KernelTable) -> None:
    if FusedBatchNorm not in kernels:
        return
    readers: dict[Slot, list[Task | None]] = defaultdict(list)
    for task in lowered.tasks:
        for slot in task.inputs:
            readers[slot].append(task)
    for slot in lowered.outputs:
        readers[slot].append(None)
    replaced: dict[Task, Task | None] = {}

    def only_reader(task: Task) -> Task | None:
        found = readers[task.outputs[0]]
        return found[0] if len(found) == 1 and found[0] not in replaced else None

    for task in lowered.tasks:
        if not isinstance(task.op, BatchNorm) or task.op.output_mean_var:
            continue
        chain, residual = [task], []
        # The merged task runs where the last of its parts did, which must not reorder uses of shared states.
        movable = all(len(readers[slot]) == 1 for slot in task.inputs[3:])
        if movable and (add := only_reader(task)) and isinstance(add.op, ElementwiseAdd):
            residual = [slot for slot in add.inputs if slot is not task.outputs[0]]
            chain.append(add)
        relu = only_reader(chain[-1])
        rectifies = movable and relu is not None and is_relu(relu.op)
        chain += [relu] if relu and rectifies else []
        op = FusedBatchNorm(task.op, bool(residual), rectifies)
        inputs, outputs = [*task.inputs[:3], *residual, *task.inputs[3:]], [chain[-1].outputs[0], *task.outputs[1:]]
        replaced.update(dict.fromkeys(chain))
        replaced[chain[-1]] = Task(task.label, op, inputs, outputs, task.position)
    lowered.tasks = [kept for task in lowered.tasks if (kept := replaced.get(task, task))]
