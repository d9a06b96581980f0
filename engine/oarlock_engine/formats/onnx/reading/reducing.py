"""ONNX's reductions, rankings and products."""

import math
import string
from collections.abc import Callable, Sequence
from typing import Any

from oarlock_engine.formats.onnx.reading.registry import Seen, reads
from oarlock_engine.formats.onnx.reading.shapes import is_free
from oarlock_engine.formats.onnx.reading.tensors import Tensor, arange, binary, op, ops
from oarlock_engine.ir.arrays import INT64, is_float, widened
from oarlock_engine.ir.recording.arithmetic import broadcast_shape


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    wide = x.astype(widened(x.dtype))
    peak = op("BlockGrad", wide.reduced("max", axes, True))
    sums = op("exp", wide - peak).reduced("sum", axes, keepdims)
    return (op("log", sums) + peak.reshape(sums.shape)).astype(x.dtype)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "L1": lambda x, *how: abs(x).reduced("sum", *how),
    "L2": lambda x, *how: x.reduced("norm", *how) if how[0] else abs(x),
    "SumSquare": lambda x, *how: op("square", x).reduced("sum", *how),
    "LogSum": lambda x, *how: op("log", x.reduced("sum", *how)),
    "LogSumExp": _log_sum_exp,
}


@reads(*(f"Reduce{name}" for name in ("Sum", "Mean", "Max", "Min", "Prod", *_REDUCTIONS)), known=(1,))
def _reduce(
    node: Seen, x: Tensor, given: Any = None, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    if node.kind == "ReduceProd" and x.known is not None and x.rank == 1 and not is_float(x.dtype):
        return Tensor.of(math.prod(x.known.tolist()), x.dtype).reshape((1,) * keepdims)
    chosen = given or axes or (() if noop_with_empty_axes else range(x.rank))
    if (name := node.kind.removeprefix("Reduce")) in _REDUCTIONS:
        return _REDUCTIONS[name](x, chosen, bool(keepdims))
    return x.reduced(name.lower(), chosen, bool(keepdims))


@reads("ArgMax", "ArgMin")
def _position(node: Seen, x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    shape = [1 if at == axis % x.rank else n for at, n in enumerate(x.shape) if keepdims or at != axis % x.rank]
    source = x.cut(axis, None, None, -1) if select_last_index else x
    places = op(node.kind.lower(), source, axis=axis, keepdims=bool(keepdims), gives=shape).astype(INT64)
    return (x.shape[axis] - 1) - places if select_last_index else places


@reads("Hardmax")
def _hardmax(node: Seen, x: Tensor, axis: int | None = None) -> Tensor:
    rows, axis = _with_classes(node, x, axis)
    return (
        binary(
            "equal",
            _position(node._replace(kind="ArgMax"), rows, axis),
            arange(rows.shape[axis]).along(axis, rows.rank),
        )
        .astype(x.dtype)
        .reshape(x.shape)
    )


@reads("Softmax", "LogSoftmax")
def _softmax(node: Seen, x: Tensor, axis: int | None = None) -> Tensor:
    rows, axis = _with_classes(node, x, axis)
    return op("softmax" if node.kind == "Softmax" else "log_softmax", rows, axis=axis).reshape(x.shape)


def _with_classes(node: Seen, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """Before opset 13, they fill all the axes from that one on."""
    if node.opset >= 13:
        return x, -1 if axis is None else axis
    axis = 1 if axis is None else axis
    return x.reshape((*x.shape[:axis], math.prod(x.shape[axis:]))), -1


@reads("TopK", known=(1,))
def _top(
    node: Seen, x: Tensor, count: Any = None, axis: int = -1, largest: int = 1, sorted: int = 1, k: int = 0
) -> Any:
    k = count[0] if count else k
    found = ops("topk", x, axis=axis, k=0 if is_free(k) else k, ret_typ="both", is_ascend=not largest, dtype=INT64)
    return [each.cut(axis, 0, k) for each in found]


@reads("CumSum", known=(1,))
def _running_sum(node: Seen, x: Tensor, axes: Any, exclusive: int = 0, reverse: int = 0) -> Tensor:
    step = -1 if reverse else 1
    sums = op("_np_cumsum", x.cut(axes[0], None, None, step), axis=axes[0], dtype=x.dtype).cut(
        axes[0], None, None, step
    )
    return sums - x if exclusive else sums


@reads("MatMul")
def matmul(node: Seen | None, left: Tensor, right: Tensor) -> Tensor:
    if right.rank == 2 and left.rank > 1 and is_float(left.dtype) and not is_free(right.shape[1]):
        weight = right.transpose([1, 0])
        return op("FullyConnected", left, weight, num_hidden=right.shape[1], no_bias=True, flatten=False)
    rows, columns = left.shape[-2:-1], right.shape[-1:] * (right.rank > 1)
    left, right = left.with_rank(2), right if right.rank > 1 else right.reshape([-1, 1])
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    sides = [side.broadcast((*(batch or (1,)), *side.shape[-2:])) for side in (left, right)]
    return op("batch_dot", *sides).reshape((*batch, *rows, *columns))


@reads("Gemm")
def _gemm(
    node: Seen,
    left: Tensor,
    right: Tensor,
    bias: Any = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left, weight = left.moved(-1, -2) if transA else left, right if transB else right.transpose([1, 0])
    if is_free(weight.shape[0]) or left.rank != 2:
        result = matmul(node, left, weight.transpose([1, 0]))
    elif bias is not None and bias.shape == weight.shape[:1] and alpha == beta == 1:
        return op("FullyConnected", left, weight, bias, num_hidden=weight.shape[0])
    else:
        result = op("FullyConnected", left, weight, num_hidden=weight.shape[0], no_bias=True)
    result = result if alpha == 1 else result * alpha
    return result if bias is None else result + (bias if beta == 1 else bias * beta)


@reads("Einsum")
def _einsum(node: Seen, *operands: Tensor, equation: str) -> Tensor:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms, spare = given.split(","), "".join(sorted(set(string.ascii_letters + string.digits) - set(equation)))
    unnamed = [each.rank - len(term.replace("...", "")) for term, each in zip(terms, operands)]
    batch = spare[: max(unnamed)]
    once = "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    wanted = wanted.replace("...", batch) if arrow else batch + once
    named = [(term.replace("...", batch[len(batch) - count :]), x) for term, x, count in zip(terms, operands, unnamed)]
    (letters, result), *others = [_without_repeats(*each) for each in named]
    for at, (their_letters, other) in enumerate(others):
        later = wanted + "".join(term for term, _ in others[at + 1 :])
        letters, result = _contracted(letters, result, their_letters, other, later)
    letters, result = _summed(letters, result, wanted)
    return result.transpose([*map(letters.index, wanted)])


def _without_repeats(letters: str, x: Tensor) -> tuple[str, Tensor]:
    while repeated := [letter for letter in letters if letters.count(letter) > 1]:
        first, last = letters.index(repeated[0]), letters.rindex(repeated[0])
        places = arange(x.shape[first])
        on_diagonal = binary("equal", places.along(first, x.rank), places.along(last, x.rank))
        letters, x = letters[:last] + letters[last + 1 :], (x * on_diagonal.astype(x.dtype)).reduced("sum", [last])
    return letters, x


def _summed(letters: str, x: Tensor, kept: str) -> tuple[str, Tensor]:
    dropped = [axis for axis, letter in enumerate(letters) if letter not in kept]
    return "".join(letter for letter in letters if letter in kept), x.reduced("sum", dropped)


def _contracted(ours: str, left: Tensor, theirs: str, right: Tensor, later: str) -> tuple[str, Tensor]:
    """As a product of matrices."""
    (ours, left), (theirs, right) = _summed(ours, left, theirs + later), _summed(theirs, right, ours + later)
    batch, depth = ([n for n in ours if n in theirs and (n in later) == is_kept] for is_kept in (True, False))
    rows, columns = [n for n in ours if n not in theirs], [n for n in theirs if n not in ours]

    def arranged(letters: str, x: Tensor, *groups: list[str]) -> Tensor:
        lengths = dict(zip(letters, x.shape))
        turned = x.transpose([letters.index(n) for group in (batch, *groups) for n in group])
        return turned.reshape([*map(lengths.get, batch), *(math.prod(lengths[n] for n in group) for group in groups)])

    product = matmul(None, arranged(ours, left, rows, depth), arranged(theirs, right, depth, columns))
    sides = [left.shape[ours.index(n)] for n in rows] + [right.shape[theirs.index(n)] for n in columns]
    return "".join(batch + rows + columns), product.reshape((*product.shape[:-2], *sides))
