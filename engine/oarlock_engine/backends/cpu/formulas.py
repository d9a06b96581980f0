"""The loops that run a chain of elementwise operators on lanes, traced from the operators' own formulas."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_engine.backends.chains import formula_of
from oarlock_engine.backends.cpu.generated import generated_loop
from oarlock_engine.ir.expression import Language, Term, Trace
from oarlock_engine.ir.operator import BackwardReads, Operator
from oarlock_engine.operators.math.chain import Link
from oarlock_engine.operators.math.tracing import traced_gradients, traced_value

FULL, REPEATED, CONSTANT = "full", "repeated", "constant"
"""How an input lies: as the output does; along its rows, of which it has fewer; or as one value for each row."""
_ON_LANES = Language("{} = {}", "lanes.where({}, {}, {})", "functions.{}", "abs")
_WHOLE_POWERS = (2, 3, 4)


def has_formula(op: Operator) -> bool:
    name = formula_of(op)
    return name is not None and (name != "_power_scalar" or getattr(op, "scalar") in _WHOLE_POWERS)  # noqa: B009


class _LaneTrace(Trace):
    def __init__(self) -> None:
        super().__init__(_ON_LANES)

    def abs(self, value: Term) -> Term:
        return self.emit("abs({})", value)

    def ndtr(self, value: Term) -> Term:
        return self.call("ndtr", value)

    def power(self, value: Term, exponent: float) -> Term:
        return value if exponent == 1 else value * self.power(value, exponent - 1)


class ChainLoops:
    """Both loops take the span of the output's elements, the length of a row, the inputs' `offsets` by row, and their
    `scalars`. Forward then takes the inputs and the output. Backward takes what it `reads` of those, the output's
    gradient, and for each gradient that is needed an array of the output's size and whether to add to it.

    The numbers in the formulas are arguments, so that a learning rate that changes compiles nothing.
    """

    def __init__(self, links: Sequence[Link], needs_grad: Sequence[bool], manners: Sequence[str]) -> None:
        self._links, self._manners = links, manners
        inputs, last = range(len(manners)), f"v{len(links) - 1}"
        self._values(trace := _LaneTrace())
        self.forward_scalars = np.array(trace.scalars, np.float32)
        arrays, body = [*(f"x{at}" for at in inputs), "y"], [*trace.lines, f"lanes.store(ys, at, count, {last})"]
        self._forward = self._source(arrays[:-1], ["ys"], trace, body)
        self.reads = BackwardReads(True)
        if not any(needs_grad):
            return

        # Backward recomputes the chain, unless the output alone tells it enough.
        self._gradients(trace := _LaneTrace(), needs_grad)
        used = set(re.findall(r"\b[xv]\d+", " ".join(trace.lines)))
        if used - {last}:
            self.reads = BackwardReads(True, tuple(inputs))
            self._values(trace := _LaneTrace())
            self._gradients(trace, needs_grad)
        elif used:
            self.reads = BackwardReads(True, outputs=(0,))
            trace.lines.insert(0, f"{last} = y")
        self.backward_scalars = np.array(trace.scalars, np.float32)
        needed = [at for at in inputs if needs_grad[at]]
        stores = [
            f"lanes.store(d{at}s, at, count, d{at} + lanes.load(d{at}s, at, count) if adds{at} else d{at})"
            for at in needed
        ]
        read = [*(arrays[at] for at in self.reads.inputs), *["y"] * len(self.reads.outputs), f"g{len(links) - 1}"]
        targets = [name for at in needed for name in (f"d{at}s", f"adds{at}")]
        self._backward = self._source(read, targets, trace, [*trace.lines, *stores])

    @functools.cached_property
    def forward(self) -> Callable[..., Any]:
        return generated_loop(*self._forward, exactly=True)

    @functools.cached_property
    def backward(self) -> Callable[..., Any]:
        return generated_loop(*self._backward, exactly=True)

    def _operands(self, number: int, results: str = "v", inputs: str = "x") -> list[str]:
        sources = self._links[number].sources
        return [f"{results}{number + source}" if source < 0 else f"{inputs}{source}" for source in sources]

    def _values(self, trace: Trace) -> None:
        for number, link in enumerate(self._links):
            value = traced_value(link.op, trace, self._operands(number))
            trace.lines.append(f"v{number} = {value}")

    def _gradients(self, trace: Trace, needs_grad: Sequence[bool]) -> None:
        needs: list[list[bool]] = []
        for link in self._links:
            needs.append([any(needs[source]) if source < 0 else needs_grad[source] for source in link.sources])
        started: set[str] = set()
        for number, link in reversed(list(enumerate(self._links))):
            if any(needs[number]):
                operands, totals = self._operands(number), self._operands(number, "g", "d")
                slopes = traced_gradients(link.op, trace, f"g{number}", operands, f"v{number}", needs[number])
                for at, slope in slopes.items():
                    trace.lines.append(f"{totals[at]} {'+=' if totals[at] in started else '='} {slope}")
                    started.add(totals[at])

    def _source(self, read: Sequence[str], written: Sequence[str], trace: Trace, body: list[str]) -> tuple[str, str]:
        starts, loads = [], []
        for name in read:
            manner = self._manners[int(name[1:])] if name[0] == "x" else FULL
            if manner == CONSTANT:
                starts.append(f"{name} = lanes.splat({name}s[offsets[{name[1:]}, row]])")
            elif manner == REPEATED:
                starts.append(f"{name}_shift = offsets[{name[1:]}, row] - row * width")
                loads.append(f"{name} = lanes.load({name}s, at + {name}_shift, count)")
            else:
                loads.append(f"{name} = lanes.load({name}s, at, count)")
        lines = [
            *(f"s{at} = lanes.splat(scalars[{at}])" for at in range(len(trace.scalars))),
            "for row in range(first // width, -(-last // width)):",
            *(f"    {line}" for line in starts),
            "    end = min(last, (row + 1) * width)",
            "    for at in range(max(first, row * width), end, lanes.WIDTH):",
            *(f"        {line}" for line in ("count = end - at", *loads, *body)),
        ]
        parameters = ["first", "last", "width", "offsets", "scalars", *(f"{name}s" for name in read), *written]
        return ", ".join(parameters), "".join(f"    {line}\n" for line in lines)
