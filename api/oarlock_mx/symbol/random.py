"""`mx.sym.random`: symbols that draw new values at each forward."""

from typing import Any

from oarlock_mx._calling import missing_attribute
from oarlock_mx._sampling import Samplers
from oarlock_mx.symbol.symbol import Symbol

__all__ = ["multinomial", "normal", "randint", "randn", "shuffle", "uniform"]

_samplers = Samplers(Symbol)
normal = _samplers.normal
randint = _samplers.randint
randn = _samplers.randn
shuffle = _samplers.shuffle
uniform = _samplers.uniform
__getattr__ = missing_attribute(__name__)


def multinomial(data: Symbol, shape: Any = None, get_prob: bool = True, dtype: Any = "int32", **kwargs: Any) -> Symbol:
    """As `nd.random.multinomial`, except that MXNet's symbol gives the log-probabilities too unless told not to."""
    return _samplers.multinomial(data, shape, get_prob, dtype=dtype, **kwargs)
