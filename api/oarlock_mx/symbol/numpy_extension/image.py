"""`mx.sym.npx.image`."""

from typing import Any

from oarlock_mx import _calling
from oarlock_mx.numpy import _function

globals().update(_function.namespace("npx.image.", __name__, is_symbolic=True))
__getattr__: Any = _calling.missing_attribute(__name__)
