"""`mx.sym.npx.random`."""

from typing import Any

from oarlock_mx import _calling
from oarlock_mx.numpy import _function
from oarlock_mx.numpy.families.extensions import symbolic_bernoulli

globals().update(_function.namespace("npx.random.", __name__, is_symbolic=True), bernoulli=symbolic_bernoulli)
__getattr__: Any = _calling.missing_attribute(__name__)
