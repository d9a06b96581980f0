"""Numbers that follow from the inputs' shapes, as the formulas that `operators.shape.computed` works out.

An integer is a `Length`, whose axes are named such as `{0}[1]`: axis 1 of the first array that any formula reads.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, DType, is_float
from oarlock_engine.ir.recording.lengths import Factor, Length, Polynomial, smaller
from oarlock_engine.operators.shape.computed import FUNCTIONS

_SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Fraction(NamedTuple):
    """A float that follows from lengths."""

    example: float
    formula: str


def is_free(number: Any) -> bool:
    return isinstance(number, Length | Fraction)


def example(number: Any) -> Any:
    return number.example if is_free(number) else number


def formula(number: Any) -> str:
    if isinstance(number, Length):
        return _polynomial(number.terms)
    return number.formula if isinstance(number, Fraction) else repr(np.asarray(number).item())


def _polynomial(terms: Polynomial) -> str:
    products = []
    for product, coefficient in terms:
        factors = sorted(_factor(factor) for factor, power in product for _ in range(power))
        products.append(" * ".join(factors + [str(coefficient)] * (coefficient != 1 or not factors)))
    return " + ".join(sorted(products)) or "0"


def _factor(factor: Factor) -> str:
    if factor.kind == "axis":
        return factor.operands[0]
    left, right = map(_polynomial, factor.operands)
    return f"(({left}) // ({right}))" if factor.kind == "//" else f"min({left}, {right})"


def called(function: str, number: Any) -> Any:
    """One of the formulas' `FUNCTIONS`."""
    value = FUNCTIONS[function](example(number))
    if not is_free(number) or (isinstance(number, Length) and isinstance(value, int)):
        return number if is_free(number) else value
    text = f"{function}({formula(number)})"
    return Length.of(value, "axis", text) if isinstance(value, int) else Fraction(value, text)


def combined(sign: str, left: Any, right: Any) -> Any:
    is_whole = sign != "/" and not any(isinstance(each, Fraction | float) for each in (left, right))
    if is_whole or not (is_free(left) or is_free(right)):
        return _SIGNS[sign](left, right)
    return Fraction(_SIGNS[sign](example(left), example(right)), f"({formula(left)}) {sign} ({formula(right)})")


def larger(one: Any, other: Any) -> Any:
    return -smaller(-one, -other)


def _quotient(left: Any, right: Any) -> Any:
    """Towards zero."""
    return left // right if example(left) * example(right) >= 0 else -(-left // right)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **{"Div": _quotient, "Mod": operator.mod, "Min": smaller, "Max": larger},
    "Abs": lambda number: larger(number, -number),
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Div": functools.partial(combined, "/"),
    "Reciprocal": functools.partial(combined, "/", 1.0),
    **{name: functools.partial(called, name.lower()) for name in ("Floor", "Ceil", "Sqrt")},
}
_ON_BOTH: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(combined, sign) for name, sign in {"Add": "+", "Sub": "-", "Mul": "*"}.items()},
    "Neg": functools.partial(combined, "-", 0),
}


def elementwise(kind: str, dtype: DType, *arrays: np.ndarray) -> np.ndarray | None:
    """ONNX's operator, on arrays of such numbers. None if formulas cannot say it."""
    function = (_ON_BOTH | (_ON_FLOATS if is_float(dtype) else _ON_INTEGERS)).get(kind)
    if function is None or (kind in ("Min", "Max") and len(arrays) != 2):
        return None
    return each_of(lambda *numbers: converted(function(*numbers), dtype), *arrays)


def converted(number: Any, dtype: DType) -> Any:
    if not is_float(dtype):
        return called("int", number)
    if dtype == FLOAT32:
        return called("single", number)
    return Fraction(float(example(number)), formula(number)) if is_free(number) else float(number)


def each_of(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    """An array of objects. NumPy's own way would take a `Fraction` for a row."""
    sides = np.broadcast_arrays(*arrays)
    result = np.empty(sides[0].shape, object)
    for place in np.ndindex(result.shape):
        result[place] = function(*(side.item(place) for side in sides))
    return result
