"""Elementwise operators that feed each other, as one. Only the fusion pass makes these."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import Array, Spec
from oarlock_engine.ir.operator import Arrays, Call, Operator, Shapes

PREVIOUS = -1


class Link(NamedTuple):
    op: Operator
    sources: tuple[int, ...]
    """For each of its inputs, one of the chain's, or if negative the result of the link that many before it."""


@dataclasses.dataclass(frozen=True)
class Chain(Operator):
    """Every link's result has the shape of the last one's. The inputs broadcast to that."""

    links: tuple[Link, ...]

    name = "elementwise chain"
    keeps_layout = True
    reads = ("grad", "inputs")

    def input_names(self) -> Sequence[str]:
        return [f"arg{index}" for index in range(1 + max(max(link.sources) for link in self.links))]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [np.broadcast_shapes(*shapes)]

    def _run(self, call: Call, inputs: Arrays) -> list[tuple[Call, Arrays, Array]]:
        """Each link's call, inputs and result."""
        trace: list[tuple[Call, Arrays, Array]] = []
        for op, sources in self.links:
            operands = [trace[source][2] if source < 0 else inputs[source] for source in sources]
            own = dataclasses.replace(call, inputs=[*map(Spec.of, operands)], needs_grad=[True] * len(sources))
            trace.append((own, operands, op.forward(own, operands)[0]))
        return trace

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [self._run(call, inputs)[-1][2]]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        # The inputs' gradients, and after them the links'.
        totals: dict[int, Array] = {len(inputs) + len(self.links) - 1: grads[0]}
        steps = enumerate(zip(self.links, self._run(call, inputs)), len(inputs))
        for number, ((op, sources), (own, operands, result)) in reversed(list(steps)):
            for source, gradient in zip(sources, op.backward(own, [totals.pop(number)], operands, [result])):
                at = number + source if source < 0 else source
                totals[at] = totals[at] + gradient if at in totals else gradient
        return [totals[index] for index in range(len(inputs))]
