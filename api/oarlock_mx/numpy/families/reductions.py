"""Functions that combine the elements along some axes."""

from typing import Any

from oarlock_mx.numpy._dtypes import COUNTED, INEXACT
from oarlock_mx.numpy._function import function
from oarlock_mx.numpy._primitives import primitive
from oarlock_mx.numpy.families.shapes import as_axes


def reduced(operator: str, a: Any, axis: Any, keepdims: bool) -> Any:
    axes = as_axes(axis, a.ndim)
    return primitive(operator, a, axis=axes, keepdims=bool(keepdims)) if axes else a


@function(typing=COUNTED)
def sum_(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return reduced("sum", a, axis, keepdims)


@function(typing=INEXACT)
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return reduced("mean", a, axis, keepdims)
