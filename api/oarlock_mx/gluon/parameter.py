"""`mx.gluon.parameter`: a block's weights, and the dict that names them."""

from oarlock_mx.gluon._parameter import Constant, DeferredInitializationError, Parameter
from oarlock_mx.gluon._parameter_dict import ParameterDict

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict"]
