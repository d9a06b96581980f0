"""Control flow, and the operators that MXNet kept under `contrib`."""

from typing import TYPE_CHECKING

from oarlock_mx import _calling
from oarlock_mx._composed import Composed as _Composed
from oarlock_mx._finite import isfinite, isinf, isnan
from oarlock_mx.symbol._control_flow import cond, foreach, while_loop
from oarlock_mx.symbol.random import uniform
from oarlock_mx.symbol.symbol import Symbol as _Symbol
from oarlock_mx.symbol.symbol import compose as _compose

_operators = _calling.operator_functions(_compose, __name__, "_contrib_")
globals().update(_operators)
_composed = _Composed(_compose, _Symbol)
BatchNormWithReLU = _composed.BatchNormWithReLU
adamw_update = _composed.adamw_update
mp_adamw_update = _composed.mp_adamw_update
rand_zipfian = _composed.rand_zipfian
__all__ = [
    "BatchNormWithReLU",
    "adamw_update",
    "mp_adamw_update",
    "rand_zipfian",
    "cond",
    "foreach",
    "isfinite",
    "isinf",
    "isnan",
    "uniform",
    "while_loop",
    *_operators,
]
if TYPE_CHECKING:
    from oarlock_mx._stubs.sym_contrib import *  # noqa: F403
else:
    __getattr__ = _calling.missing_attribute(__name__)
