"""Further distributions. They invert their distribution functions, so the work never depends on the values drawn."""

from collections.abc import Callable
from typing import Any, ClassVar

from oarlock_engine.ir import keys
from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, Array, DType, Shape
from oarlock_engine.ir.operator import Arrays, Call, Operator
from oarlock_engine.operators.math.tables import define
from oarlock_engine.operators.math.unary import special_functions
from oarlock_engine.operators.random.sampling import Draw, DrawForEach, require_float, unit_draws
from oarlock_engine.support.errors import EngineError

_RULES: dict[str, Callable[[float], bool]] = {
    "a number": lambda value: True,
    "positive": lambda value: value > 0,
    "zero or more": lambda value: value >= 0,
    "above 0 and at most 1": lambda value: 0 < value <= 1,
}


def _levels(call: Call, count: int = 1) -> Array:
    """`count` arrays of the output's shape, uniform in (0, 1): at either end a quantile may be infinite."""
    return keys.uniform(call.xp, call.key, (count, *call.outputs[0].shape)).astype(FLOAT64) + 2.0**-25


def _poisson_quantile(xp: Any, level: Array, rate: Array) -> Array:
    special = special_functions(xp)
    normal = special.ndtri(level)
    # The normal approximation with its correction for skew is within 8 of the answer, which bisection then finds.
    count = xp.maximum(xp.floor(rate + rate**0.5 * normal + (normal * normal - 1) / 6) - 7, 0)
    for step in (8, 4, 2, 1):
        count += step * (special.gammaincc(count + step, rate) < level)
    return count


def _gamma(call: Call, alpha: Array, beta: Array) -> Array:
    return beta * special_functions(call.xp).gammaincinv(alpha, _levels(call)[0])


def _negative_binomial(call: Call, k: Array, p: Array) -> Array:
    return _poisson_quantile(call.xp, _levels(call, 2)[1], _gamma(call, k, (1 - p) / p))


def _generalized_negative_binomial(call: Call, mu: Array, alpha: Array) -> Array:
    # With no dispersion it is Poisson's, and the gamma's value is not used.
    spread = alpha + (alpha == 0)
    rate = (alpha != 0) * _gamma(call, 1 / spread, spread * mu) + (alpha == 0) * mu
    return _poisson_quantile(call.xp, _levels(call, 2)[1], rate)


class FromNumbers(Operator):
    """Its distribution's parameters are attributes."""

    is_random = True
    rules: ClassVar[dict[str, str]]
    draw: ClassVar[Callable[..., Array]]

    def __post_init__(self) -> None:
        for name, rule in self.rules.items():
            if not _RULES[rule](getattr(self, name)):
                raise EngineError(f"{name} must be {rule}, but it is {getattr(self, name)}.")

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        require_float(call.outputs[0].dtype)
        return [type(self).draw(call, *(getattr(self, name) for name in self.rules))]


class OfShape(FromNumbers, Draw):
    pass


class FromArrays(DrawForEach):
    draw: ClassVar[Callable[..., Array]]

    def forward(self, call: Call, inputs: Arrays) -> Arrays:
        return [type(self).draw(call, *(array.astype(FLOAT64) for array in self._parameters(call, inputs)))]


def _members(draw: Callable[..., Array], parameters: dict[str, tuple[float, str]], **types: Any) -> dict[str, Any]:
    return {
        "draw": draw,
        "rules": {name: rule for name, (_, rule) in parameters.items()},
        "__annotations__": dict.fromkeys(parameters, float) | types,
        **{name: default for name, (default, _) in parameters.items()},
    }


def _like(name: str, words: str, draw: Callable[..., Array], **parameters: tuple[float, str]) -> None:
    define(FromNumbers, f"_random_{name}_like", f"{words}, in the shape of the input.", **_members(draw, parameters))


def _family(name: str, words: str, draw: Callable[..., Array], **parameters: tuple[float, str]) -> None:
    """Define a distribution's three operators. Each parameter has a default and a rule."""
    members = _members(draw, parameters, shape=Shape, dtype=DType)
    define(OfShape, f"_random_{name} random_{name}", f"{words}.", **members, shape=(), dtype=FLOAT32)
    summary = f"{words}: `shape` of them for each value of the inputs."
    define(FromArrays, f"_sample_{name} sample_{name}", summary, draw=draw, inputs=tuple(parameters))
    _like(name, words, draw, **parameters)


# fmt: off
_like("uniform", "Uniform values",
      lambda call, low, high: low + (high - low) * unit_draws(call),
      low=(0.0, "a number"), high=(1.0, "a number"))
_like("normal", "Normal values",
      lambda call, loc, scale: loc + scale * keys.normal(call.xp, call.key, call.outputs[0].shape),
      loc=(0.0, "a number"), scale=(1.0, "zero or more"))
_family("exponential", "Exponential values of rate `lam`", lambda call, lam: -call.xp.log(_levels(call)[0]) / lam,
        lam=(1.0, "positive"))
_family("gamma", "Gamma values of shape `alpha` and scale `beta`", _gamma,
        alpha=(1.0, "positive"), beta=(1.0, "positive"))
_family("poisson", "Poisson counts of mean `lam`", lambda call, lam: _poisson_quantile(call.xp, _levels(call)[0], lam),
        lam=(1.0, "zero or more"))
_family("negative_binomial", "Counts of failures before `k` successes of chance `p`", _negative_binomial,
        k=(1.0, "positive"), p=(1.0, "above 0 and at most 1"))
_family("generalized_negative_binomial", "Negative binomial counts of mean `mu` and dispersion `alpha`",
        _generalized_negative_binomial, mu=(1.0, "zero or more"), alpha=(1.0, "zero or more"))
# fmt: on
