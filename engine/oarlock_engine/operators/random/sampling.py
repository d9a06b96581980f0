"""Operators that draw random values. They draw from the call's key alone, so every device gives the same ones."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from oarlock_engine.ir import keys
from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, INT32, Array, DType, Shape, is_float, widened
from oarlock_engine.ir.operator import Arrays, BackwardReads, Call, Operator, Shapes
from oarlock_engine.ir.registry import register
from oarlock_engine.operators.math.ordering import require_exact_indices
from oarlock_engine.operators.math.sums import accumulator
from oarlock_engine.operators.shape.creation import Source, requested_shape
from oarlock_engine.support.errors import EngineError


def unit_draws(call: Call) -> Array:
    """Uniform in (0, 1). Programs take the logarithm, and a bare float32 draw is 0 once in 17 million."""
    return call.xp.maximum(keys.uniform(call.xp, call.key, call.outputs[0].shape), np.float32(2.0**-25))


def _uniform(call: Call, low: Array | float, high: Array | float) -> Array:
    return low + (high - low) * unit_draws(call).astype(widened(call.outputs[0].dtype), copy=False)


def _normal(call: Call, mean: Array | float, deviation: Array | float) -> Array:
    shape, dtype = call.outputs[0]
    return mean + deviation * keys.normal(call.xp, call.key, shape).astype(widened(dtype), copy=False)


def _words(call: Call, shape: Shape) -> Array:
    """Uniform uint64 values. A float32 draw has 24 random bits, so each is made of three."""
    top, middle, bottom = (keys.uniform(call.xp, call.key, (3, *shape)) * 2.0**24).astype(np.uint64)
    return (top << np.uint64(48)) | (middle << np.uint64(24)) | bottom


def require_float(dtype: DType) -> None:
    if not is_float(dtype):
        raise EngineError(f"it draws floats, so dtype cannot be {dtype}. randint draws integers.")


class Draw(Source):
    is_random = True
    shape: Shape

    def output_shapes(self, shapes: Shapes) -> Shapes:
        return [requested_shape(self.shape)]


@register("_random_uniform", "random_uniform", "uniform")
class RandomUniform(Draw):
    """Values drawn evenly from `low` up to `high`."""

    low: float = 0.0
    high: float = 1.0
    shape: Shape = ()
    dtype: DType = FLOAT32

    def __post_init__(self) -> None:
        require_float(self.dtype)

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_uniform(call, self.low, self.high)]


@register("_random_normal", "random_normal", "normal")
class RandomNormal(Draw):
    """Values drawn from the normal distribution with mean `loc` and standard deviation `scale`."""

    loc: float = 0.0
    scale: float = 1.0
    shape: Shape = ()
    dtype: DType = FLOAT32

    def __post_init__(self) -> None:
        require_float(self.dtype)
        if self.scale < 0:
            raise EngineError(f"scale is a standard deviation and cannot be negative, but it is {self.scale}.")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_normal(call, self.loc, self.scale)]


@register("_random_randint", "random_randint")
class RandomInteger(Draw):
    """Integers drawn evenly from `low` up to, but not including, `high`."""

    low: int
    high: int
    shape: Shape = ()
    dtype: DType = INT32

    def __post_init__(self) -> None:
        if self.dtype.kind not in "iu":
            raise EngineError(f"it draws integers, so dtype cannot be {self.dtype}.")
        if self.low >= self.high:
            raise EngineError(f"low must be less than high, but they are {self.low} and {self.high}.")
        limits = np.iinfo(self.dtype)
        if self.low < limits.min or self.high - 1 > limits.max or self.high - self.low >= 2**64:
            raise EngineError(f"the range from {self.low} up to {self.high} is too wide for {self.dtype}.")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        offsets = _words(call, call.outputs[0].shape) % np.uint64(self.high - self.low)
        return [offsets.astype(np.int64) + np.int64(self.low)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DrawForEach(Operator):
    """Its two inputs hold the parameters of as many distributions, and it draws `shape` values from each."""

    is_random = True

    shape: Shape = ()
    dtype: DType | None = None

    def output_shapes(self, shapes: Shapes) -> Shapes:
        (each,) = super().output_shapes(shapes)
        return [requested_shape(each + self.shape)]

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        dtype = FLOAT32 if self.dtype is None else self.dtype
        require_float(dtype)
        return [dtype]

    def _parameters(self, call: Call, inputs: Arrays) -> Arrays:
        dtype = widened(call.outputs[0].dtype)
        return [array.astype(dtype, copy=False).reshape(array.shape + (1,) * len(self.shape)) for array in inputs]


@register("_sample_uniform", "sample_uniform")
class SampleUniform(DrawForEach):
    """For each pair of `low` and `high`, `shape` values drawn evenly between them."""

    inputs = ("low", "high")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_uniform(call, *self._parameters(call, inputs))]


@register("_sample_normal", "sample_normal")
class SampleNormal(DrawForEach):
    """For each pair of `mu` and `sigma`, `shape` values drawn from that normal distribution."""

    inputs = ("mu", "sigma")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [_normal(call, *self._parameters(call, inputs))]


@register("_shuffle", "shuffle")
class Shuffle(Operator):
    """The input with its first axis in a random order."""

    is_random = same_shape = True

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [inputs[0][call.xp.argsort(_words(call, inputs[0].shape[:1]), kind="stable")]]


@register("_sample_multinomial", "sample_multinomial")
class SampleMultinomial(Operator):
    """`shape` indices drawn from each row of probabilities, and with `get_prob` the logarithms of theirs."""

    is_random = True

    shape: Shape = ()
    get_prob: bool = False
    dtype: DType = INT32
    scatters = True

    def output_names(self) -> Sequence[str]:
        return ("output0", "output1") if self.get_prob else ("output",)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        require_exact_indices(self.dtype, shapes[0][-1])
        return [requested_shape(shapes[0][:-1] + self.shape)] * len(self.output_names())

    def output_dtypes(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [self.dtype, dtypes[0]] if self.get_prob else [self.dtype]

    def differentiable_inputs(self) -> Sequence[bool]:
        return [self.get_prob]

    def backward_reads(self) -> BackwardReads:
        return self._reading("grad", "data", "output0")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        xp, classes = call.xp, inputs[0].shape[-1]
        probabilities = inputs[0].reshape(-1, classes)
        rows = xp.arange(len(probabilities))[:, None]
        totals = xp.cumsum(probabilities, axis=1, dtype=FLOAT64)
        # Row r's cumulative shares run from r to r + 1, so one search serves every row.
        bounds = rows + xp.where(totals > 0, totals / totals[:, -1:], 0)
        points = rows + keys.uniform(xp, call.key, (len(rows), math.prod(self.shape))).astype(FLOAT64)
        found = xp.searchsorted(bounds.ravel(), points.ravel(), side="right").reshape(points.shape)
        drawn = xp.clip(found - rows * classes, 0, classes - 1)
        return [drawn, xp.log(probabilities[rows, drawn])] if self.get_prob else [drawn]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        xp = call.xp
        probabilities = inputs[0].reshape(-1, inputs[0].shape[-1])
        rows = xp.arange(len(probabilities))[:, None]
        drawn = outputs[0].reshape(len(rows), -1).astype(np.int64)
        total = xp.zeros(probabilities.shape, accumulator(probabilities.dtype, drawn.shape[1]))
        xp.add.at(total, (rows, drawn), grads[1].reshape(drawn.shape) / probabilities[rows, drawn])
        return [total]
