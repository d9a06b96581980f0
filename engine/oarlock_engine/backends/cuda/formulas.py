"""The source of a kernel that runs a chain of elementwise operators, traced from their own formulas."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from oarlock_engine.ir.expression import C, Trace
from oarlock_engine.ir.operator import BackwardReads
from oarlock_engine.operators.math.chain import Link
from oarlock_engine.operators.math.tracing import traced_gradients, traced_value

Moves = tuple[bool, ...]
"""For each axis of the output, whether an input has it. It is repeated along the others."""


def _literal(value: float) -> str:
    if math.isnan(value):
        return "(INFINITE - INFINITE)"
    return f"({'-' * (value < 0)}INFINITE)" if abs(value) > 3.4e38 else f"((float){value!r})"


class ChainSource:
    """Input i has the type Type{i}, and the output Result. `forward` takes the inputs and the output. `backward` takes
    what it `reads` of those, the output's gradient, and the gradients that are needed. Both then take a count of packs,
    and the length of each axis but the first. The gradient of an input that is repeated is a float for each element of
    the output, which the caller sums.
    """

    def __init__(self, links: Sequence[Link], needs_grad: Sequence[bool], moves: Sequence[Moves]) -> None:
        self._repeated = {f"x{index}": own for index, own in enumerate(moves) if not all(own)}
        self._rank = len(moves[0])
        self._inputs = range(len(needs_grad))
        self._needed = [index for index in self._inputs if needs_grad[index]]
        last = len(links) - 1
        values: list[str] = []
        gradients: list[str] = []
        depends: list[bool] = []
        for number, link in enumerate(links):
            operands = [f"v{number + source}" if source < 0 else f"x{source}[lane]" for source in link.sources]
            value = traced_value(link.op, trace := Trace(C, _literal), operands)
            values.append(f"float v{number}; {{ {' '.join(trace.lines)} v{number} = {value}; }}")
            needed = [depends[source] if source < 0 else needs_grad[source] for source in link.sources]
            depends.append(any(needed))
            if depends[-1]:
                slopes = traced_gradients(
                    link.op, trace := Trace(C, _literal), f"g{number}", operands, f"v{number}", needed
                )
                sums = [f"g{number + source}" if source < 0 else f"d{source}[lane]" for source in link.sources]
                gradients[:0] = ["{", *trace.lines, *(f"{sums[at]} += {slope};" for at, slope in slopes.items()), "}"]

        # Backward recomputes the chain, unless the output alone tells it enough.
        used = set(re.findall(r"\b[xv]\d+", " ".join(gradients)))
        recomputes = bool(used - {f"v{last}"})
        self.reads = BackwardReads(
            True, tuple(self._inputs) if recomputes else (), (0,) if used and not recomputes else ()
        )
        recall = values if recomputes else [f"const float v{last} = y[lane];"] * bool(used)
        starts = [f"float g{number} = {'grad[lane]' if number == last else '0.f'};" for number in range(len(links))]

        inputs = [(f"Type{index}", f"x{index}") for index in self._inputs]
        read = [inputs[index] for index in self.reads.inputs] + [("Result", "y")] * len(self.reads.outputs)
        targets = [(f"Type{index}" if all(moves[index]) else "float", f"d{index}") for index in self._needed]
        self.text = self._kernel("forward", inputs, [("Result", "y")], [*values, f"y[lane] = v{last};"])
        if self._needed:
            self.text += self._kernel("backward", [*read, ("Result", "grad")], targets, [*recall, *starts, *gradients])

    def _kernel(self, name: str, read: list[tuple[str, str]], written: list[tuple[str, str]], body: list[str]) -> str:
        """No pointer is `__restrict__`, since a sum of gradients is done in place."""
        parameters = [
            *(f"const {kind}* {array}_memory" for kind, array in read),
            *(f"{kind}* {array}_memory" for kind, array in written),
            "int64 packs",
            *(f"unsigned length{axis}" for axis in range(1, self._rank)),
        ]
        lines = [
            f"KERNEL {name}({', '.join(parameters)}) {{",
            "FOR_EACH(pack, packs) {",
            *(self._places() if any(array in self._repeated for _, array in read) else ()),
            *(f"float {array}[LANES] = {{}};" for _, array in read + written),
            *(self._load(array) for _, array in read),
            "FOR_LANES(lane) {",
            *body,
            "}",
            *(f"store({array}_memory + pack * LANES, {array});" for _, array in written),
            "}}\n",
        ]
        return "\n".join(lines)

    def _places(self) -> Iterator[str]:
        """Of the pack's first element along each axis. In 32 bits, since a GPU divides 64 slowly."""
        yield "unsigned place0 = (unsigned)pack * LANES;"
        for axis in reversed(range(1, self._rank)):
            yield f"const unsigned place{axis} = place0 % length{axis}; place0 /= length{axis};"

    def _load(self, array: str) -> str:
        if (moves := self._repeated.get(array)) is None:
            return f"load({array}, {array}_memory + pack * LANES);"
        offset = "0"
        for axis in itertools.compress(range(self._rank), moves):
            offset = f"({offset}) * length{axis} + place{axis}" if axis else "place0"
        if moves[-1]:
            return f"load({array}, {array}_memory + ({offset}));"
        return f"FOR_LANES(lane) {array}[lane] = widen({array}_memory[{offset}]);"
