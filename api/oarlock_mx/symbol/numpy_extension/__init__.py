"""`mx.sym.npx`: the functions of `mx.npx` that build a graph."""

from typing import Any

from oarlock_mx import _calling
from oarlock_mx.numpy import _function
from oarlock_mx.symbol.numpy_extension import image as image
from oarlock_mx.symbol.numpy_extension import random as random

globals().update(_function.namespace("npx.", __name__, is_symbolic=True))
__getattr__: Any = _calling.missing_attribute(__name__)
