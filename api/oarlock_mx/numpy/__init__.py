"""`mx.np`: NumPy's interface, on the engine's operators.

A function is written once, for arrays whose shapes and dtypes are known, with other functions and with `primitive`s.
On arrays it runs at once. On symbols it is one node, and is run on outlines of arrays when a plan is made.

_function    what makes a function of a body, and the table of them
_dtypes      promotion, and the rules that say what a function computes in and gives
_primitives  calling one of the engine's operators, on arrays or outlines
_node        the operator that stands for a call in a graph
_methods     the methods that `_array`, `_symbol` and outlines share
families/    the functions
"""

from typing import Any

import numpy as _numpy

from oarlock_mx import _calling
from oarlock_mx.numpy import _function, _node, families  # noqa: F401 (they register an operator and the functions)
from oarlock_mx.numpy import linalg as linalg
from oarlock_mx.numpy import random as random
from oarlock_mx.numpy._array import ndarray as ndarray

_FROM_NUMPY = """
    bool_ float16 float32 float64 int8 int16 int32 int64 uint8 dtype finfo iinfo e euler_gamma inf nan newaxis pi
    set_printoptions
"""
CONSTANTS: dict[str, Any] = {name: getattr(_numpy, name) for name in _FROM_NUMPY.split()}
CONSTANTS |= {"bool": bool, "NAN": _numpy.nan, "NaN": _numpy.nan, "PINF": _numpy.inf, "NINF": -_numpy.inf}
CONSTANTS |= {"PZERO": 0.0, "NZERO": -0.0}

globals().update(CONSTANTS | _function.namespace("", __name__))
__getattr__: Any = _calling.missing_attribute(__name__, also_as="function_base multiarray stride_tricks utils")
