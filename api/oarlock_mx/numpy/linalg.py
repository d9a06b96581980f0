"""`mx.np.linalg`."""

from typing import Any

from oarlock_mx import _calling
from oarlock_mx.numpy import _function, families  # noqa: F401 (they define the functions)

globals().update(_function.namespace("linalg.", __name__))
__getattr__: Any = _calling.missing_attribute(__name__)
