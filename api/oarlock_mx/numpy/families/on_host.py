"""The functions that MXNet leaves to NumPy. They copy to the host, have no gradient, and take no symbols."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLAG_OF_DTYPE, INT64, as_dtype
from oarlock_engine.support.errors import refusal
from oarlock_mx import _tape
from oarlock_mx.context import current_context
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._function import arrays_in, mapped, plain_function
from oarlock_mx.numpy._primitives import constant

_NAMES = """
    allclose apply_along_axis apply_over_axes argpartition array_equal array_equiv choose compress corrcoef correlate
    count_nonzero cov digitize divmod extract flatnonzero float_power frexp genfromtxt heaviside histogram2d
    histogram_bin_edges histogramdd i0 interp intersect1d isclose isin ix_ lexsort min_scalar_type modf nanargmax
    nanargmin nancumprod nancumsum nanmax nanmedian nanmin nanpercentile nanprod nanquantile packbits partition
    piecewise poly polyadd polydiv polyfit polyint polymul polysub promote_types ptp real result_type rollaxis roots
    searchsorted select setdiff1d setxor1d spacing take_along_axis tril_indices_from trim_zeros triu_indices_from
    union1d unpackbits unwrap vander
"""
_OF_LINALG = "cond lstsq matrix_power matrix_rank multi_dot qr"
_NO_LONGER_NUMPYS: dict[str, Callable[..., Any]] = {
    "in1d": lambda ar1, ar2, assume_unique=False, invert=False: np.isin(ar1, ar2, assume_unique, invert).ravel(),
    "msort": lambda a: np.sort(a, axis=0),
    "trapz": np.trapezoid,
}


@plain_function("_on_host")
def on_host(name: str, compute: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """NumPy's result for copies of the arrays, with its own arrays put on their context."""
    arrays = arrays_in([*args, *kwargs.values()])
    if not all(isinstance(each, NDArray) for each in arrays):
        raise TypeError(refusal(f"{name} of symbols") + " Call it outside a hybridized block.")
    if _tape.recording.get() and any(map(_tape.source_of, arrays)):
        raise ValueError(refusal(f"The gradient of {name}") + " Call it outside autograd.record, or detach its inputs.")
    out = kwargs.get("out")
    named = {key: mapped(NDArray.asnumpy, value) for key, value in kwargs.items() if key != "out"}
    with arrays[0].context if arrays else current_context():
        result = _from_host(compute(*mapped(NDArray.asnumpy, list(args)), **named))
    if out is None:
        return result
    for target, values in zip(out, result, strict=True) if isinstance(result, tuple) else [(arrays_in(out)[0], result)]:
        target[...] = values
    return out if isinstance(result, tuple) else arrays_in(out)[0]


def _from_host(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        is_unsigned = value.dtype not in FLAG_OF_DTYPE and value.dtype.kind == "u"
        return constant(value, INT64 if is_unsigned else as_dtype(value.dtype))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_from_host, value))
    return value


def _define(name: str, compute: Callable[..., Any]) -> None:
    plain_function(name)(lambda *args, **kwargs: on_host(name, compute, args, kwargs))


for _name in _NAMES.split():
    _define(_name, getattr(np, _name))
for _name in _OF_LINALG.split():
    _define(f"linalg.{_name}", getattr(np.linalg, _name))
for _name, _compute in _NO_LONGER_NUMPYS.items():
    _define(_name, _compute)
