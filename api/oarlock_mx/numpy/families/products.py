"""Products of vectors, matrices and tensors."""

import collections
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from oarlock_engine.operators.shape.broadcasting import broadcast_shapes
from oarlock_mx._operand import is_number
from oarlock_mx.numpy._function import function
from oarlock_mx.numpy._primitives import primitive, reshaped
from oarlock_mx.numpy.families.diagonals import diagonal
from oarlock_mx.numpy.families.reductions import reduced
from oarlock_mx.numpy.families.shapes import as_axes, flat, permuted, stretched, with_rank

_MOST_OPERANDS = 32
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@function(operands=2)
def matmul(a: Any, b: Any, out: Any = None) -> Any:
    if not a.ndim or not b.ndim:
        raise ValueError("it does not take scalars. Use *.")
    if a.ndim > 1 and b.ndim == 2:
        return primitive("dot", a, b)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    left, right = a if rows else reshaped(a, (1, *a.shape)), b if columns else reshaped(b, (*b.shape, 1))
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if right.ndim == 2:
        product = primitive("dot", left, right)
    else:
        stacks = (stretched(each, batch + each.shape[-2:]) for each in (left, right))
        product = primitive("batch_dot", *(reshaped(each, (math.prod(batch), *each.shape[-2:])) for each in stacks))
    return reshaped(product, batch + rows + columns)


def _contracted(a: Any, b: Any, summed: Sequence[Sequence[int]], batch: Sequence[Sequence[int]] = ((), ())) -> Any:
    """`summed` and `batch` name axes of each. The result has those of the batch, then a's others, and then b's."""
    rows, columns = ([n for n in range(x.ndim) if n not in (*summed[at], *batch[at])] for at, x in enumerate((a, b)))
    if [a.shape[axis] for axis in summed[0]] != [b.shape[axis] for axis in summed[1]]:
        raise ValueError(f"axes {summed[0]} of {a.shape} and {summed[1]} of {b.shape} must have the same lengths.")

    def matrices(x: Any, *groups: Sequence[int]) -> Any:
        lengths = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
        return reshaped(permuted(x, [*itertools.chain(*groups)]), lengths if groups[0] else lengths[1:])

    factors = matrices(a, batch[0], rows, summed[0]), matrices(b, batch[1], summed[1], columns)
    shape = (*(a.shape[axis] for axis in (*batch[0], *rows)), *(b.shape[axis] for axis in columns))
    return reshaped(primitive("batch_dot" if batch[0] else "dot", *factors), shape)


@function(operands=2)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    if not a.ndim or not b.ndim:
        return a * b
    if is_number(axes) and not 0 <= axes <= min(a.ndim, b.ndim):
        raise ValueError(f"{axes} axes cannot be summed over, for shapes {a.shape} and {b.shape}.")
    left, right = (range(-axes, 0), range(axes)) if is_number(axes) else axes
    return _contracted(a, b, (as_axes(left, a.ndim), as_axes(right, b.ndim)))


@function(operands=2)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    if a.ndim and b.ndim in (1, 2):
        return matmul.body(a, b)
    return tensordot.body(a, b, (-1, -2))


@function(operands=2)
def inner(a: Any, b: Any) -> Any:
    return tensordot.body(a, b, (-1, -1))


@function(operands=2)
def vdot(a: Any, b: Any) -> Any:
    return matmul.body(flat(a), flat(b))


@function(operands=2)
def outer(a: Any, b: Any) -> Any:
    return reshaped(a, (a.size, 1)) * flat(b)


@function(operands=2)
def kron(a: Any, b: Any) -> Any:
    pairs = list(zip(with_rank(a, b.ndim).shape, with_rank(b, a.ndim).shape))
    left = reshaped(a, tuple(length for own, _ in pairs for length in (own, 1)))
    right = reshaped(b, tuple(length for _, own in pairs for length in (1, own)))
    return reshaped(left * right, tuple(map(math.prod, pairs)))


class _Labelled(NamedTuple):
    array: Any
    labels: list[Any]
    """One for each axis: a letter, or under an ellipsis a number counted from its end."""

    def axes(self, labels: Sequence[Any]) -> list[int]:
        return [*map(self.labels.index, labels)]

    def only(self, needed: set[Any]) -> "_Labelled":
        """Summed over its other axes."""
        summed = self.axes([label for label in self.labels if label not in needed])
        return _Labelled(reduced("sum", self.array, summed, False), [each for each in self.labels if each in needed])


