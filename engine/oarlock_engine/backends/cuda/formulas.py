"""The source of a kernel that runs a chain of elementwise operators, traced from their own formulas."""

import math
import re
from collections.abc import Sequence

from oarlock_engine.ir.expression import C, Trace
from oarlock_engine.ir.operator import BackwardReads, Operator
from oarlock_engine.operators.math.chain import Link
from oarlock_engine.operators.math.tracing import traced_gradients, traced_value

FORMULAS = (
    *("relu", "sigmoid", "tanh", "softrelu", "softsign", "leaky", "elu", "gelu"),
    *("exp", "log", "sqrt", "square", "negative", "abs", "clip", "Cast"),
    *("elemwise_add", "elemwise_sub", "elemwise_mul", "elemwise_div"),
    *("_plus_scalar", "_minus_scalar", "_rminus_scalar", "_mul_scalar", "_div_scalar", "_rdiv_scalar", "_power_scalar"),
)
"""The operators and kinds of activation that use only what a `Trace` has."""


def formula_of(op: Operator) -> str | None:
    name = getattr(op, "act_type", op.name)
    return name if name in FORMULAS else None


def _literal(value: float) -> str:
    if math.isnan(value):
        return "(INFINITE - INFINITE)"
    return f"({'-' * (value < 0)}INFINITE)" if abs(value) > 3.4e38 else f"((float){value!r})"


class ChainSource:
    """Input i has the type Type{i}, and the output Result. `forward` takes the inputs and the output. `backward` takes
    what it `reads` of those, the output's gradient, and the gradients that are needed. Both then take a count of packs.
    """

    def __init__(self, links: Sequence[Link], needs_grad: Sequence[bool]) -> None:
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
        targets = [(f"Type{index}", f"d{index}") for index in self._needed]
        self.text = _kernel("forward", inputs, [("Result", "y")], [*values, f"y[lane] = v{last};"])
        if self._needed:
            self.text += _kernel("backward", [*read, ("Result", "grad")], targets, [*recall, *starts, *gradients])


def _kernel(name: str, read: list[tuple[str, str]], written: list[tuple[str, str]], body: list[str]) -> str:
    """No pointer is `__restrict__`, since a sum of gradients is done in place."""
    parameters = [f"const {kind}* {array}_memory" for kind, array in read] + [
        f"{kind}* {array}_memory" for kind, array in written
    ]
    lines = [
        f"KERNEL {name}({', '.join(parameters)}, int64 packs) {{",
        "FOR_EACH(pack, packs) {",
        *(f"float {array}[LANES] = {{}};" for _, array in read + written),
        *(f"load({array}, {array}_memory + pack * LANES);" for _, array in read),
        "FOR_LANES(lane) {",
        *body,
        "}",
        *(f"store({array}_memory + pack * LANES, {array});" for _, array in written),
        "}}\n",
    ]
    return "\n".join(lines)
