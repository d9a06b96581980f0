"""`mx.nd`: NDArray, the ways to make one, and a function for every operator."""

import typing as _typing

from oarlock_mx import _calling, _custom, _operand, _placing  # noqa: F401 (_custom registers an operator)
from oarlock_mx.context import current_context as _current_context
from oarlock_mx.ndarray import _internal as _internal
from oarlock_mx.ndarray import contrib as contrib
from oarlock_mx.ndarray import image as image
from oarlock_mx.ndarray import linalg as linalg
from oarlock_mx.ndarray import random as random
from oarlock_mx.ndarray import sparse as sparse
from oarlock_mx.ndarray._cached_op import *  # noqa: F403
from oarlock_mx.ndarray._dlpack import *  # noqa: F403
from oarlock_mx.ndarray._filling import *  # noqa: F403
from oarlock_mx.ndarray._index_keys import *  # noqa: F403
from oarlock_mx.ndarray._partitioning import *  # noqa: F403
from oarlock_mx.ndarray.creation import *  # noqa: F403
from oarlock_mx.ndarray.ndarray import NDArray as NDArray
from oarlock_mx.ndarray.ndarray import invoke as _invoke


def waitall() -> None:
    """Wait for the work of every context."""
    _placing.finish()
    _current_context()._device.synchronize()


globals().update(_calling.operator_functions(_invoke, __name__))
globals().update({name: _operand.binary_function(name) for name in _operand.BINARY})
true_divide = globals()["divide"]
if _typing.TYPE_CHECKING:
    from oarlock_mx._stubs.nd import *  # noqa: F403
else:
    __getattr__ = _calling.missing_attribute(__name__, also_as="gen_op op utils")
