"""Functions of each element."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from oarlock_engine.ir.arrays import FLOAT64, as_dtype, is_float, widened
from oarlock_engine.operators.math.ufuncs import Arctan2, Ufunc
from oarlock_mx._operand import BINARY, is_number
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._dtypes import BOOL, COUNTED, INEXACT, SAME, TRUTH, WHOLE, Typing
from oarlock_mx.numpy._function import arrays_in, as_array, function, plain_function
from oarlock_mx.numpy._methods import FUNCTIONS
from oarlock_mx.numpy._primitives import cast, primitive, reshaped
from oarlock_mx.numpy.families.shapes import broadcast_arrays, cut, stretched

_INEXACT_UNARY = """
    arccos arccosh arcsin arcsinh arctan arctanh cbrt cos cosh degrees/rad2deg exp expm1 log log10 log1p log2
    radians/deg2rad sin sinh sqrt tan tanh
"""
# The operators compare integers with any number exactly.
_COMPARED = TRUTH._replace(heeds_numbers=False)


def _unary(names: str, operator: str, typing: Typing) -> None:
    @function(*names.split("/"), typing=typing, takes_numbers=True)
    def body(x: Any, out: Any = None) -> Any:
        return primitive(operator, x)


def _binary(names: str, operation: str, typing: Typing) -> None:
    operators = BINARY[operation]

    @function(*names.split("/"), operands=2, typing=typing, takes_numbers=True)
    def body(x1: Any, x2: Any, out: Any = None) -> Any:
        if is_number(x2):
            return primitive(operators.scalar, x1, scalar=_number(x2))
        if is_number(x1):
            return primitive(operators.reflected, x2, scalar=_number(x1))
        return primitive(operators.broadcast, x1, x2)


def _both(x1: Any, x2: Any) -> list[Any]:
    """As arrays, if one is a number."""
    return [as_array(each, (x2 if is_number(x1) else x1).dtype) for each in (x1, x2)]


def _without_gradient(names: str, typing: Typing, is_binary: bool) -> None:
    name = names.partition("/")[0]

    def unary(x: Any, out: Any = None) -> Any:
        return primitive(Ufunc, x, function=name, dtype=typing.gives(x.dtype))

    def binary(x1: Any, x2: Any, out: Any = None) -> Any:
        x1, x2 = _both(x1, x2)
        return primitive(Ufunc, x1, x2, function=name, dtype=x1.dtype)

    define = function(*names.split("/"), operands=1 + is_binary, typing=typing, takes_numbers=True)
    define(binary if is_binary else unary)


def _number(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    return int(value) if isinstance(value, bool) else value


for _names in _INEXACT_UNARY.split():
    _unary(_names, _names.partition("/")[0], INEXACT)
for _names in ("abs/absolute/fabs", "ceil", "fix", "floor", "reciprocal", "rint", "sign", "square", "trunc"):
    _unary(_names, _names.partition("/")[0], SAME)
_unary("negative", "negative", COUNTED)
_unary("positive", "_copy", SAME)
_unary("logical_not", "logical_not", TRUTH)
for _names in ("isfinite", "isinf", "isnan", "signbit"):
    _without_gradient(_names, TRUTH, is_binary=False)
_without_gradient("invert/bitwise_not", WHOLE, is_binary=False)

for _names in ("add", "subtract", "multiply", "power", "maximum", "minimum"):
    _binary(_names, _names, SAME)
_binary("mod/remainder", "modulo", SAME)
_binary("true_divide/divide", "divide", INEXACT)
_binary("hypot", "hypot", INEXACT)
for _names in ("equal", "not_equal", "greater", "greater_equal", "logical_and", "logical_or", "logical_xor"):
    _binary(_names, _names, _COMPARED)
_binary("less", "lesser", _COMPARED)
_binary("less_equal", "lesser_equal", _COMPARED)
for _names in ("bitwise_and", "bitwise_or", "bitwise_xor", "gcd", "lcm"):
    _without_gradient(_names, WHOLE, is_binary=True)
_without_gradient("floor_divide", COUNTED, is_binary=True)


@function(typing=TRUTH, takes_numbers=True)
def isposinf(x: Any, out: Any = None) -> Any:
    return x == math.inf


@function(typing=TRUTH, takes_numbers=True)
def isneginf(x: Any, out: Any = None) -> Any:
    return x == -math.inf


@function(operands=2, typing=INEXACT, takes_numbers=True)
def arctan2(x1: Any, x2: Any, out: Any = None) -> Any:
    return primitive(Arctan2, *broadcast_arrays(*_both(x1, x2)))


@function(operands=2, takes_numbers=True)
def copysign(x1: Any, x2: Any, out: Any = None) -> Any:
    x1, x2 = _both(x1, x2)
    return choose(x1, -x1, FUNCTIONS["signbit"](x1) == FUNCTIONS["signbit"](x2))


@function(operands=2, typing=INEXACT, takes_numbers=True)
def ldexp(x1: Any, x2: Any, out: Any = None) -> Any:
    x1, x2 = (cast(each, widened(each.dtype)) for each in _both(x1, x2))
    return x1 * 2.0**x2


@function("around", "round", "round_", takes_numbers=True)
def around(x: Any, decimals: int = 0, out: Any = None) -> Any:
    """Halves go to the even neighbour."""
    if decimals >= 0 and not is_float(x.dtype):
        return x
    if not decimals:
        return primitive(Ufunc, x, function="rint", dtype=x.dtype)
    wide, scale = cast(x, widened(x.dtype) if is_float(x.dtype) else FLOAT64), 10.0 ** abs(decimals)
    return around(wide * scale) / scale if decimals > 0 else around(wide / scale) * scale


@function(takes_numbers=True)
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    if a_min is None and a_max is None:
        raise ValueError("it needs a_min, a_max or both.")
    low, high = -math.inf if a_min is None else a_min, math.inf if a_max is None else a_max
    if is_number(low) and is_number(high):
        return primitive("clip", a, a_min=_number(min(low, high)), a_max=_number(high))
    a = a if a_min is None else FUNCTIONS["maximum"](a, a_min)
    return a if a_max is None else FUNCTIONS["minimum"](a, a_max)


@function("_choose", operands=2)
def choose(x: Any, y: Any, condition: Any) -> Any:
    """`where`, with the operands first."""
    condition = condition if hasattr(condition, "_combine") else as_array(condition, BOOL)
    return primitive("where", *broadcast_arrays(condition, x, y))


@plain_function()
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if (x is None) != (y is None):
        raise ValueError("where: give both x and y, or neither.")
    if x is None:
        return FUNCTIONS["nonzero"](condition)
    if is_number(condition) and not arrays_in([x, y]):
        return np.where(condition, x, y)[()]
    return choose(x, y, condition)


@function()
def _nan_to_num(x: Any, nan: float, posinf: float | None, neginf: float | None) -> Any:
    if not is_float(x.dtype):
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max)
    result = choose(nan, x, FUNCTIONS["isnan"](x))
    result = choose(largest if posinf is None else posinf, result, x == math.inf)
    return choose(-largest if neginf is None else neginf, result, x == -math.inf)


@plain_function()
def nan_to_num(x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if is_number(x):
        return np.nan_to_num(x, True, nan, posinf, neginf)
    result = _nan_to_num(x, nan, posinf, neginf)
    return result.copyto(x) if isinstance(x, NDArray) and not copy else result


@function(operands=2)
def polyval(p: Any, x: Any) -> Any:
    if p.ndim != 1:
        raise ValueError(f"the coefficients must be a vector, but their shape is {p.shape}.")
    terms = [reshaped(cut(p, 0, at, at + 1), ()) for at in range(len(p))] or [as_array(0, p.dtype)]
    result = stretched(terms[0], x.shape)
    for term in terms[1:]:
        result = result * x + term
    return result


@function(operands=0, gives_view=True)
def _astype(a: Any, dtype: Any) -> Any:
    return a


@function()
def copy(a: Any, out: Any = None) -> Any:
    return primitive("_copy", a)


@plain_function()
def astype(a: Any, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True) -> Any:
    converted = _astype(a, as_dtype("float32" if dtype is None else dtype))
    return a.copy() if copy and converted is a else converted
