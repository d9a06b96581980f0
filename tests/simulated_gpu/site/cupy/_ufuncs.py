"""Elementwise functions, and the array operators that stand for them."""

import numpy as np

from cupy._array import BFLOAT16, SCALARS, computed, ndarray, require_array, write
from cupy._indexing import combine_at

NAMES = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or bitwise_xor cbrt ceil
    copysign cos cosh deg2rad degrees divide equal exp exp2 expm1 fabs floor floor_divide fmax fmin fmod gcd greater
    greater_equal hypot invert isfinite isinf isnan lcm left_shift less less_equal log log10 log1p log2 logaddexp
    logical_and logical_not logical_or logical_xor maximum minimum mod multiply negative not_equal positive power
    rad2deg radians reciprocal remainder right_shift rint sign signbit sin sinh sqrt square subtract tan tanh
    true_divide trunc
"""
# Atomic operations exist for these dtypes only.
_SCATTER_DTYPES = {"add": "ilqILQefd", "maximum": "ilqILQfd", "minimum": "ilqILQfd"}


class ufunc:
    def __init__(self, name, function, nin):
        self.name = self.__name__ = name
        self.nin = nin
        self._function = function

    def __call__(self, *arguments, out=None, dtype=None, casting="same_kind"):
        operands = arguments[: self.nin]
        if out is None and len(arguments) == self.nin + 1:
            out = arguments[-1]
        elif len(arguments) != self.nin:
            raise TypeError(f"{self.name} takes {self.nin} operands, but got {len(arguments)}.")
        function, options = self._function, {} if dtype is None else {"dtype": dtype}
        if out is None:
            return computed(lambda *values: function(*values, casting=casting, **options), *operands)
        return write(out, lambda target, *values: function(*values, out=target, casting=casting, **options), *operands)

    def at(self, a, indices, b=None):
        if self.name not in _SCATTER_DTYPES:
            raise NotImplementedError(f"`{self.name}.at` is not supported yet")
        if require_array(a).dtype == BFLOAT16 or a.dtype.char not in _SCATTER_DTYPES[self.name]:
            raise TypeError(f"cupy.{self.name}.at does not support {a.dtype}.")
        combine_at(self._function, a, indices, b)


def _counterpart(name):
    function = getattr(np, name)
    return ufunc(function.__name__, function, function.nin)


UFUNCS = {name: _counterpart(name) for name in NAMES.split()}


def _binary_operator(function, reflected=False):
    def apply(array, other):
        # NumPy arrays and lists go on to the function, which refuses them.
        if not isinstance(other, (ndarray, np.ndarray, list, tuple, *SCALARS)):
            return NotImplemented
        return function(other, array) if reflected else function(array, other)

    return apply


def _install_operators():
    arithmetic = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"}
    arithmetic |= {"mod": "remainder", "pow": "power", "lshift": "left_shift", "rshift": "right_shift"}
    arithmetic |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
    for special, name in arithmetic.items():
        function = UFUNCS[name]
        setattr(ndarray, f"__{special}__", _binary_operator(function))
        setattr(ndarray, f"__r{special}__", _binary_operator(function, reflected=True))
        setattr(ndarray, f"__i{special}__", lambda array, other, function=function: function(array, other, array))
    comparisons = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
    for special, name in (comparisons | {"gt": "greater", "ge": "greater_equal"}).items():
        setattr(ndarray, f"__{special}__", _binary_operator(UFUNCS[name]))
    for special, name in {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}.items():
        setattr(ndarray, f"__{special}__", lambda array, function=UFUNCS[name]: function(array))


_install_operators()
