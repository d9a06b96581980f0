"""The steps that a plan is made of: a kernel's forward or backward, and the moves between kernels."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from oarlock_engine.arrays import Layout, Spec, layouts_coincide
from oarlock_engine.devices import Device
from oarlock_engine.kernels.base import Kernel, Operands, Work
from oarlock_engine.planning.plan import Binding, Step, Value
from oarlock_engine.planning.tasks import Task

Values = Sequence[Value | None]


@dataclasses.dataclass
class Placed:
    """A task with its kernel, and the values that its forward uses."""

    task: Task
    kernel: Kernel[Any]
    inputs: list[Value]
    outputs: list[Value]
    saved: list[Value]

    def forward_step(self) -> Step:
        scratch = [Value(spec) for spec in self.kernel.forward_scratch]
        return self._step("forward", [self.inputs, self.outputs, self.saved, scratch])

    def backward_step(self, output_grads: Values, input_grads: Values, accumulate: Sequence[bool]) -> Step:
        reads = self.kernel.reads
        inputs = [value if index in reads.inputs else None for index, value in enumerate(self.inputs)]
        outputs = [value if index in reads.outputs else None for index, value in enumerate(self.outputs)]
        scratch = [Value(spec) for spec in self.kernel.backward_scratch]
        return self._step("backward", [inputs, outputs, self.saved, scratch, output_grads, input_grads], accumulate)

    def _step(self, phase: str, groups: Sequence[Values], accumulate: Sequence[bool] = ()) -> Step:
        def bind(binding: Binding) -> Work:
            arrays: list[Any] = [[binding.array(value) for value in group] for group in groups]
            operands = Operands(binding.call(self.task, self.kernel.site), *arrays)
            operands.accumulate = accumulate
            return self.kernel.bind_forward(operands) if phase == "forward" else self.kernel.bind_backward(operands)

        shapes = ", ".join(str(value.spec.shape) for value in self.inputs)
        label = f"{self.task.label} failed in {phase}, with inputs {shapes or '(none)'}"
        return Step(label, [value for group in groups for value in group if value is not None], bind)


class Mover:
    """Appends steps that copy, add and clear values to a list."""

    def __init__(self, device: Device, steps: list[Step]) -> None:
        self._xp = device.xp
        self.steps = steps

    def copy(self, target: Value, source: Value) -> None:
        self._append("A copy", functools.partial(self._xp.copyto, casting="unsafe"), target, source)

    def add(self, target: Value, first: Value, second: Value) -> None:
        self._append("A sum of gradients", self._xp.add, first, second, target)

    def clear(self, target: Value) -> None:
        self._append("Clearing a gradient", lambda array: array.fill(0), target)

    def in_layout(self, value: Value, layout: Layout) -> Value:
        if value.layout is layout or layouts_coincide(value.spec.shape):
            return value
        converted = Value(value.spec, layout)
        self.copy(converted, value)
        return converted

    def reshaped(self, value: Value, spec: Spec) -> Value:
        if value.spec == spec:
            return value
        return Value(spec, base=self.in_layout(value, Layout.PLAIN).root)

    def _append(self, what: str, function: Any, *values: Value) -> None:
        def bind(binding: Binding) -> Work:
            return functools.partial(function, *map(binding.array, values))

        self.steps.append(Step(f"{what} of shape {values[0].spec.shape} failed", values, bind))
