"""`mx.sym`: Symbol, the ways to make one, and a function for every operator."""

import typing as _typing

from oarlock_mx import _calling, _operand
from oarlock_mx.symbol import _internal as _internal
from oarlock_mx.symbol import contrib as contrib
from oarlock_mx.symbol import image as image
from oarlock_mx.symbol import linalg as linalg
from oarlock_mx.symbol import random as random
from oarlock_mx.symbol import sparse as sparse
from oarlock_mx.symbol._partitioning import *  # noqa: F403
from oarlock_mx.symbol._positional import compose_named as _compose
from oarlock_mx.symbol.creation import *  # noqa: F403
from oarlock_mx.symbol.symbol import *  # noqa: F403

globals().update(_calling.operator_functions(_compose, __name__))
globals().update({name: _operand.binary_function(name, broadcasts=True) for name in _operand.BINARY})
# MXNet has these four, and its files name their elementwise operators.
globals().update({name: _operand.binary_function(name) for name in ("power", "maximum", "minimum", "hypot")})
true_divide = globals()["divide"]
pow = globals()["power"]
if _typing.TYPE_CHECKING:
    from oarlock_mx._stubs.sym import *  # noqa: F403
else:
    __getattr__ = _calling.missing_attribute(__name__, also_as="gen_op op")
