"""Choosing each task's kernel and layout, and putting the steps in order."""

from collections import Counter
from collections.abc import Collection, Mapping

from oarlock_engine.compiler.gradients import GradientRouter
from oarlock_engine.compiler.plan import Home, Plan, Value
from oarlock_engine.compiler.pruning import trace_gradients
from oarlock_engine.compiler.steps import Mover, Placed, Target
from oarlock_engine.compiler.tasks import NodeTask, Slot, TaskList
from oarlock_engine.ir.arrays import Layout


def schedule(lowered: TaskList, target: Target, fed: Collection[str], grad_req: Mapping[str, str]) -> Plan:
    plan = Plan()
    flow = trace_gradients(lowered, grad_req)
    mover = Mover(target, plan.forward)
    values = {
        slot: Value(slot.spec, home=None if name in fed else Home("variable", name))
        for name, slot in lowered.variables.items()
    }
    plan.feeds = {name: values[lowered.variables[name]] for name in fed}
    converted: dict[tuple[Slot, Layout], Value] = {}
    # An input is copied in anyway, so it arrives in the layout of its only reader.
    readers = Counter([*(slot for task in lowered.tasks for slot in task.inputs), *lowered.outputs])
    adaptable = {
        lowered.variables[name] for name in fed if name not in grad_req and readers[lowered.variables[name]] == 1
    }

    def in_layout(slot: Slot, layout: Layout) -> Value:
        if slot in adaptable:
            values[slot].layout = layout
        if (slot, layout) not in converted:
            converted[slot, layout] = mover.in_layout(values[slot], layout)
        return converted[slot, layout]

    placed: dict[NodeTask, Placed] = {}
    for task in lowered.tasks:
        if task.op.is_view:
            values[task.outputs[0]] = mover.reshaped(values[task.inputs[0]], task.outputs[0].spec)
            continue
        kernel = target.kernel(task, [values[slot] for slot in task.inputs], flow.needs_grad.get(task))
        inputs = [in_layout(slot, layout) for slot, layout in zip(task.inputs, kernel.input_layouts, strict=True)]
        outputs = [Value(slot.spec, layout) for slot, layout in zip(task.outputs, kernel.output_layouts, strict=True)]
        values.update(zip(task.outputs, outputs))
        placed[task] = Placed(task, kernel, inputs, outputs, [Value(spec) for spec in kernel.saved])
        plan.forward.append(placed[task].forward_step())
        plan.kernels.append((task, kernel.name))
        if task.op.is_random:
            plan.random_tasks.append(task)
    plan.random_tasks.sort(key=lambda task: task.position)
    plan.outputs = [in_layout(slot, Layout.PLAIN) for slot in lowered.outputs]

    slots = {name: lowered.variables[name] for name in grad_req}
    targets = {
        slot: Value(slot.spec, home=None if name in fed else Home("gradient", name)) for name, slot in slots.items()
    }
    plan.feed_grads = {name: targets[slot] for name, slot in slots.items() if name in fed}
    accumulated = [slot for name, slot in slots.items() if grad_req[name] == "add"]
    router = GradientRouter(Mover(target, plan.backward), targets, accumulated, placed.values())
    for index in flow.heads:
        plan.heads[index] = Value(lowered.outputs[index].spec)
        router.contribute(lowered.outputs[index], plan.heads[index])
    for task, needs_grad in flow.needs_grad.items():
        if task.op.is_view or task.op.passes_gradient:
            router.pass_through(task, needs_grad)
        else:
            router.run_kernel(placed[task])
    router.clear_unreached()
    return plan
