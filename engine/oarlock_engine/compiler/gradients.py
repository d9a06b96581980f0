"""Scheduling a backward: routing each kernel's gradients to the arrays that sum them."""

from collections import Counter
from collections.abc import Iterable, Mapping

from oarlock_engine.compiler.plan import Value
from oarlock_engine.compiler.steps import Mover, Placed
from oarlock_engine.compiler.tasks import NodeTask, Slot
from oarlock_engine.ir.arrays import Layout, layouts_coincide


class GradientRouter:
    """Holds each slot's gradient so far, and appends the steps that add to it.

    An operator that passes its gradient on unchanged shares one value among slots. Such a value is never added to.
    """

    def __init__(
        self, mover: Mover, targets: Mapping[Slot, Value], accumulated: Iterable[Slot], placed: Iterable[Placed]
    ) -> None:
        """`targets` are where the variables' gradients must end up. Those of `accumulated` hold a start already."""
        self._mover = mover
        self._homes = targets
        self._partial: dict[Slot, Value] = {}
        self._takes_second = {
            each.task.outputs[0]: each.outputs[0].layout for each in placed if each.kernel.takes_second_grad
        }
        self._second: dict[Slot, Value] = {}
        """Terms that are left for the kernel which reads the gradient to add."""
        self._holders: Counter[Value] = Counter()
        for slot in accumulated:
            self._hold(slot, targets[slot])

    def contribute(self, slot: Slot, value: Value) -> None:
        """Add a finished `value` to the gradient of `slot`."""
        partial = self._partial.get(slot)
        if partial is None and slot in self._homes:
            self._mover.copy(self._homes[slot], value)
            self._hold(slot, self._homes[slot])
        elif partial is None:
            self._hold(slot, value)
        elif self._takes_second.get(slot) is value.layout and slot not in self._second:
            self._second[slot] = value
            self._holders[value.root] += 1
        else:
            total = partial if self._holders[partial.root] == 1 else Value(slot.spec, partial.layout)
            self._mover.add(total, partial, value)
            self._release(slot)
            self._hold(slot, total)

    def pass_through(self, task: NodeTask, needs_grad: tuple[bool, ...]) -> None:
        """The backward of a task whose inputs get its output's gradient as it is."""
        gradient = self._partial[task.outputs[0]]
        for slot, needed in zip(task.inputs, needs_grad):
            if needed:
                self.contribute(slot, self._mover.reshaped(gradient, slot.spec))
        self._release(task.outputs[0])

    def run_kernel(self, placed: Placed) -> None:
        task, kernel = placed.task, placed.kernel
        output_grads: list[Value | None] = [None] * len(task.outputs)
        if kernel.reads.gradients:
            for index in range(task.op.visible_outputs()):
                output_grads[index] = self._finished(task.outputs[index], placed.outputs[index].layout)
        if task.op.runs_user_code:
            # Users' backwards do write to the gradients that they receive.
            output_grads = [value and self._unshared(value) for value in output_grads]

        input_grads: list[Value | None] = [None] * len(task.inputs)
        accumulate = [False] * len(task.inputs)
        separate: list[tuple[Slot, Value]] = []
        for index, (slot, value) in enumerate(zip(task.inputs, placed.inputs)):
            if not kernel.site.needs_grad[index]:
                continue
            target = (
                self._direct_target(slot, value.layout, kernel.accumulates) if task.inputs.count(slot) == 1 else None
            )
            if target is None:
                target = Value(slot.spec, value.layout)
                separate.append((slot, target))
            elif slot in self._partial:
                accumulate[index] = True
            else:
                self._hold(slot, target)
            input_grads[index] = target

        if second := self._second.pop(task.outputs[0], None):
            self._holders[second.root] -= 1
        self._mover.steps.append(placed.backward_step(output_grads, input_grads, accumulate, second))
        for slot in task.outputs:
            self._release(slot)
        for slot, value in separate:
            self.contribute(slot, value)

    def clear_unreached(self) -> None:
        for slot, home in self._homes.items():
            if slot not in self._partial:
                self._mover.clear(home)

    def _direct_target(self, slot: Slot, layout: Layout, accumulates: bool) -> Value | None:
        """The array that a kernel may write the gradient of `slot` into, or add it to, with no step after."""
        partial = self._partial.get(slot)
        if partial is not None and not (accumulates and self._holders[partial.root] == 1):
            return None
        target = partial or self._homes.get(slot)
        return target if target and (target.layout is layout or layouts_coincide(slot.spec.shape)) else None

    def _finished(self, slot: Slot, layout: Layout) -> Value:
        if slot in self._partial:
            return self._mover.in_layout(self._partial[slot], layout)
        zeros = Value(slot.spec, layout)
        self._mover.clear(zeros)
        return zeros

    def _unshared(self, value: Value) -> Value:
        if self._holders[value.root] <= 1:
            return value
        private = Value(value.spec, value.layout)
        self._mover.copy(private, value)
        return private

    def _hold(self, slot: Slot, value: Value) -> None:
        self._partial[slot] = value
        self._holders[value.root] += 1

    def _release(self, slot: Slot) -> None:
        if slot in self._partial:
            self._holders[self._partial.pop(slot).root] -= 1
