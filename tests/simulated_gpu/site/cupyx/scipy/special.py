"""Special functions. They compute in float32 or float64 only, so half-precision input comes back wider."""

import numpy as np
import scipy.special
from cupy._array import BFLOAT16
from cupy._ufuncs import ufunc

__all__ = ["digamma", "erf", "erfc", "erfinv", "expit", "gamma", "gammaln", "ndtr", "ndtri"]


def _special(name):
    def function(values, **options):
        values = np.asarray(values)
        is_single = values.dtype in (np.float32, BFLOAT16) or (name == "erfinv" and values.dtype == np.float16)
        return getattr(scipy.special, name)(values.astype(np.float32 if is_single else np.float64), **options)

    return ufunc(name, function, 1)


digamma, erf, erfc, erfinv, expit, gamma, gammaln, ndtr, ndtri = map(_special, __all__)
gammaincc, gammaincinv = (ufunc(name, getattr(scipy.special, name), 2) for name in ("gammaincc", "gammaincinv"))
__all__ += ["gammaincc", "gammaincinv"]
