"""Elementwise operators as C expressions, and the source of a kernel that runs a chain of them.

In a formula, {x} and {z} are the inputs, {y} the output and {g} its gradient. Other fields are attributes.
"""

import dataclasses
import math
import re
from collections.abc import Sequence

from oarlock_engine.ir.operator import BackwardReads, Operator
from oarlock_engine.operators.math.chain import PREVIOUS, Link

Formula = tuple[str, ...]
"""The value, and then the gradient of each input."""

_SIGMOID = "1.f / (1.f + expf(-{x}))"
FORMULAS: dict[str, Formula] = {
    "relu": ("{x} < 0 ? 0.f : {x}", "{y} > 0 ? {g} : 0.f"),
    "sigmoid": (_SIGMOID, "{g} * {y} * (1.f - {y})"),
    "tanh": ("tanhf({x})", "{g} * (1.f - {y} * {y})"),
    "softrelu": ("fmaxf({x}, 0.f) + log1pf(expf(-fabsf({x})))", "-{g} * expm1f(-{y})"),
    "softsign": ("{x} / (1.f + fabsf({x}))", "{g} / ((1.f + fabsf({x})) * (1.f + fabsf({x})))"),
    "leaky": ("{x} > 0 ? {x} : {x} * {slope}", "{x} > 0 ? {g} : {g} * {slope}"),
    "elu": ("{x} > 0 ? {x} : {slope} * expm1f({x})", "{x} > 0 ? {g} : {g} * {slope} * expf({x})"),
    "gelu": (
        "0.5f * {x} * (1.f + erff({x} * 0.70710678f))",
        "{g} * (0.5f * (1.f + erff({x} * 0.70710678f)) + {x} * 0.39894228f * expf(-0.5f * {x} * {x}))",
    ),
    "exp": ("expf({x})", "{g} * {y}"),
    "log": ("logf({x})", "{g} / {x}"),
    "sqrt": ("sqrtf({x})", "0.5f * {g} / {y}"),
    "square": ("{x} * {x}", "2.f * {g} * {x}"),
    "negative": ("-{x}", "-{g}"),
    "abs": ("fabsf({x})", "{g} * (({x} > 0) - ({x} < 0))"),
    "clip": ("{x} < {a_min} ? {a_min} : {x} > {a_max} ? {a_max} : {x}", "{x} >= {a_min} && {x} <= {a_max} ? {g} : 0.f"),
    "Cast": ("{x}", "{g}"),
    "elemwise_add": ("{x} + {z}", "{g}", "{g}"),
    "elemwise_sub": ("{x} - {z}", "{g}", "-{g}"),
    "elemwise_mul": ("{x} * {z}", "{g} * {z}", "{g} * {x}"),
    "elemwise_div": ("{x} / {z}", "{g} / {z}", "-{g} * ({x} / {z}) / {z}"),
    "_plus_scalar": ("{x} + {scalar}", "{g}"),
    "_minus_scalar": ("{x} - {scalar}", "{g}"),
    "_rminus_scalar": ("{scalar} - {x}", "-{g}"),
    "_mul_scalar": ("{x} * {scalar}", "{g} * {scalar}"),
    "_div_scalar": ("{x} / {scalar}", "{g} / {scalar}"),
    "_rdiv_scalar": ("{scalar} / {x}", "-{g} * ({scalar} / {x}) / {x}"),
    "_power_scalar": ("powf({x}, {scalar})", "{g} * {scalar} * powf({x}, {scalar} - 1.f)"),
}


def formula_of(op: Operator) -> Formula | None:
    return FORMULAS.get(getattr(op, "act_type", op.name))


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
        depends = False
        for number, link in enumerate(links):
            value, *slopes = formula_of(link.op) or ()
            fields = {
                name: _literal(item)
                for name, item in dataclasses.asdict(link.op).items()
                if isinstance(item, int | float)
            }
            operands = [f"v{number - 1}" if source == PREVIOUS else f"x{source}[lane]" for source in link.sources]
            fields |= {**dict(zip("xz", operands)), "y": f"v{number}", "g": f"g{number}"}
            values.append(f"const float v{number} = {value.format(**fields)};")
            lines = [
                f"g{number - 1} += {slope.format(**fields)};"
                if source == PREVIOUS
                else f"d{source}[lane] += {slope.format(**fields)};"
                for source, slope in zip(link.sources, slopes)
                if (depends if source == PREVIOUS else needs_grad[source])
            ]
            depends = bool(lines)
            gradients = lines + gradients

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
