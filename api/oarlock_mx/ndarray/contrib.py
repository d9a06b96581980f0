"""Control flow, and the operators that MXNet kept under `contrib`."""

from typing import TYPE_CHECKING

from oarlock_mx import _calling
from oarlock_mx._finite import isfinite, isinf, isnan
from oarlock_mx.ndarray._control_flow import cond, foreach, while_loop
from oarlock_mx.ndarray._masks import boolean_mask
from oarlock_mx.ndarray.ndarray import invoke as _invoke

_operators = _calling.operator_functions(_invoke, __name__, "_contrib_")
globals().update(_operators)
__all__ = [
    "boolean_mask",
    "cond",
    "foreach",
    "isfinite",
    "isinf",
    "isnan",
    "while_loop",
    *_operators,
]
if TYPE_CHECKING:
    from oarlock_mx._stubs.nd_contrib import *  # noqa: F403
else:
    __getattr__ = _calling.missing_attribute(__name__)
