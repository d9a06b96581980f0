"""Linear algebra on matrices, and on batches of them."""

from oarlock_mx import _calling
from oarlock_mx.ndarray.ndarray import invoke as _invoke

_operators = _calling.operator_functions(_invoke, __name__, "_linalg_")
globals().update(_operators)
__all__ = [*_operators]
__getattr__ = _calling.missing_attribute(__name__)
