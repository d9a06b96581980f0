"""Which of NumPy's own functions go to `mx.np`'s when they are given its arrays."""

import operator
from typing import Any

import numpy as np

from oarlock_mx.numpy._methods import FUNCTIONS

_DISPATCHERS = type(np.sum)


def _named_like(kind: type) -> list[str]:
    names = (name for name in FUNCTIONS if hasattr(np, name) or name.startswith("linalg."))
    return [name for name in names if isinstance(operator.attrgetter(name)(np), kind)]


_NUMPY_ARRAY_FUNCTION_LIST, _NUMPY_ARRAY_UFUNC_LIST = _named_like(_DISPATCHERS), _named_like(np.ufunc)


def with_array_function_protocol(func: Any) -> Any:
    """It is for code that needs the protocol, which every supported NumPy has."""
    return func


with_array_ufunc_protocol = with_array_function_protocol
