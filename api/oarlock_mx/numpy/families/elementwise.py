"""Functions of each element."""

from typing import Any

from oarlock_engine.ir.arrays import DType, as_dtype, is_float
from oarlock_engine.operators.math.ufuncs import Ufunc
from oarlock_mx._operand import BINARY, is_number
from oarlock_mx.numpy._dtypes import INEXACT, SAME, TRUTH, Typing
from oarlock_mx.numpy._function import function, plain_function
from oarlock_mx.numpy._primitives import constant, primitive
from oarlock_mx.numpy.families.shapes import broadcast_arrays

_INEXACT_UNARY = """
    arccos arccosh arcsin arcsinh arctan arctanh cbrt cos cosh degrees/rad2deg exp expm1 log log10 log1p log2
    radians/deg2rad sin sinh sqrt tan tanh
"""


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


def _whole(dtype: DType) -> DType:
    if is_float(dtype):
        raise TypeError(f"This function takes integers or truth values, not {dtype}.")
    return dtype


def _of_integers(name: str) -> None:
    @function(name, operands=2, typing=Typing(_whole))
    def body(x1: Any, x2: Any, out: Any = None) -> Any:
        return primitive(Ufunc, x1, x2, function=name, dtype=x1.dtype)


def _number(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    return int(value) if isinstance(value, bool) else value


for _names in _INEXACT_UNARY.split():
    _unary(_names, _names.partition("/")[0], INEXACT)
for _names in ("abs/absolute", "ceil", "fix", "floor", "negative", "reciprocal", "sign", "square", "trunc"):
    _unary(_names, _names.partition("/")[0], SAME)
_unary("logical_not", "logical_not", TRUTH)

for _names in ("add", "subtract", "multiply", "power", "maximum", "minimum"):
    _binary(_names, _names, SAME)
_binary("mod/remainder", "modulo", SAME)
_binary("true_divide/divide", "divide", INEXACT)
_binary("hypot", "hypot", INEXACT)
for _names in ("equal", "not_equal", "greater", "greater_equal", "logical_and", "logical_or", "logical_xor"):
    _binary(_names, _names, TRUTH)
for _names in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    _of_integers(_names)
_binary("less", "lesser", TRUTH)
_binary("less_equal", "lesser_equal", TRUTH)


@function("_choose", operands=2)
def choose(x: Any, y: Any, condition: Any) -> Any:
    """`where`, with the operands first."""
    condition = condition if hasattr(condition, "_combine") else constant(condition, as_dtype("bool"))
    return primitive("where", *broadcast_arrays(condition, x, y))


@function(gives_view=True)
def _astype(a: Any, dtype: Any) -> Any:
    return a


@function()
def copy(a: Any) -> Any:
    return primitive("_copy", a)


@plain_function()
def astype(a: Any, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True) -> Any:
    converted = _astype(a, dtype)
    return a.copy() if copy and converted is a else converted


@plain_function()
def where(condition: Any, x: Any, y: Any) -> Any:
    return choose(x, y, condition)
