"""Tracing an elementwise formula that was written for NumPy, into lines of Python or of C."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from oarlock_engine.ir.arrays import FLOAT32


class Language(NamedTuple):
    assignment: str
    choice: str
    function: str
    absolute: str


PYTHON = Language("{} = {}", "{1} if {0} else {2}", "np.{}", "abs")
C = Language("const auto {} = {};", "{} ? {} : {}", "{}f", "fabs")


def _infix(sign: str, reflected: bool = False) -> Callable[["Term", Any], "Term"]:
    pattern = f"{{1}} {sign} {{0}}" if reflected else f"{{0}} {sign} {{1}}"
    is_test = sign[0] in "<>&"
    return lambda term, other: term.trace.emit(pattern, term, other, kind=Condition if is_test else Term)


def _function(name: str) -> Callable[..., "Term"]:
    return lambda trace, *operands: trace.call(name, *operands)


class Term:
    """One float32 element of an array, by its name in the code."""

    __slots__ = ("name", "trace")
    __array_ufunc__ = None
    dtype, shape, ndim = FLOAT32, (), 0

    def __init__(self, trace: "Trace", name: str) -> None:
        self.trace, self.name = trace, name

    __add__, __sub__, __mul__, __truediv__ = map(_infix, "+-*/")
    __lt__, __le__, __gt__, __ge__, __and__ = map(_infix, ("<", "<=", ">", ">=", "&"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_infix(sign, reflected=True) for sign in "+-*/")

    def __neg__(self) -> "Term":
        return self.trace.emit("-{}", self)

    def __abs__(self) -> "Term":
        return self.trace.abs(self)

    def __pow__(self, exponent: float) -> "Term":
        return self * self if exponent == 2 else self.trace.power(self, exponent)

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        assert dtype == FLOAT32
        return self

    def __bool__(self) -> bool:
        raise TypeError("A traced formula cannot branch on an element. Use xp.where.")


class Condition(Term):
    __slots__ = ()

    def __rmul__(self, value: Any) -> Term:
        """A mask chooses, which is quicker than a product."""
        return self.trace.where(self, value, 0)


class Trace:
    """Stands in for `xp`. Arithmetic on plain numbers stays Python's.

    Each number that meets a term is written as a `literal`, or else becomes one of the parameters s0, s1 and so on.
    The lines then depend on which branches the formula took, but not on its numbers.
    """

    def __init__(self, language: Language, literal: Callable[[float], str] | None = None) -> None:
        self._language, self._literal = language, literal
        self.lines: list[str] = []
        self.scalars: list[float] = []

    def emit(self, pattern: str, *operands: Any, kind: type[Term] = Term) -> Term:
        name = f"t{len(self.lines)}"
        self.lines.append(self._language.assignment.format(name, pattern.format(*map(self.name_of, operands))))
        return kind(self, name)

    def name_of(self, value: Any) -> str:
        if isinstance(value, Term):
            return value.name
        if self._literal:
            return self._literal(float(value))
        self.scalars.append(float(value))
        return f"s{len(self.scalars) - 1}"

    def call(self, function: str, *operands: Any) -> Term:
        return self.emit(f"{self._language.function.format(function)}({', '.join(['{}'] * len(operands))})", *operands)

    sqrt, exp, expm1, log, log1p, tanh = map(_function, ("sqrt", "exp", "expm1", "log", "log1p", "tanh"))
    power, erf = _function("pow"), _function("erf")
    """These two are only in C."""
    add, subtract, multiply, divide, negative = operator.add, operator.sub, operator.mul, operator.truediv, operator.neg

    def where(self, condition: Term, chosen: Any, otherwise: Any) -> Term:
        return self.emit(self._language.choice, condition, chosen, otherwise)

    def abs(self, value: Term) -> Term:
        return self.call(self._language.absolute, value)

    def square(self, value: Term) -> Term:
        return value * value

    def reciprocal(self, value: Term) -> Term:
        return 1 / value

    def minimum(self, value: Term, other: Any) -> Term:
        return self.where(value > other, other, value)

    def maximum(self, value: Term, other: Any) -> Term:
        return self.where(value < other, other, value)

    def clip(self, value: Term, least: float, most: float) -> Term:
        return self.where(value > most, most, self.maximum(value, least))

    def sign(self, value: Term) -> Term:
        return self.where(value > 0, 1, self.where(value < 0, -1, value))

    def logaddexp(self, value: Term, other: Any) -> Term:
        return self.maximum(value, other) + self.log1p(self.exp(-abs(value - other)))

    def ndtr(self, value: Term) -> Term:
        return 0.5 * (1 + self.erf(value * math.sqrt(0.5)))


def root(value: Any) -> Any:
    """Of a scalar. NumPy's would be a float64, which widens the arrays that it meets."""
    return value.trace.sqrt(value) if isinstance(value, Term) else math.sqrt(value)
