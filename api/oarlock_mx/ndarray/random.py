"""`mx.nd.random`: random NDArrays."""

from oarlock_mx._calling import missing_attribute
from oarlock_mx._sampling import Samplers
from oarlock_mx.ndarray.ndarray import NDArray

__all__ = ["multinomial", "normal", "randint", "randn", "shuffle", "uniform"]

_samplers = Samplers(NDArray)
multinomial = _samplers.multinomial
normal = _samplers.normal
randint = _samplers.randint
randn = _samplers.randn
shuffle = _samplers.shuffle
uniform = _samplers.uniform
__getattr__ = missing_attribute(__name__)
