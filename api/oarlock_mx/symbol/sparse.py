"""`mx.sym.sparse`: the operators that MXNet lists for sparse arrays."""

from oarlock_mx import _calling, _storage
from oarlock_mx.symbol.symbol import compose as _compose

_functions = _storage.listed_functions(_compose, __name__)
globals().update(_functions)
__all__ = [*_functions]
__getattr__ = _calling.missing_attribute(__name__)
