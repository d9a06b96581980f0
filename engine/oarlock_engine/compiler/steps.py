"""The steps that a plan is made of: a kernel's forward or backward, and the moves between kernels."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock_engine.backends.backend import Backend
from oarlock_engine.backends.copying import copy_into
from oarlock_engine.backends.kernel import Kernel, Operands, Site, Work
from oarlock_engine.compiler.plan import BoundArrays, Step, Value
from oarlock_engine.compiler.tasks import NodeTask, Slot
from oarlock_engine.ir.arrays import Layout, Spec, channels_last, layouts_coincide
from oarlock_engine.operators.math.binary import ElementwiseAdd

Values = Sequence[Value | None]
_ADD = ElementwiseAdd()


class Target(NamedTuple):
    """What a plan is made for."""

    backend: Backend
    is_train: bool
    deterministic: bool
    rounds_products: bool = False

    def kernel(
        self, task: NodeTask, inputs: Sequence[Value], needs_grad: tuple[bool, ...] | None = None
    ) -> Kernel[Any]:
        site = Site(
            task.op,
            self.backend.device,
            tuple(slot.spec for slot in task.inputs),
            tuple(slot.spec for slot in task.outputs),
            tuple(value.layout for value in inputs),
            self.is_train,
            needs_grad or (False,) * len(task.inputs),
            self.deterministic,
            rounds_products=self.rounds_products and task.op.precision == "half",
        )
        return self.backend.dispatch(site, task.label)


@dataclasses.dataclass
class Placed:
    """A task with its kernel, and the values that its forward uses."""

    task: NodeTask
    kernel: Kernel[Any]
    inputs: list[Value]
    outputs: list[Value]
    saved: list[Value]

    def forward_step(self) -> Step:
        scratch = [Value(spec) for spec in self.kernel.forward_scratch]
        return self._step("forward", [self.inputs, self.outputs, self.saved, scratch])

    def backward_step(
        self, output_grads: Values, input_grads: Values, accumulate: Sequence[bool], second_grad: Value | None
    ) -> Step:
        reads = self.kernel.reads
        inputs = [value if index in reads.inputs else None for index, value in enumerate(self.inputs)]
        outputs = [value if index in reads.outputs else None for index, value in enumerate(self.outputs)]
        scratch = [Value(spec) for spec in self.kernel.backward_scratch]
        groups: list[Values] = [inputs, outputs, self.saved, scratch, output_grads, input_grads]
        return self._step("backward", groups, accumulate, second_grad)

    def _step(
        self, phase: str, groups: Sequence[Values], accumulate: Sequence[bool] = (), second_grad: Value | None = None
    ) -> Step:
        def bind(binding: BoundArrays) -> Work:
            arrays: list[Any] = [[binding.array(value) for value in group] for group in groups]
            operands = Operands(binding.call(self.task, self.kernel.site), *arrays)
            operands.accumulate, operands.second_grad = accumulate, binding.array(second_grad)
            return self.kernel.bind_forward(operands) if phase == "forward" else self.kernel.bind_backward(operands)

        meets = self.task.op.meets and self.kernel.site.is_train
        eager = self.task.op.runs_user_code or self.kernel.uses_host or meets
        shapes = ", ".join(str(value.spec.shape) for value in self.inputs)
        label = f"{self.task.label} failed in {phase}, with inputs {shapes or '(none)'}"
        values = [value for group in (*groups, [second_grad]) for value in group if value is not None]
        written = self.outputs[: self.task.op.visible_outputs()] if phase == "forward" else groups[-1]
        results = [value for value in written if value is not None]
        kernel = "python" if self.task.op.runs_user_code else self.kernel.name
        return Step(label, values, bind, eager, self.task, phase, kernel, results)


class Mover:
    """Appends steps that copy, add and clear values to a list."""

    def __init__(self, target: Target, steps: list[Step]) -> None:
        self._target = target
        self._xp = target.backend.device.xp
        self.steps = steps

    def copy(self, target: Value, source: Value) -> None:
        self._append("A copy", functools.partial(copy_into, self._xp), target, source)

    def add(self, target: Value, first: Value, second: Value) -> None:
        if not target.layout is first.layout is second.layout:
            self._append(
                "A sum of gradients", lambda total, *terms: self._xp.add(*terms, out=total), target, first, second
            )
            return
        task = NodeTask("A sum of gradients", _ADD, [Slot(target.spec)] * 2, [Slot(target.spec)])
        kernel = self._target.kernel(task, [first, second])
        step = Placed(task, kernel, [first, second], [target], []).forward_step()
        self.steps.append(dataclasses.replace(step, phase="backward"))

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
        def bind(binding: BoundArrays) -> Work:
            # In the order of the target's memory: CuPy walks arrays in the order of their axes.
            turn = values[0].layout is Layout.CHANNELS_LAST and len(values[0].spec.shape) > 2
            arrays = map(binding.array, values)
            return functools.partial(function, *(map(channels_last, arrays) if turn else arrays))

        self.steps.append(Step(f"{what} of shape {values[0].spec.shape} failed", values, bind))
