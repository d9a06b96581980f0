"""The density or probability of samples, under distributions whose parameters are arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from oarlock_engine.ir.arrays import Array, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator, PartialShapes, Shapes
from oarlock_engine.operators.math.sums import total
from oarlock_engine.operators.math.tables import define
from oarlock_engine.operators.math.unary import special_functions
from oarlock_engine.support.errors import EngineError

Logarithm = tuple[Array, Callable[[], Sequence[Any]]]
"""The density's logarithm, and a function that gives its derivatives by the sample and by each parameter."""


class Density(Operator):
    """The sample has the parameters' shape, or further axes that list several samples of each distribution.

    A sample that is a count gets a gradient of zero.
    """

    is_log: bool

    any_dtype = ("sample",)

    logarithm: ClassVar[Callable[..., Logarithm]]
    event_rank: ClassVar[int] = 0
    """The trailing axes of one sample."""

    def expected_shapes(self, shapes: PartialShapes) -> PartialShapes:
        return [shapes[0], *[shapes[1] or shapes[-1]] * (len(shapes) - 1)]

    def _batch(self, shape: Shape) -> Shape:
        return shape[: len(shape) - self.event_rank]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        sample, parameter = shapes[:2]
        samples, batch = self._batch(sample), self._batch(parameter)
        if batch != samples[: len(batch)] or sample[len(samples) :] != parameter[len(batch) :]:
            raise EngineError(
                f"sample {sample} must have the shape of {self.inputs[1]}, {parameter}, or further axes of samples."
            )
        return [samples]

    def _by_distribution(self, call: Call, inputs: Arrays) -> Arrays:
        """Each as (distributions, samples, the elements of one)."""
        shape = call.inputs[1].shape
        count, size = math.prod(self._batch(shape)), math.prod(shape[len(self._batch(shape)) :])
        return [
            array.astype(inputs[1].dtype, copy=False).reshape(count, array.size // max(count * size, 1), size)
            for array in inputs
        ]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        logarithm, _ = type(self).logarithm(call.xp, *self._by_distribution(call, inputs))
        return [logarithm if self.is_log else call.xp.exp(logarithm)]

    def backward(self, call: Call, grads: Arrays, inputs: Arrays, outputs: Arrays) -> Arrays:
        arrays = self._by_distribution(call, inputs)
        grad = (grads[0] if self.is_log else grads[0] * outputs[0]).reshape(*arrays[0].shape[:2], 1)
        of_sample, *others = type(self).logarithm(call.xp, *arrays)[1]()
        return [grad * of_sample, *(total(grad * slope, 1) for slope in others)]


def _times_log(xp: Any, factor: Array, value: Array) -> Array:
    """Zero where the factor is, even beside a value of zero."""
    return factor * xp.log(xp.where(factor == 0, 1, value))


def _uniform(xp: Any, x: Array, low: Array, high: Array) -> Logarithm:
    """As in MXNet, a sample is taken to lie between the bounds."""
    return xp.broadcast_to(-xp.log(high - low), x.shape), lambda: (0, 1 / (high - low), 1 / (low - high))


def _normal(xp: Any, x: Array, mu: Array, sigma: Array) -> Logarithm:
    z = (x - mu) / sigma
    return -z * z / 2 - xp.log(sigma * math.sqrt(2 * math.pi)), lambda: (-z / sigma, z / sigma, (z * z - 1) / sigma)


def _gamma(xp: Any, x: Array, alpha: Array, beta: Array) -> Logarithm:
    special = special_functions(xp)
    logarithm = alpha * xp.log(beta) + _times_log(xp, alpha - 1, x) - beta * x - special.gammaln(alpha)
    return logarithm, lambda: ((alpha - 1) / x - beta, xp.log(beta * x) - special.digamma(alpha), alpha / beta - x)


def _exponential(xp: Any, x: Array, lam: Array) -> Logarithm:
    return xp.log(lam) - lam * x, lambda: (-lam, 1 / lam - x)


def _poisson(xp: Any, x: Array, lam: Array) -> Logarithm:
    special = special_functions(xp)
    logarithm = _times_log(xp, x, lam) - lam - special.gammaln(x + 1)
    return logarithm, lambda: (0, x / lam - 1)


def _negative_binomial(xp: Any, x: Array, k: Array, p: Array) -> Logarithm:
    gammaln, digamma = special_functions(xp).gammaln, special_functions(xp).digamma
    logarithm = gammaln(x + k) - gammaln(x + 1) - gammaln(k) + k * xp.log(p) + _times_log(xp, x, 1 - p)
    return logarithm, lambda: (0, digamma(x + k) - digamma(k) + xp.log(p), k / p - x / (1 - p))


def _generalized_negative_binomial(xp: Any, x: Array, mu: Array, alpha: Array) -> Logarithm:
    k, p = 1 / alpha, 1 / (1 + mu * alpha)
    logarithm, plain_slopes = _negative_binomial(xp, x, k, p)

    def slopes() -> Sequence[Any]:
        _, of_k, of_p = plain_slopes()
        return 0, -of_p * p * p * alpha, -of_p * p * p * mu - of_k * k * k

    return logarithm, slopes


def _dirichlet(xp: Any, x: Array, alpha: Array) -> Logarithm:
    special, whole = special_functions(xp), alpha.sum(axis=2, keepdims=True)
    terms = (_times_log(xp, alpha - 1, x) - special.gammaln(alpha)).sum(axis=2, keepdims=True)
    return terms + special.gammaln(whole), lambda: (
        (alpha - 1) / x,
        xp.log(x) - special.digamma(alpha) + special.digamma(whole),
    )


for _logarithm, _parameters, _what in (
    (_uniform, "low high", "density of each sample, taken to lie between the bounds of a uniform distribution"),
    (_normal, "mu sigma", "normal density of each sample"),
    (_gamma, "alpha beta", "gamma density of each sample, for a shape `alpha` and a rate `beta`"),
    (_exponential, "lam", "exponential density of each sample"),
    (_poisson, "lam", "Poisson probability of each sample"),
    (_negative_binomial, "k p", "negative binomial probability of each sample"),
    (_generalized_negative_binomial, "mu alpha", "negative binomial probability, for a mean and a dispersion"),
    (_dirichlet, "alpha", "Dirichlet density of each sample, which lies along the last axis"),
):
    define(
        Density,
        f"_random_pdf{_logarithm.__name__} random_pdf{_logarithm.__name__}",
        f"The {_what}.",
        inputs=("sample", *_parameters.split()),
        logarithm=_logarithm,
        event_rank=int(_logarithm is _dirichlet),
        __annotations__={"is_log": bool},
        is_log=False,
    )
