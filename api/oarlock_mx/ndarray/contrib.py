"""Control flow, and the operators that MXNet kept under `contrib`."""

from typing import TYPE_CHECKING

from oarlock_mx import _calling
from oarlock_mx._composed import Composed as _Composed
from oarlock_mx._finite import isfinite, isinf, isnan
from oarlock_mx.ndarray._control_flow import cond, foreach, while_loop
from oarlock_mx.ndarray._masks import boolean_mask
from oarlock_mx.ndarray.ndarray import NDArray as _NDArray
from oarlock_mx.ndarray.ndarray import invoke as _invoke
from oarlock_mx.ndarray.random import uniform

_operators = _calling.operator_functions(_invoke, __name__, "_contrib_")
del _operators["boolean_mask"]
globals().update(_operators)
_composed = _Composed(_invoke, _NDArray)
BatchNormWithReLU = _composed.BatchNormWithReLU
adamw_update = _composed.adamw_update
mp_adamw_update = _composed.mp_adamw_update
rand_zipfian = _composed.rand_zipfian
multi_adamw_update = _composed.multi_adamw_update
multi_lamb_update = _composed.multi_lamb_update
multi_mp_adamw_update = _composed.multi_mp_adamw_update
multi_mp_lamb_update = _composed.multi_mp_lamb_update
__all__ = [
    "BatchNormWithReLU",
    "adamw_update",
    "mp_adamw_update",
    "rand_zipfian",
    "multi_adamw_update",
    "multi_lamb_update",
    "multi_mp_adamw_update",
    "multi_mp_lamb_update",
    "boolean_mask",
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
    from oarlock_mx._stubs.nd_contrib import *  # type: ignore[assignment]  # noqa: F403
else:
    __getattr__ = _calling.missing_attribute(__name__)
