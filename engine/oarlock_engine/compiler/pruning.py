"""Finding the backward work that can change a requested gradient."""

import dataclasses
from collections.abc import Collection

from oarlock_engine.compiler.tasks import NodeTask, Slot, TaskList


@dataclasses.dataclass
class GradientFlow:
    needs_grad: dict[NodeTask, tuple[bool, ...]]
    """For each task whose backward runs, the inputs whose gradients it computes."""
    heads: list[int]
    """The graph outputs whose gradients must be given to backward."""
    has_source: bool = False
    """Some task makes a gradient from nothing."""


def trace_gradients(lowered: TaskList, trained: Collection[str]) -> GradientFlow:
    wanted: set[Slot] = {lowered.variables[name] for name in trained}
    candidates: dict[NodeTask, tuple[bool, ...]] = {}
    sources: set[NodeTask] = set()
    for task in lowered.tasks:
        needs = tuple(
            differentiable and slot in wanted
            for slot, differentiable in zip(task.inputs, task.op.differentiable_inputs())
        )
        if any(needs):
            candidates[task] = needs
            reach = task.op.reach([slot.spec for slot in task.inputs], needs)
            wanted.update(slot for slot, used in zip(task.outputs, reach.outputs) if used)
            if reach.has_source:
                sources.add(task)

    flow = GradientFlow({}, [index for index, slot in enumerate(lowered.outputs) if slot in wanted], bool(sources))
    reached = {lowered.outputs[index] for index in flow.heads}
    for task, needs in reversed(candidates.items()):
        if task in sources or reached.intersection(task.outputs):
            flow.needs_grad[task] = needs
            reached.update(slot for slot, needed in zip(task.inputs, needs) if needed)
    return flow
