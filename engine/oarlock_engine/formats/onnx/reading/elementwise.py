"""ONNX's operators on single elements."""

import functools
import math
from typing import Any

import numpy as np

from oarlock_engine.formats.onnx.reading import patterns
from oarlock_engine.formats.onnx.reading.registry import Seen, reads
from oarlock_engine.formats.onnx.reading.tensors import Tensor, binary, op, where
from oarlock_engine.ir.arrays import FLOAT64, is_float
from oarlock_engine.ir.recording.arithmetic import BOOL

_SAME_NAME = (
    "Abs",
    "Ceil",
    "Cos",
    "Cosh",
    "Erf",
    "Exp",
    "Floor",
    "Log",
    "Reciprocal",
    "Relu",
    "Sigmoid",
    "Sign",
    "Sin",
)
_UNARY = {
    **{name: name.lower() for name in (*_SAME_NAME, "Sinh", "Softsign", "Sqrt", "Tan", "Tanh")},
    **{f"A{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"Neg": "negative", "Not": "logical_not"},
}
_BINARY = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Sum": "add", "Max": "maximum", "Min": "minimum"}
_LOGICAL = {"And": "logical_and", "Or": "logical_or", "Xor": "logical_xor"}
_COMPARISONS = {"Equal": "equal", "Greater": "greater", "GreaterOrEqual": "greater_equal"}
_REFLECTED = {"Less": "greater", "LessOrEqual": "greater_equal"}


@reads(*_UNARY)
def _unary(node: Seen, x: Tensor) -> Tensor:
    return op(_UNARY[node.kind], x)


@reads(*_BINARY, *_LOGICAL)
def _binary(node: Seen, *operands: Tensor) -> Tensor:
    if len(operands) == 2 and (whole := patterns.completed(node.kind, *operands)):
        return whole
    return functools.reduce(functools.partial(binary, (_BINARY | _LOGICAL)[node.kind]), operands)


@reads(*_COMPARISONS, *_REFLECTED)
def _comparison(node: Seen, left: Tensor, right: Tensor) -> Tensor:
    sides = (right, left) if node.kind in _REFLECTED else (left, right)
    return binary((_COMPARISONS | _REFLECTED)[node.kind], *sides).astype(BOOL)


@reads("Mean")
def _mean(node: Seen, *operands: Tensor) -> Tensor:
    return sum(operands[1:], operands[0]) / len(operands)


@reads("Pow")
def _power(node: Seen, base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.number == 2 and exponent.rank <= base.rank and exponent.size == 1:
        return op("square", base)
    dtype = FLOAT64 if is_float(exponent.dtype) and not is_float(base.dtype) else base.dtype
    return (base.astype(dtype) ** exponent.astype(dtype)).astype(base.dtype)


@reads("Mod")
def _remainder(node: Seen, left: Tensor, right: Tensor, fmod: int = 0) -> Tensor:
    return op("sign", left) * (abs(left) % abs(right)) if fmod else left % right


@reads("Round")
def _round(node: Seen, x: Tensor) -> Tensor:
    """Halves go to the even side."""
    down = op("rint", x)
    return down + binary("equal", x - down, 0.5) * (down % 2)


@reads("IsNaN")
def _is_nan(node: Seen, x: Tensor) -> Tensor:
    return op("broadcast_not_equal", x, x, gives=x.shape).astype(BOOL)


@reads("IsInf")
def _is_infinite(node: Seen, x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    above, below = (binary("equal", x, sign * math.inf) for sign in (1, -1))
    return (above * detect_positive + below * detect_negative).astype(BOOL)


@reads("Where")
def _where(node: Seen, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return patterns.guarded_softmax(condition, chosen, otherwise) or where(condition, chosen, otherwise)


@reads("Cast")
def _cast(node: Seen, x: Tensor, to: Any, saturate: int = 1, round_mode: str = "") -> Tensor:
    return x.astype(to)


@reads("CastLike")
def _cast_like(node: Seen, x: Tensor, like: Tensor, saturate: int = 1, round_mode: str = "") -> Tensor:
    return x.astype(like.dtype)


@reads("Clip")
def _clip(node: Seen, x: Tensor, least: Any = None, most: Any = None, **bounds: float) -> Tensor:
    least, most = (bounds.get(name) if given is None else given for name, given in (("min", least), ("max", most)))
    low, high = (getattr(bound, "number", bound) for bound in (least, most))
    if low is not None and high is not None and low <= high:
        return op("clip", x, a_min=low, a_max=high)
    x = x if least is None else binary("maximum", x, least)
    return x if most is None else binary("minimum", x, most)


@reads("Softplus")
def _softplus(node: Seen, x: Tensor) -> Tensor:
    return op("Activation", x, act_type="softrelu")


@reads("Mish")
def _mish(node: Seen, x: Tensor) -> Tensor:
    return x * op("tanh", _softplus(node, x))


@reads("LeakyRelu", "Elu")
def _rectifier(node: Seen, x: Tensor, alpha: float | None = None) -> Tensor:
    kind, default = ("elu", 1.0) if node.kind == "Elu" else ("leaky", 0.01)
    return op("LeakyReLU", x, act_type=kind, slope=default if alpha is None else alpha, gives=x.shape)


@reads("Selu")
def _selu(node: Seen, x: Tensor, alpha: float = 1.67326319217681884765625, gamma: float = 1.0507010221481323) -> Tensor:
    return _rectifier(node._replace(kind="Elu"), x, alpha) * gamma


@reads("Celu")
def _celu(node: Seen, x: Tensor, alpha: float = 1.0) -> Tensor:
    return _rectifier(node._replace(kind="Elu"), x / alpha) * alpha


@reads("PRelu")
def _parametric(node: Seen, x: Tensor, slope: Tensor) -> Tensor:
    if x.rank < 2:
        return where(x > 0, x, x * slope)
    return op("LeakyReLU", x, slope.with_rank(x.rank), act_type="prelu", gives=x.shape)


@reads("Gelu")
def _gelu(node: Seen, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return patterns.gelu(x)
    return x * 0.5 * (op("tanh", (x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1)


@reads("HardSigmoid")
def _hard_sigmoid(node: Seen, x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return op("hard_sigmoid", x, alpha=alpha, beta=beta)


@reads("HardSwish")
def _hard_swish(node: Seen, x: Tensor) -> Tensor:
    return x * _hard_sigmoid(node, x, 1 / 6)


@reads("Swish")
def _swish(node: Seen, x: Tensor, alpha: float = 1.0) -> Tensor:
    return x * op("sigmoid", x if alpha == 1 else x * alpha)


@reads("ThresholdedRelu")
def _thresholded(node: Seen, x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@reads("Shrink")
def _shrink(node: Seen, x: Tensor, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return where(abs(x) > lambd, x - op("sign", x) * bias, 0)


@reads("Dropout", known=(1, 2))
def _dropout(node: Seen, x: Tensor, rate: Any = None, trains: Any = None, ratio: float = 0.5, seed: int = 0) -> Any:
    """It drops in training here, unless the file says that it never does."""
    drops = trains[0] if trains else node.opset < 12
    dropped = op("Dropout", x, p=rate[0] if rate else ratio) if drops else x
    return dropped, Tensor.of(np.True_).broadcast(x.shape) if node.outputs > 1 else dropped
