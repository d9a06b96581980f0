"""Walking a list of tasks by its arrays, and replacing several tasks by one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from oarlock_engine.backends.backend import KernelTable
from oarlock_engine.compiler.tasks import NodeTask, Slot, TaskList
from oarlock_engine.ir.arrays import FLOAT32, widened
from oarlock_engine.ir.operator import Operator
from oarlock_engine.operators.math.unary import CastOp, Relu
from oarlock_engine.operators.nn.activations import ActivationOp, DropoutOp


class Merger:
    """A merged task runs where the last of its parts did, since only by then are all their inputs there."""

    def __init__(self, lowered: TaskList, kernels: KernelTable) -> None:
        self._lowered = lowered
        self.kernels = kernels
        self.readers: dict[Slot, set[NodeTask | None]] = defaultdict(set)
        """None stands for the graph's outputs."""
        for task in lowered.tasks:
            for slot in task.inputs:
                self.readers[slot].add(task)
        for slot in lowered.outputs:
            self.readers[slot].add(None)
        self._makers = {slot: task for task in lowered.tasks for slot in task.outputs}
        self.replaced: dict[NodeTask, NodeTask | None] = {}
        self._bypassed: set[NodeTask] = set()

    def maker(self, slot: Slot) -> NodeTask | None:
        task = self._makers.get(slot)
        return None if task in self.replaced else task

    def only_reader(self, task: NodeTask) -> NodeTask | None:
        found = list(self.readers[task.outputs[0]])
        return found[0] if len(found) == 1 and found[0] not in self.replaced else None

    def is_movable(self, task: NodeTask) -> bool:
        """Moving it later must not reorder the updates of states that layers share."""
        return all(len(self.readers[slot]) == 1 for slot in task.inputs[len(task.inputs) - len(task.op.aux_names()) :])

    def merge(
        self, parts: Sequence[NodeTask], op: Operator, inputs: list[Slot], bypassed: Iterable[NodeTask] = ()
    ) -> None:
        """Tasks that are `bypassed` made inputs of the parts. They stay only if something else reads them."""
        first, last = parts[0], parts[-1]
        hidden = [slot for part in reversed(parts) for slot in part.outputs[1:]]
        # It draws the key that its random part would have, so a run's numbers do not depend on what was merged.
        position = next((part for part in parts if part.op.is_random), first).position
        merged = NodeTask(first.label, op, inputs, [last.outputs[0], *hidden], position)
        self.replaced.update({**dict.fromkeys(parts), last: merged, merged: merged})
        for slot in inputs:
            self.readers[slot] = self.readers[slot] - set(parts) | {merged}
        self._bypassed.update(bypassed)

    def finish(self) -> None:
        read, tasks = set(self._lowered.outputs), []
        for task in reversed(self._lowered.tasks):
            kept = self.replaced.get(task, task)
            if kept and not (kept in self._bypassed and read.isdisjoint(kept.outputs)):
                tasks.append(kept)
                read.update(kept.inputs)
        self._lowered.tasks = tasks[::-1]


def is_single_precision(*slots: Slot) -> bool:
    """Or half, which fused kernels widen to that."""
    return all(widened(slot.spec.dtype) == FLOAT32 for slot in slots)


def is_precision_cast(task: NodeTask) -> bool:
    return isinstance(task.op, CastOp) and is_single_precision(*task.inputs, *task.outputs)


def is_plain_dropout(op: Operator) -> bool:
    return isinstance(op, DropoutOp) and not op.axes


def is_relu(op: Operator) -> bool:
    return isinstance(op, Relu) or (isinstance(op, ActivationOp) and op.act_type == "relu")
