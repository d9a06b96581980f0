"""Elementwise operators in a row, as one. Only the fusion pass makes these."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.operator import Arrays, Call, Operator

PREVIOUS = -1


class Link(NamedTuple):
    op: Operator
    sources: tuple[int, ...]
    """For each of its inputs, one of the chain's, or PREVIOUS for the result of the link before it."""


@dataclasses.dataclass(frozen=True)
class Chain(Operator):
    links: tuple[Link, ...]

    name = "elementwise chain"
    same_shape = True
    reads = ("grad", "inputs")

    def input_names(self) -> Sequence[str]:
        return [f"arg{index}" for index in range(1 + max(max(link.sources) for link in self.links))]

    def _run(self, call: Call, inputs: Arrays) -> list[tuple[Call, Arrays, Array]]:
        """Each link's call, inputs and result."""
        trace: list[tuple[Call, Arrays, Array]] = []
        for op, sources in self.links:
            operands = [trace[-1][2] if source == PREVIOUS else inputs[source] for source in sources]
            own = dataclasses.replace(call, inputs=[call.outputs[0]] * len(sources), needs_grad=[True] * len(sources))
            trace.append((own, operands, op.forward(own, operands)[0]))
        return trace

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._run(call, inputs)[-1][2]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        totals: dict[int, Array] = {PREVIOUS: grads[0]}
        for (op, sources), (own, operands, result) in zip(self.links[::-1], self._run(call, inputs)[::-1]):
            for source, gradient in zip(sources, op.backward(own, [totals.pop(PREVIOUS)], operands, [result])):
                totals[source] = totals[source] + gradient if source in totals else gradient
        return [totals[index] for index in range(len(inputs))]
