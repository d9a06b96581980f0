"""Mixed precision: products run in half precision, and so does whatever just moves their results along."""

import dataclasses
from collections.abc import Iterable, Sequence

from oarlock_engine.compiler.tasks import NodeTask, Slot, TaskList, cast_task
from oarlock_engine.ir.arrays import FLOAT32, DType, Spec
from oarlock_engine.ir.operator import Arrays, Call, Operator
from oarlock_engine.operators.nn.batch_norm import BatchNormOp


def narrow(lowered: TaskList, half: DType) -> None:
    """The graph's variables and outputs keep their dtypes, so weights and the sums of their gradients stay float32."""
    tasks: list[NodeTask] = []
    versions: dict[Slot, dict[DType, Slot]] = {}
    made_as: dict[Slot, DType] = {}

    def version(slot: Slot, dtype: DType, label: str) -> Slot:
        own = versions.setdefault(slot, {slot.spec.dtype: slot})
        if dtype not in own:
            tasks.append(cast_task(label, next(iter(own.values())), dtype))
            own[dtype] = tasks[-1].outputs[0]
        return own[dtype]

    for task in lowered.tasks:
        op, data = task.op, data_positions(task.op, [slot.spec.dtype for slot in task.inputs])
        follows = op.precision == "follows" or op.is_view
        narrows = bool(data) and (
            op.precision == "half" or (follows and all(task.inputs[at] in made_as for at in data))
        )
        dtypes = [half if narrows and at in data else slot.spec.dtype for at, slot in enumerate(task.inputs)]
        inputs, outputs = [version(slot, dtype, task.label) for slot, dtype in zip(task.inputs, dtypes)], task.outputs
        if narrows:
            outputs = [Slot(Spec(slot.spec.shape, dtype)) for slot, dtype in zip(outputs, op.output_dtypes(dtypes))]
            versions.update((old, {new.spec.dtype: new}) for old, new in zip(task.outputs, outputs))
            made_as.update((old, half) for old, new in zip(task.outputs, outputs) if new.spec.dtype == half)
        tasks.append(dataclasses.replace(task, inputs=inputs, outputs=outputs))
    lowered.outputs = [version(slot, slot.spec.dtype, "An output") for slot in lowered.outputs]
    lowered.tasks = tasks


def narrow_feeds(lowered: TaskList, names: Iterable[str], half: DType) -> None:
    """An input that is only ever read in half precision is rounded as it is copied in."""
    for name in names:
        slot = lowered.variables[name]
        readers = [task for task in lowered.tasks if slot in task.inputs]
        if len(readers) == 1 and slot not in lowered.outputs:
            (reader,) = readers
            if reader.op.name == "Cast" and reader.outputs[0].spec.dtype == half:
                lowered.variables[name] = reader.outputs[0]
                lowered.tasks.remove(reader)


def data_positions(op: Operator, dtypes: Sequence[DType], among: Sequence[DType] = (FLOAT32,)) -> Sequence[int]:
    """The inputs, of a dtype `among` those, that mixed precision casts. BatchNorm's parameters never are."""
    names = op.input_names()[:1] if isinstance(op, BatchNormOp) else op.input_names()
    return [at for at, name in enumerate(names) if name not in op.any_dtype and dtypes[at] in among]


@dataclasses.dataclass(frozen=True)
class ScaleGradient(Operator):
    """The input, whose gradient is multiplied by the loss scale, or divided by it to `undo` that."""

    undo: bool

    name = "loss scale"
    inputs = ("data", "scale")
    no_gradient = ("scale",)
    reads = ("grad", "scale")
    keeps_layout = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        return [grads[0] / inputs[1] if self.undo else grads[0] * inputs[1]]


def scale_losses(lowered: TaskList, scale: Slot, needs_grad: dict[NodeTask, tuple[bool, ...]]) -> None:
    """Scale each gradient where it is made. A user's operator sees true ones, since it need not be linear in them."""
    tasks: list[NodeTask] = []
    for task in lowered.tasks:
        reads_gradients = task.op.backward_reads().gradients if task in needs_grad else True
        if task not in needs_grad or (reads_gradients and not task.op.runs_user_code):
            tasks.append(task)
            continue
        inputs = [Slot(slot.spec) if needed else slot for slot, needed in zip(task.inputs, needs_grad[task])]
        outputs = [Slot(slot.spec) if reads_gradients else slot for slot in task.outputs]
        before = [(False, old, new) for old, new in zip(task.inputs, inputs) if old is not new]
        after = [(True, new, old) for old, new in zip(task.outputs, outputs) if old is not new]
        scaling = [
            NodeTask(task.label, ScaleGradient(undo), [source, scale], [target])
            for undo, source, target in before + after
        ]
        tasks += [
            *scaling[: len(before)],
            dataclasses.replace(task, inputs=inputs, outputs=outputs),
            *scaling[len(before) :],
        ]
    lowered.tasks = tasks
