"""`mx.sym.np`: the functions of `mx.np`, which here give symbols even when they are given none."""

from typing import Any

from oarlock_mx import _calling
from oarlock_mx.numpy import CONSTANTS, _function
from oarlock_mx.numpy._symbol import _Symbol as _Symbol
from oarlock_mx.symbol.numpy import linalg as linalg
from oarlock_mx.symbol.numpy import random as random

globals().update(CONSTANTS | _function.namespace("", __name__, is_symbolic=True))
__getattr__: Any = _calling.missing_attribute(__name__)
