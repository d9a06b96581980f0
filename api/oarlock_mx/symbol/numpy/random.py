"""`mx.sym.np.random`."""

from typing import Any

from oarlock_mx import _calling
from oarlock_mx.numpy import _function

globals().update(_function.namespace("random.", __name__, is_symbolic=True))
__getattr__: Any = _calling.missing_attribute(__name__)
