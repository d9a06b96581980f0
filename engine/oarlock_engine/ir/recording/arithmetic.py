"""NumPy's elementwise functions, products and reductions, as nodes."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, INT32, INT64, DType, is_float
from oarlock_engine.ir.recording.lengths import Length, example
from oarlock_engine.ir.recording.values import FUNCTIONS, UnrecordableError, Value, node, recorded, xp

BOOL = np.dtype(bool)
_NODES = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "negative": "Neg"},
    **{"maximum": "Max", "minimum": "Min", "absolute": "Abs", "sign": "Sign", "reciprocal": "Reciprocal"},
    **{"sqrt": "Sqrt", "exp": "Exp", "log": "Log", "sin": "Sin", "cos": "Cos", "tanh": "Tanh"},
    **{"floor": "Floor", "ceil": "Ceil", "rint": "Round", "isnan": "IsNaN", "isinf": "IsInf", "equal": "Equal"},
    **{"less": "Less", "less_equal": "LessOrEqual", "greater": "Greater", "greater_equal": "GreaterOrEqual"},
}
_SINGLE_PRECISION_NODES = {
    **{"tan": "Tan", "arcsin": "Asin", "arccos": "Acos", "arctan": "Atan", "sinh": "Sinh", "cosh": "Cosh"},
    **{"arcsinh": "Asinh", "arccosh": "Acosh", "arctanh": "Atanh"},
}
"""ONNX Runtime has no float64 for these."""


def computable(dtype: DType) -> DType:
    """Runtimes have few nodes for truths and small integers."""
    return dtype if is_float(dtype) or dtype in (INT32, INT64) else INT32


def broadcast_shape(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    # A fixed length says more than a free one that must equal it.
    ranked = (
        max(each, key=lambda n: (example(n) != 1, isinstance(n, Length) == (example(n) == 1))) for each in columns
    )
    return tuple(ranked)[::-1]


def _kind(operand: Any) -> Any:
    """For NumPy's promotion, in which Python's numbers yield to arrays."""
    if isinstance(operand, Value) and operand.free_axes:
        return float if is_float(operand.dtype) else int
    if isinstance(operand, Length) or type(operand) in (int, float):
        return float if type(operand) is float else int
    return Value.of(operand).dtype


def common_dtype(operands: Sequence[Any]) -> DType:
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in map(_kind, operands)))


def _promoting(name: str, compute: Callable[..., Value]) -> None:
    """`compute` gets its operands in one dtype."""
    ufunc = getattr(np, name)

    def function(*operands: Any, dtype: Any = None) -> Value:
        kinds = [_kind(each) if dtype is None else np.dtype(dtype) for each in operands]
        is_number = all(isinstance(kind, type) for kind in kinds)
        *taken, given = ufunc.resolve_dtypes((*(map(np.dtype, kinds) if is_number else kinds), None))
        result = Value.of(compute(*(Value.of(each, computable(to)) for each, to in zip(operands, taken))), given)
        if is_number:
            result.free_axes = frozenset().union(*(Value.of(each).free_axes for each in operands))
        return result

    FUNCTIONS[name] = function


def _elementwise(kind: str, *operands: Value, **attributes: Any) -> Value:
    gives_truth = kind.startswith(("Is", "Equal", "Less", "Greater"))
    if kind in ("Floor", "Ceil", "Round") and not is_float(operands[0].dtype):
        return operands[0]
    shape = broadcast_shape(*(each.shape for each in operands))
    return node(kind, operands, shape, BOOL if gives_truth else None, **attributes)


def in_single_precision(kind: str, value: Value) -> Value:
    return Value.of(_elementwise(kind, Value.of(value, FLOAT32)), value.dtype)


def _remainder(left: Value, right: Value) -> Value:
    if not is_float(left.dtype):
        # A runtime fails where NumPy gives 0.
        return _elementwise("Mod", left, right + (right == 0))
    rest = xp.fmod(left, right)
    return xp.where((rest != 0) & ((rest < 0) != (right < 0)), rest + right, rest)


def _fmod(left: Value, right: Value) -> Value:
    return _elementwise("Mod", left, right if is_float(right.dtype) else right + (right == 0), fmod=1)


def _floor_divide(left: Value, right: Value) -> Value:
    if is_float(left.dtype):
        return xp.floor(left / right)
    return _elementwise("Div", left - left % right, right + (right == 0)) * (right != 0)


def _log1p(x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    whole = 1 + x
    return xp.where((whole == 1) | (x == math.inf), x, xp.log(whole) * (x / (whole - 1)))


def _expm1(x: Value) -> Value:
    return xp.where(abs(x) < 0.5, (half := xp.tanh(x / 2)) * 2 / (1 - half), xp.exp(x) - 1)


_FORMULAS: dict[str, Callable[..., Value]] = {
    "not_equal": lambda left, right: ~(left == right),
    "square": lambda x: x * x,
    "trunc": lambda x: xp.sign(x) * xp.floor(abs(x)),
    "copysign": lambda size, sign: xp.where(sign < 0, -abs(size), abs(size)),
    "log2": lambda x: xp.log(x) / math.log(2),
    "log10": lambda x: xp.log(x) / math.log(10),
    "cbrt": lambda x: xp.sign(x) * abs(x) ** (1 / 3),
    "hypot": lambda left, right: xp.sqrt(left * left + right * right),
    "logaddexp": lambda left, right: xp.maximum(left, right) + xp.log1p(xp.exp(-abs(left - right))),
    "degrees": lambda x: x * math.degrees(1),
    "radians": lambda x: x * math.radians(1),
    "isfinite": lambda x: abs(x) < math.inf,
    "fmax": lambda left, right: xp.where((left > right) | (right != right), left, right),
    "fmin": lambda left, right: xp.where((left < right) | (right != right), left, right),
    **{"log1p": _log1p, "expm1": _expm1, "remainder": _remainder, "fmod": _fmod, "floor_divide": _floor_divide},
}
for _name, _node in _NODES.items():
    _promoting(_name, functools.partial(_elementwise, _node))
for _name, _node in _SINGLE_PRECISION_NODES.items():
    _promoting(_name, functools.partial(in_single_precision, _node))
for _name, _formula in _FORMULAS.items():
    _promoting(_name, _formula)
FUNCTIONS["abs"] = FUNCTIONS["absolute"]
FUNCTIONS["erf"] = functools.partial(in_single_precision, "Erf")
FUNCTIONS["ndtr"] = lambda x: 0.5 * (1 + xp.erf(x * math.sqrt(0.5)))


def _logical(kind: str, takes_numbers: bool, *operands: Any) -> Value:
    if not takes_numbers and common_dtype(operands) != BOOL:
        raise UnrecordableError("it works on bits")
    return _elementwise(kind, *(Value.of(each, BOOL) for each in operands))


for _name, _node in {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}.items():
    FUNCTIONS[f"logical_{_name}"] = functools.partial(_logical, _node, True)
    FUNCTIONS["invert" if _name == "not" else f"bitwise_{_name}"] = functools.partial(_logical, _node, False)


@recorded()
def _astype(value: Value, dtype: Any, order: str = "K", copy: bool = True) -> Value:
    return value.copy() if value.dtype == dtype else node("Cast", [value], value.shape, dtype, to=np.dtype(dtype))


@recorded()
def _where(condition: Any, chosen: Any, otherwise: Any) -> Value:
    dtype = common_dtype([chosen, otherwise])
    operands = [Value.of(condition, BOOL), *(Value.of(each, computable(dtype)) for each in (chosen, otherwise))]
    shape = broadcast_shape(*(each.shape for each in operands))
    return Value.of(node("Where", operands, shape, computable(dtype)), dtype)


@recorded()
def _clip(value: Any, least: Any, most: Any) -> Value:
    return xp.minimum(xp.maximum(value, least), most)


@recorded()
def _matmul(left: Any, right: Any) -> Value:
    left, right = (Value.of(each, computable(common_dtype([left, right]))) for each in (left, right))
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    return node("MatMul", [left, right], (*batch, *left.shape[-2:-1], *right.shape[-1:] * (right.ndim > 1)))


def _reduced(kind: str, value: Value, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Value:
    listed = range(value.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    axes = sorted(each % value.ndim for each in listed)
    if dtype is None and not is_float(value.dtype) and kind not in ("ReduceMax", "ReduceMin"):
        dtype = FLOAT64 if kind == "ReduceMean" else INT64
    dtype = np.dtype(dtype or value.dtype)
    shape = [1 if at in axes else n for at, n in enumerate(value.shape) if keepdims or at not in axes]
    value = Value.of(value, computable(dtype))
    return Value.of(node(kind, [value, axes], shape, keepdims=int(keepdims)) if axes else value, dtype)


def _position(kind: str, value: Value, axis: int | None = None) -> Value:
    value, axis = (value.ravel(), 0) if axis is None else (value, axis % value.ndim)
    shape = value.shape[:axis] + value.shape[axis + 1 :]
    return node(kind, [Value.of(value, computable(value.dtype))], shape, INT64, axis=axis, keepdims=0)


for _name in ("sum", "mean", "prod", "max", "min"):
    FUNCTIONS[_name] = functools.partial(_reduced, f"Reduce{_name.title()}")
FUNCTIONS["argmax"], FUNCTIONS["argmin"] = (functools.partial(_position, kind) for kind in ("ArgMax", "ArgMin"))
FUNCTIONS["any"] = lambda value, **options: Value.of(value, BOOL).max(**options)
FUNCTIONS["all"] = lambda value, **options: Value.of(value, BOOL).min(**options)
FUNCTIONS["nanprod"] = lambda value, **options: xp.where(value != value, 1, value).prod(**options)


@recorded()
def _cumsum(value: Value, axis: int | None = None, dtype: Any = None) -> Value:
    value, axis = (value.ravel(), 0) if axis is None else (value, axis)
    dtype = np.dtype(dtype or (value.dtype if is_float(value.dtype) else INT64))
    return Value.of(node("CumSum", [Value.of(value, computable(dtype)), np.int64(axis)], value.shape), dtype)
