"""`mx.gluon.parameter`: a block's weights, and the dict that names them."""

from oarlock_mx._shape_mode import shape_is_known
from oarlock_mx.gluon._parameter import Constant, DeferredInitializationError, Parameter
from oarlock_mx.gluon._parameter_dict import ParameterDict
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.symbol.symbol import Symbol

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "shape_is_known", "tensor_types"]

tensor_types = (Symbol, NDArray)
