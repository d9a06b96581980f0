"""`mx.sym.random`: symbols that draw new values at each forward."""

from typing import TYPE_CHECKING, Any

from oarlock_mx._calling import missing_attribute, operator_functions
from oarlock_mx._sampling import Samplers
from oarlock_mx.symbol._indexing import stands_for_array
from oarlock_mx.symbol.symbol import Symbol, compose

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

_samplers = Samplers(Symbol)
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
    name: draw for name, draw in operator_functions(compose, __name__, "_random_").items() if name.endswith("_like")
}
globals().update(_like)
__all__ += [*_like]
if TYPE_CHECKING:
    from oarlock_mx._stubs.sym_random import *  # noqa: F403
else:
    __getattr__ = missing_attribute(__name__)


def multinomial(
    data: Symbol, shape: Any = None, get_prob: bool | None = None, dtype: Any = "int32", **kwargs: Any
) -> Symbol:
    """As `nd.random.multinomial`, except that outside a HybridBlock it gives the log-probabilities too by default."""
    get_prob = not stands_for_array.get() if get_prob is None else get_prob
    return _samplers.multinomial(data, shape, get_prob, dtype=dtype, **kwargs)
