"""Layers that an exporter took apart, put together again as their last node is read."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from oarlock_engine.formats.onnx.reading.tensors import Tensor, binary, building, op


def gelu(x: Tensor) -> Tensor:
    return op("LeakyReLU", x, act_type="gelu", gives=x.shape)


def completed(kind: str, left: Tensor, right: Tensor) -> Tensor | None:
    """What this sum or product ends, as one layer."""
    if kind == "Mul":
        return _gelu(left, right)
    for x, vector in ((left, right), (right, left)) if kind == "Add" else ():
        if x.rank and vector.shape == x.shape[-1:] and (whole := _biased(x, vector) or _normalized(x, vector)):
            return whole
    return None


def _made(tensor: Tensor, *names: str) -> Sequence[Tensor]:
    """The inputs of its node, if that is of one of these operators."""
    name, inputs = ("", ()) if tensor.known is not None else building.get().made.get(tensor.entry, ("", ()))
    return inputs if name in names else ()


def _op(tensor: Tensor) -> Any:
    return tensor.entry.node.op


def _is(one: Tensor, other: Tensor) -> bool:
    return one.known is None and other.known is None and one.entry == other.entry


def _biased(x: Tensor, bias: Tensor) -> Tensor | None:
    if len(inputs := _made(x, "FullyConnected")) != 2:
        return None
    return op("FullyConnected", *inputs, bias, num_hidden=x.shape[-1], flatten=False, gives=x.shape)


def _scaled(x: Tensor) -> tuple[Tensor, float]:
    factor = 1.0
    while inputs := _made(x, "_mul_scalar", "_div_scalar"):
        factor *= _op(x).scalar if _op(x).name == "_mul_scalar" else 1 / (_op(x).scalar or math.nan)
        (x,) = inputs
    return x, factor


def _gelu(*operands: Tensor) -> Tensor | None:
    """x * (1 + erf(x / sqrt(2))) * 0.5, in any order."""
    pending, factors, number = list(operands), list[Tensor](), 1.0
    while pending and len(factors) < 3:
        x, factor = _scaled(pending.pop())
        number *= factor * (x.number if x.number is not None and x.size == 1 else 1)
        pending += (inputs := _made(x, "broadcast_mul"))
        factors += [x] * (not inputs and not (x.number is not None and x.size == 1))
    if len(factors) != 2 or not math.isclose(number, 0.5, rel_tol=1e-6):
        return None
    for x, gate in (factors, factors[::-1]):
        if (summed := _made(gate, "_plus_scalar")) and _op(gate).scalar == 1 and (inside := _made(summed[0], "erf")):
            argument, factor = _scaled(inside[0])
            if _is(argument, x) and math.isclose(factor, math.sqrt(0.5), rel_tol=1e-6):
                return gelu(x)
    return None


def _mean_of(x: Tensor) -> Tensor | None:
    """What it is the mean of, along the last axis."""
    is_last = (inputs := _made(x, "mean")) and _op(x).axis == (inputs[0].rank - 1,) and _op(x).keepdims
    return inputs[0] if is_last else None


def _centred(x: Tensor) -> Tensor | None:
    """What its mean was taken from."""
    inputs = _made(x, "broadcast_sub")
    return inputs[0] if inputs and (source := _mean_of(inputs[1])) and _is(source, inputs[0]) else None


def _normalized(x: Tensor, beta: Tensor) -> Tensor | None:
    """(x - mean) / sqrt(variance + eps) * gamma + beta"""
    factors = _made(x, "broadcast_mul")
    for standard, gamma in (factors, factors[::-1]) if factors else ():
        if gamma.shape != beta.shape or not (sides := _made(standard, "broadcast_div")):
            continue
        if (
            (data := _centred(sides[0]))
            and (root := _made(sides[1], "sqrt"))
            and (sums := _made(root[0], "_plus_scalar"))
        ):
            squared = (squares := _mean_of(sums[0])) and _made(squares, "square", "broadcast_mul")
            if squared and all((source := _centred(each)) and _is(source, data) for each in squared):
                return op("LayerNorm", data, gamma, beta, eps=_op(root[0]).scalar, gives=x.shape)
    return None


def guarded_softmax(condition: Tensor, chosen: Tensor, weights: Tensor) -> Tensor | None:
    """PyTorch's attention puts zeros for the NaN of a row that is wholly masked. The mask tells those rows too."""
    tested = (cast := _made(condition, "Cast")) and _made(cast[0], "broadcast_not_equal")
    if chosen.number != 0 or not tested or not all(_is(each, weights) for each in tested):
        return None
    if not (scores := _made(weights, "softmax")) or _op(weights).axis not in (-1, weights.rank - 1):
        return None
    if not (terms := _made(scores[0], "broadcast_add")) or not _made(_scaled(terms[0])[0], "batch_dot"):
        return None
    finite = binary("maximum", terms[1], float(ml_dtypes.finfo(weights.dtype).min))
    return op("softmax", terms[0] + finite) * (terms[1].reduced("max", [-1], True) > -math.inf)
