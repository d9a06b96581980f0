"""ONNX's normalizations."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock_engine.formats.onnx.reading.registry import Seen, reads, unsupported
from oarlock_engine.formats.onnx.reading.tensors import Tensor, op, where
from oarlock_engine.ir.arrays import FLOAT32, widened


@reads("BatchNormalization")
def _batch_norm(
    node: Seen, x: Tensor, *statistics: Tensor, epsilon: float = 1e-5, momentum: float = 0.9, **modes: int
) -> Any:
    """It takes the batch's statistics in training here, and the running ones otherwise, whatever the file's mode."""
    if not modes.get("spatial", 1):
        raise unsupported("spatial=0")
    # It updates its running statistics, which must therefore be variables.
    is_frozen = any(each.known is not None or each.entry.node.op for each in statistics[2:])
    if is_frozen:
        gamma, beta, mean, variance = (each.astype(x.dtype).along(1, x.rank) for each in statistics)
        return (x - mean) * (gamma / op("sqrt", variance + epsilon)) + beta
    wide = [each.astype(widened(x.dtype)) for each in statistics[:2]]
    result = op("BatchNorm", x, *wide, *statistics[2:], eps=epsilon, momentum=momentum, fix_gamma=False, gives=x.shape)
    return [result, *statistics[2:]]


@reads("InstanceNormalization")
def _instance_norm(node: Seen, x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float = 1e-5) -> Tensor:
    return op("InstanceNorm", x, gamma, beta, eps=epsilon, gives=x.shape)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = x.reduced("mean", axes, True)
    return mean, op("square", x - mean).reduced("mean", axes, True)


@reads("LayerNormalization")
def _layer_norm(
    node: Seen,
    x: Tensor,
    gamma: Tensor,
    beta: Any = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Any = None,
) -> Any:
    shape, axes = x.shape[axis:], range(axis % x.rank, x.rank)
    beta = Tensor.of(0, x.dtype) if beta is None else beta
    rows, is_plain = x.reshape((*x.shape[:axis], math.prod(shape))), max(gamma.rank, beta.rank) <= len(shape)
    affine = (gamma, beta) if is_plain else (Tensor.of(1, x.dtype), Tensor.of(0, x.dtype))
    vectors = [each.broadcast(shape).reshape([-1]) for each in affine]
    result = op("LayerNorm", rows, *vectors, eps=epsilon, gives=rows.shape).reshape(x.shape)
    result = result if is_plain else result * gamma + beta
    if node.outputs == 1:
        return result
    mean, variance = _moments(x.astype(FLOAT32), axes)
    return result, mean, op("rsqrt", variance + epsilon)


@reads("RMSNormalization")
def _rms_norm(
    node: Seen, x: Tensor, gamma: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: Any = None
) -> Tensor:
    wide = x.astype(widened(x.dtype))
    squares = op("square", wide).reduced("mean", range(axis % x.rank, x.rank), True)
    return (wide * op("rsqrt", squares + epsilon)).astype(gamma.dtype) * gamma


@reads("GroupNormalization")
def _group_norm(
    node: Seen, x: Tensor, gamma: Tensor, beta: Tensor, num_groups: int, epsilon: float = 1e-5, stash_type: Any = None
) -> Tensor:
    if node.opset < 21:
        return op("GroupNorm", x, gamma, beta, num_groups=num_groups, eps=epsilon, gives=x.shape)
    plain = (Tensor.of(number, x.dtype).broadcast([num_groups]) for number in (1, 0))
    standard = op("GroupNorm", x, *plain, num_groups=num_groups, eps=epsilon, gives=x.shape)
    return standard * gamma.along(1, x.rank) + beta.along(1, x.rank)


@reads("MeanVarianceNormalization")
def _standardize(node: Seen, x: Tensor, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    mean, variance = _moments(x, axes)
    return (x - mean) / (op("sqrt", variance) + epsilon)


@reads("LpNormalization")
def _to_unit(node: Seen, x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    size = x.reduced("norm", [axis], True, ord=p)
    return x / where(size > 0, size, 1)


@reads("LRN")
def _response_norm(
    node: Seen, x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Tensor:
    return op("LRN", x, nsize=size, alpha=alpha, beta=beta, knorm=bias)