def _labels(term: str, rank: int | None, hidden: int = 0) -> list[Any]:
    """The output has no `rank` yet, and its ellipsis stands for `hidden` axes."""
    if not (match := _TERM.fullmatch(term)):
        raise ValueError(f"{term!r} must be letters, with at most one ellipsis.")
    before, ellipsis, after = match.groups()
    hidden = hidden if rank is None else rank - len(before + after)
    if hidden < 0 or (hidden and not ellipsis):
        raise ValueError(f"{term!r} does not fit its array's number of axes.")
    return [*before, *range(-hidden, 0), *after]


def _simplified(array: Any, labels: list[Any], lengths: dict[Any, int]) -> _Labelled:
    """With the diagonal of any repeated label, and without the axes along which it is broadcast."""
    while (label := next((each for each in labels if labels.count(each) > 1), None)) is not None:
        first, second = [axis for axis, each in enumerate(labels) if each == label][:2]
        if array.shape[first] != array.shape[second]:
            raise ValueError(f"the axes {label!r} of {array.shape} must have one length.")
        array = diagonal(array, 0, first, second)
        labels = [*(each for axis, each in enumerate(labels) if axis not in (first, second)), label]
    if any(length not in (1, lengths[each]) for each, length in zip(labels, array.shape)):
        raise ValueError(f"an operand of shape {array.shape} does not broadcast with the others.")
    kept = [each for each, length in zip(labels, array.shape) if length == lengths[each]]
    return _Labelled(reshaped(array, tuple(lengths[each] for each in kept)), kept)


@function(operands=("operands",), takes_lists=True)
def einsum(subscripts: str, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    """Matrix products of two operands at a time, the smallest result first, whatever `optimize` says."""
    if not isinstance(subscripts, str):
        raise TypeError("einsum: give the subscripts first, as a string.")
    if len(operands) > _MOST_OPERANDS:
        raise ValueError(f"it takes at most {_MOST_OPERANDS} operands, not {len(operands)}.")
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if len(terms := given.split(",")) != len(operands):
        raise ValueError(f"{subscripts!r} has {len(terms)} term(s), for {len(operands)} operand(s).")
    labels = [_labels(term, each.ndim) for term, each in zip(terms, operands)]
    uses = collections.Counter(itertools.chain(*labels))
    once = "".join(sorted(label for label, count in uses.items() if isinstance(label, str) and count == 1))
    result = _labels(wanted if arrow else f"...{once}", None, sum(isinstance(label, int) for label in uses))
    if len(set(result)) < len(result) or not uses.keys() >= set(result):
        raise ValueError(f"each label of the result, {wanted!r}, must be an operand's, and be there once.")
    lengths = dict.fromkeys(uses, 1)
    for own, each in zip(labels, operands):
        lengths |= {label: length for label, length in zip(own, each.shape) if length != 1}
    pending = [_simplified(each, own, lengths) for each, own in zip(operands, labels)]

    def needed(pair: Sequence[int]) -> set[Any]:
        return set(result).union(*(each.labels for at, each in enumerate(pending) if at not in pair))

    def cost(pair: Sequence[int]) -> tuple[bool, int]:
        left, right = (set(pending[at].labels) for at in pair)
        return not left & right, math.prod(lengths[label] for label in (left | right) & needed(pair))

    while len(pending) > 1:
        pair = min(itertools.combinations(range(len(pending)), 2), key=cost)
        product = _multiplied(pending[pair[0]], pending[pair[1]], needed(pair))
        pending = [*(each for at, each in enumerate(pending) if at not in pair), product]
    last = pending[0].only(set(result))
    return permuted(last.array, last.axes(result))


def _multiplied(left: _Labelled, right: _Labelled, needed: set[Any]) -> _Labelled:
    left, right = left.only(needed | {*right.labels}), right.only(needed | {*left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch, summed = [each for each in shared if each in needed], [each for each in shared if each not in needed]
    axes = ([each.axes(group) for each in (left, right)] for group in (summed, batch))
    others = [label for label in left.labels + right.labels if label not in shared]
    return _Labelled(_contracted(left.array, right.array, *axes), batch + others)
