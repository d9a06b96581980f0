"""`mx.nd.random`: random NDArrays."""

from typing import TYPE_CHECKING

from oarlock_mx._calling import missing_attribute, operator_functions
from oarlock_mx._sampling import Samplers
from oarlock_mx.ndarray.ndarray import NDArray, invoke

__all__ = [
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "multinomial",
    "negative_binomial",
    "normal",
    "poisson",
    "randint",
    "randn",
    "shuffle",
    "uniform",
]

_samplers = Samplers(NDArray)
multinomial = _samplers.multinomial
exponential = _samplers.exponential
gamma = _samplers.gamma
generalized_negative_binomial = _samplers.generalized_negative_binomial
negative_binomial = _samplers.negative_binomial
poisson = _samplers.poisson
normal = _samplers.normal
randint = _samplers.randint
randn = _samplers.randn
shuffle = _samplers.shuffle
uniform = _samplers.uniform
_like = {
    name: draw for name, draw in operator_functions(invoke, __name__, "_random_").items() if name.endswith("_like")
}
globals().update(_like)
__all__ += [*_like]
if TYPE_CHECKING:
    from oarlock_mx._stubs.nd_random import *  # noqa: F403
else:
    __getattr__ = missing_attribute(__name__)
