"""FullyConnected with the transpose of its weight, which its products can read as it lies."""

import dataclasses

from oarlock_engine.compiler.patterns.merging import Merger
from oarlock_engine.compiler.tasks import NodeTask
from oarlock_engine.operators.nn.dense import FullyConnected, TurnedDense
from oarlock_engine.operators.shape.rearranging import AxisPermutation


def merge_turned_weight(merger: Merger, task: NodeTask) -> None:
    if type(task.op) is not FullyConnected or not (turn := merger.maker(task.inputs[1])):
        return
    if isinstance(turn.op, AxisPermutation) and list(turn.op.order(2)) == [1, 0]:
        op = TurnedDense(**dataclasses.asdict(task.op))
        merger.merge([task], op, [task.inputs[0], turn.inputs[0], *task.inputs[2:]], [turn])
