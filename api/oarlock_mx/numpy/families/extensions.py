"""The functions of `mx.npx`. Most are `mx.nd`'s operators, and stay ordinary nodes, which infer weights' shapes."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock_engine.ir.arrays import FLOAT32, Shape, as_dtype
from oarlock_engine.ir.registry import OPERATORS
from oarlock_engine.operators.constraints import Constraint
from oarlock_mx.base import ReshapeError
from oarlock_mx.ndarray._masks import boolean_mask
from oarlock_mx.ndarray.ndarray import invoke
from oarlock_mx.numpy._dtypes import BOOL, INEXACT, Typing
from oarlock_mx.numpy._function import function, mapped, plain_function
from oarlock_mx.numpy._methods import FUNCTIONS
from oarlock_mx.numpy._primitives import primitive
from oarlock_mx.numpy.families.shapes import as_shape, broadcast_arrays, broadcast_to, require_c_order
from oarlock_mx.symbol.symbol import Symbol, compose

_SAME_NAME = """
    batch_dot cast erf erfinv gamma gammaln gather_nd log_softmax one_hot pick relu reshape_like shape_array sigmoid
    slice smooth_l1 softmax topk
"""
_OPERATORS = {name: name for name in _SAME_NAME.split()} | {
    "activation": "Activation",
    "arange_like": "_contrib_arange_like",
    "batch_flatten": "Flatten",
    "batch_norm": "BatchNorm",
    "convolution": "Convolution",
    "deconvolution": "Deconvolution",
    "dropout": "Dropout",
    "embedding": "Embedding",
    "fully_connected": "FullyConnected",
    "layer_norm": "LayerNorm",
    "leaky_relu": "LeakyReLU",
    "multibox_detection": "_contrib_MultiBoxDetection",
    "multibox_prior": "_contrib_MultiBoxPrior",
    "multibox_target": "_contrib_MultiBoxTarget",
    "pooling": "Pooling",
    "rnn": "RNN",
    "roi_pooling": "ROIPooling",
    "sequence_mask": "SequenceMask",
}
_OPERATORS |= {f"image.{name.removeprefix('_image_')}": name for name in OPERATORS if name.startswith("_image_")}


def _operator(name: str, operator: str) -> None:
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, Symbol) for each in (*args, *kwargs.values())):
            return compose(operator, args, kwargs, name.rpartition(".")[2]).as_np_ndarray()
        return mapped(lambda each: each.as_np_ndarray(), invoke(operator, args, kwargs))

    call.__doc__ = OPERATORS[operator].__doc__
    plain_function(f"npx.{name}")(call)


for _name, _registered in _OPERATORS.items():
    _operator(_name, _registered)


@function("npx.reshape")
def reshape(a: Any, newshape: Any, reverse: bool = False, order: str = "C") -> Any:
    """A copy. -1 is inferred, -2 keeps an axis, -3 drops one of length 1, -4 keeps the rest, -5 merges two, and -6
    splits one into the two lengths that follow. With `reverse`, the codes are read from the right."""
    require_c_order(order)
    way = -1 if reverse else 1
    shape = _decoded(as_shape(newshape)[::way], a.shape[::way])[::way]
    return FUNCTIONS["reshape"](a, shape)


def _decoded(codes: Shape, shape: Shape) -> Shape:
    found: list[int] = []
    pending, lengths = list(codes), list(shape)
    while pending:
        code = pending.pop(0)
        count = {-4: len(lengths), -5: 2}.get(code, 1)
        taken, lengths = lengths[:count], lengths[count:]
        if code >= -1:
            found.append(code)
        elif len(taken) < count or code < -6 or (code == -3 and taken != [1]):
            raise ReshapeError(f"npx.reshape: the code {code} of {codes} does not fit the shape {shape}.")
        elif code == -6:
            parts, pending = pending[:2], pending[2:]
            found += _split(taken[0], parts)
        elif code != -3:
            found += [math.prod(taken)] if code == -5 else taken
    return tuple(found)


def _split(length: int, parts: Sequence[int]) -> list[int]:
    lengths = [length // max(*parts, 1) if part == -1 else part for part in parts]
    if len(parts) != 2 or max(parts) < 0 or math.prod(lengths) != length:
        raise ReshapeError(f"npx.reshape: an axis of length {length} does not split into {tuple(parts)}.")
    return lengths


@function("npx.constraint_check", typing=Typing(lambda dtype: BOOL))
def constraint_check(x: Any, msg: str = "Constraint violated.") -> Any:
    """True if all of `x` is, and otherwise a ValueError. In a graph it runs only if its result is used."""
    return primitive(Constraint, x, message=msg)


@plain_function("npx.nonzero")
def nonzero(a: Any) -> Any:
    """The coordinates of each element that is not zero, in a row."""
    return FUNCTIONS["_nonzero"](a).T


def masked(rows: Any, mask: Any) -> Any:
    """The rows at which the flattened mask is true."""
    operands = rows, mask.reshape(-1)
    return compose("_contrib_boolean_mask", operands, {}) if isinstance(rows, Symbol) else boolean_mask(*operands)


def _standard(operator: str, shape: Shape) -> Any:
    return primitive(operator, shape=shape, dtype=FLOAT32)


@function("npx.random.uniform_n", operands=2, typing=INEXACT, is_random=True)
def uniform_n(low: Any = 0.0, high: Any = 1.0, batch_shape: Any = None, dtype: Any = None, ctx: Any = None) -> Any:
    """`batch_shape` comes before the shape that `low` and `high` broadcast to."""
    width = high - low
    return low + width * _standard("_random_uniform", _batched(batch_shape, width.shape))


@function("npx.random.normal_n", operands=2, typing=INEXACT, is_random=True)
def normal_n(loc: Any = 0.0, scale: Any = 1.0, batch_shape: Any = None, dtype: Any = None, ctx: Any = None) -> Any:
    """`batch_shape` comes before the shape that `loc` and `scale` broadcast to."""
    loc, scale = broadcast_arrays(loc, scale)
    return loc + scale * _standard("_random_normal", _batched(batch_shape, loc.shape))


def _batched(batch_shape: Any, shape: Shape) -> Shape:
    return shape if batch_shape is None else as_shape(batch_shape) + shape


@function("_bernoulli", typing=INEXACT, is_random=True)
def _bernoulli(given: Any, is_logit: bool, size: Any, ctx: Any = None) -> Any:
    if is_logit:
        chance = primitive("sigmoid", given)
    else:
        chance = given * constraint_check((given >= 0) & (given <= 1), "bernoulli: prob must lie between 0 and 1.")
    shape = chance.shape if size is None else as_shape(size)
    return _standard("_random_uniform", shape) < broadcast_to(chance, shape)


def _bernoulli_by(draw: Any) -> Any:
    def bernoulli(
        prob: Any = None, logit: Any = None, size: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
    ) -> Any:
        """Ones with the probability `prob`, or `sigmoid(logit)`, and otherwise zeros."""
        if (prob is None) == (logit is None):
            raise ValueError("bernoulli takes either prob or logit.")
        drawn = draw(logit if prob is None else prob, prob is None, size, ctx)
        drawn = drawn.astype(as_dtype(FLOAT32 if dtype is None else dtype), copy=False)
        return drawn if out is None else drawn.copyto(out)

    return bernoulli


plain_function("npx.random.bernoulli")(_bernoulli_by(_bernoulli))
symbolic_bernoulli = _bernoulli_by(_bernoulli.on_symbols)
