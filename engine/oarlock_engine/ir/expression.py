"""Tracing an elementwise formula that was written for NumPy, into lines of Python or of C."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Language(NamedTuple):
    assignment: str
    functions: Mapping[str, str]


PYTHON = Language(
    "{} = {}", {"where": "{1} if {0} else {2}", "abs": "abs({})", "sqrt": "np.sqrt({})", "expm1": "np.expm1({})"}
)
C = Language(
    "const auto {} = {};", {"where": "{} ? {} : {}", "abs": "fabsf({})", "sqrt": "sqrtf({})", "expm1": "expm1f({})"}
)


def _infix(sign: str, reflected: bool = False) -> Callable[["Term", Any], "Term"]:
    pattern = f"{{1}} {sign} {{0}}" if reflected else f"{{0}} {sign} {{1}}"
    return lambda term, other: term.trace.emit(pattern, term, other)


class Term:
    """One float32 element of an array, by its name in the code."""

    __slots__ = ("name", "trace")
    __array_ufunc__ = None

    def __init__(self, trace: "Trace", name: str) -> None:
        self.trace, self.name = trace, name

    __add__, __sub__, __mul__, __truediv__, __lt__, __gt__ = map(_infix, "+-*/<>")
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_infix(sign, reflected=True) for sign in "+-*/")

    def __neg__(self) -> "Term":
        return self.trace.emit("-{}", self)

    def __bool__(self) -> bool:
        raise TypeError("A traced formula cannot branch on an element. Use xp.where.")


class Trace:
    """Stands in for `xp`. Arithmetic on plain numbers stays Python's, and each that meets a term becomes a parameter.

    So the lines depend on which branches the formula took, but not on its numbers, which are s0, s1 and so on.
    """

    def __init__(self, language: Language) -> None:
        self._language = language
        self.lines: list[str] = []
        self.scalars: list[float] = []

    def emit(self, pattern: str, *operands: Any) -> Term:
        name = f"t{len(self.lines)}"
        self.lines.append(self._language.assignment.format(name, pattern.format(*map(self.name_of, operands))))
        return Term(self, name)

    def name_of(self, value: Any) -> str:
        if type(value) is Term:
            return value.name
        self.scalars.append(float(value))
        return f"s{len(self.scalars) - 1}"

    def where(self, condition: Term, chosen: Any, otherwise: Any) -> Term:
        return self.emit(self._language.functions["where"], condition, chosen, otherwise)

    def abs(self, value: Term) -> Term:
        return self.emit(self._language.functions["abs"], value)

    def sqrt(self, value: Term) -> Term:
        return self.emit(self._language.functions["sqrt"], value)

    def expm1(self, value: Term) -> Term:
        return self.emit(self._language.functions["expm1"], value)

    def maximum(self, value: Term, other: Any) -> Term:
        return self.where(value < other, other, value)

    def clip(self, value: Term, least: float, most: float) -> Term:
        return self.where(value > most, most, self.maximum(value, least))

    def sign(self, value: Term) -> Term:
        return self.where(value > 0, 1, self.where(value < 0, -1, value))


def root(value: Any) -> Any:
    """Of a scalar. NumPy's would be a float64, which widens the arrays that it meets."""
    return value.trace.sqrt(value) if isinstance(value, Term) else math.sqrt(value)
