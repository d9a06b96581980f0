"""A cross-entropy, which needs neither every class's logarithm nor a gradient for each of them."""

from oarlock_engine.compiler.patterns.merging import Merger
from oarlock_engine.compiler.tasks import NodeTask
from oarlock_engine.ir.arrays import FLOAT32
from oarlock_engine.operators.nn.fused_loss import PickedLogSoftmax
from oarlock_engine.operators.nn.softmax import LogSoftmax
from oarlock_engine.operators.shape.indexing import Pick


def merge_picked_log_softmax(merger: Merger, task: NodeTask) -> None:
    if not isinstance(task.op, LogSoftmax) or not (reader := merger.only_reader(task)):
        return
    if not isinstance(reader.op, Pick) or reader.inputs[1] is task.outputs[0]:
        return
    (data,), rank = task.inputs, len(task.inputs[0].spec.shape)
    is_single = data.spec.dtype == task.outputs[0].spec.dtype == FLOAT32
    if is_single and task.op.axis % rank == reader.op.axis % rank == rank - 1:
        merger.merge([task, reader], PickedLogSoftmax(task.op, reader.op), [data, reader.inputs[1]])
