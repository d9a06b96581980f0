"""Finding the backward work that can change a requested gradient."""

import dataclasses
from collections.abc import Collection

from oarlock_engine.arrays import is_float
from oarlock_engine.planning.tasks import Slot, Task, TaskList


@dataclasses.dataclass
class GradientFlow:
    needs_grad: dict[Task, tuple[bool, ...]]
    """For each task whose backward runs, the inputs whose gradients it computes."""
    heads: list[int]
    """The graph outputs whose gradients must be given to backward."""


def trace_gradients(lowered: TaskList, trained: Collection[str]) -> GradientFlow:
    wanted: set[Slot] = {lowered.variables[name] for name in trained}
    candidates: dict[Task, tuple[bool, ...]] = {}
    for task in lowered.tasks:
        needs = tuple(
            differentiable and slot in wanted and is_float(slot.spec.dtype)
            for slot, differentiable in zip(task.inputs, task.op.differentiable_inputs())
        )
        if any(needs):
            candidates[task] = needs
            if task.op.backward_reads().gradients:
                wanted.update(slot for slot in task.outputs[: task.op.visible_outputs()] if is_float(slot.spec.dtype))

    flow = GradientFlow({}, [index for index, slot in enumerate(lowered.outputs) if slot in wanted])
    reached = {lowered.outputs[index] for index in flow.heads}
    for task, needs in reversed(candidates.items()):
        # A loss makes its gradient from nothing, even behind BlockGrad, and any custom operator may be one.
        is_source = task.op.runs_user_code or not task.op.backward_reads().gradients
        if is_source or reached.intersection(task.outputs):
            flow.needs_grad[task] = needs
            reached.update(slot for slot, needed in zip(task.inputs, needs) if needed)
    return flow
