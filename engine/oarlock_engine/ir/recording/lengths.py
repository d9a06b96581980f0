"""Lengths that follow from the inputs' free axes. Each has its value in one example too, for the shape rules."""

import collections
import contextlib
import contextvars
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn, TypeAlias

Product: TypeAlias = frozenset[tuple["Factor", int]]
"""Factors with their powers."""
Polynomial: TypeAlias = frozenset[tuple[Product, int]]
"""Products with their coefficients. In this form, a reshape's `size // known` cancels."""

_is_strict = contextvars.ContextVar("compares_strictly", default=False)


class Factor(NamedTuple):
    kind: str
    """"axis" with its name, "unknown" with the names that it follows, or "//" or "Min" of two polynomials. In an
    imported model, the name of an axis is a formula for it.
    """
    operands: tuple[Any, ...]


class LengthNeededError(Exception):
    """What is being recorded holds only if these axes keep their lengths."""

    def __init__(self, axes: Iterable[str]) -> None:
        self.axes = frozenset(axes)


@contextlib.contextmanager
def comparing(strictly: bool) -> Iterator[None]:
    """A rule compares lengths to refuse what is wrong. A kernel does so to choose, which must hold for every length."""
    token = _is_strict.set(strictly)
    try:
        yield
    finally:
        _is_strict.reset(token)


def _arithmetic(name: str, exact: Callable[[Any, Any], Any] | None, is_reflected: bool = False) -> Any:
    def method(length: "Length", other: Any) -> Any:
        sides = (other, length) if is_reflected else (length, other)
        if exact and isinstance(other, Length | numbers.Integral):
            return exact(*sides)
        # A `Value` has lengths in its shape, so its module imports this one.
        from oarlock_engine.ir.recording.values import apply

        return apply(name, *sides)

    return method


def _ordering(compare: Callable[[int, int], bool]) -> Any:
    def method(length: "Length", other: Any) -> Any:
        if not isinstance(other, Length | numbers.Real):
            return NotImplemented
        # No free axis is empty.
        is_sure = not isinstance(other, Length) and other <= 1
        if _is_strict.get() and not is_sure and isinstance(difference := length - other, Length):
            difference.require()
        return compare(length.example, example(other))

    return method


def _sum(left: Any, right: Any) -> Any:
    terms = collections.Counter(dict(polynomial(left)))
    terms.update(dict(polynomial(right)))
    return _length(example(left) + example(right), terms)


def _difference(left: Any, right: Any) -> Any:
    return _sum(left, _product(right, -1))


def _product(left: Any, right: Any) -> Any:
    terms = collections.Counter[Product]()
    for one, first in polynomial(left):
        for other, second in polynomial(right):
            powers = collections.Counter(dict(one)) + collections.Counter(dict(other))
            terms[frozenset(powers.items())] += first * second
    return _length(example(left) * example(right), terms)


def _quotient(left: Any, right: Any) -> Any:
    value, whole, rest = example(left) // example(right), collections.Counter[Product](), dict(polynomial(left))
    if same(left, right):
        return 1
    if len(divisor := polynomial(right)) == 1:
        ((below, amount),) = divisor
        for product, coefficient in polynomial(left):
            powers = collections.Counter(dict(product))
            powers.subtract(dict(below))
            if coefficient % amount == 0 and min(powers.values(), default=0) >= 0:
                whole[frozenset((+powers).items())] += coefficient // amount
                del rest[product]
    if rest.keys() == {frozenset()} and not isinstance(right, Length):
        whole[frozenset()] += rest[frozenset()] // right
    elif rest:
        whole[frozenset({(Factor("//", (frozenset(rest.items()), divisor)), 1)})] += 1
    return _length(value, whole)


def _remainder(left: Any, right: Any) -> Any:
    return left - left // right * right


class Length:
    """It is no `int`, so that nothing can take its example for the length itself without `require`."""

    __slots__ = ("example", "terms")
    __array_ufunc__ = None

    def __init__(self, value: int, terms: Polynomial) -> None:
        self.example, self.terms = value, terms

    @classmethod
    def of(cls, value: int, kind: str, *operands: Any) -> "Length":
        return cls(value, frozenset({(frozenset({(Factor(kind, operands), 1)}), 1)}))

    __add__, __radd__ = _arithmetic("add", _sum), _arithmetic("add", _sum, True)
    __sub__, __rsub__ = _arithmetic("subtract", _difference), _arithmetic("subtract", _difference, True)
    __mul__, __rmul__ = _arithmetic("multiply", _product), _arithmetic("multiply", _product, True)
    __floordiv__, __rfloordiv__ = _arithmetic("floor_divide", _quotient), _arithmetic("floor_divide", _quotient, True)
    __mod__, __rmod__ = _arithmetic("remainder", _remainder), _arithmetic("remainder", _remainder, True)
    __truediv__, __rtruediv__ = _arithmetic("divide", None), _arithmetic("divide", None, True)
    __pow__ = _arithmetic("power", None)
    __lt__, __le__, __gt__, __ge__ = map(_ordering, (operator.lt, operator.le, operator.gt, operator.ge))

    def __neg__(self) -> "Length":
        return self * -1

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __eq__(self, other: object) -> Any:
        return self.example == example(other) if isinstance(other, Length | numbers.Real) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.example)

    def __bool__(self) -> bool:
        return bool(self.example)

    def require(self) -> NoReturn:
        raise LengthNeededError(axes_of(self.terms))

    __index__ = __float__ = require

    def __repr__(self) -> str:
        return str(self.example)


def example(length: Any) -> Any:
    return length.example if isinstance(length, Length) else length


def polynomial(length: Any) -> Polynomial:
    return length.terms if isinstance(length, Length) else frozenset({(frozenset(), int(length))} if length else ())


def same(one: Any, other: Any) -> bool:
    """Whatever the inputs' lengths."""
    return polynomial(one) == polynomial(other)


def axes_of(terms: Polynomial) -> set[str]:
    found: set[str] = set()
    for factor in (factor for product, _ in terms for factor, _ in product):
        found.update(*([factor.operands] if factor.kind in ("axis", "unknown") else map(axes_of, factor.operands)))
    return found


def smaller(one: Any, other: Any) -> Any:
    """`min`, for lengths that may be free."""
    if not isinstance(difference := one - other, Length):
        return one if difference < 0 else other
    return Length.of(min(example(one), example(other)), "Min", polynomial(one), polynomial(other))


def _length(value: int, terms: Mapping[Product, int]) -> Any:
    kept = frozenset((product, coefficient) for product, coefficient in terms.items() if coefficient)
    return Length(value, kept) if any(product for product, _ in kept) else int(value)
