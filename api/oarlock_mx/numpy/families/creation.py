"""Functions that make arrays."""

from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import FLOAT32, as_dtype
from oarlock_mx.context import current_context
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy._function import function, plain_function
from oarlock_mx.numpy._primitives import constant, primitive
from oarlock_mx.numpy.families.shapes import as_shape, require_c_order


@plain_function()
def array(object: Any, dtype: Any = None, ctx: Any = None) -> Any:
    """A copy. It is float32 unless it is made from an array, whose dtype it keeps."""
    if isinstance(object, NDArray):
        copy = object.as_np_ndarray().copyto(ctx or current_context())
        return copy if dtype is None else copy.astype(dtype, copy=False)
    default = object.dtype if isinstance(object, np.ndarray) and object.dtype != np.float64 else FLOAT32
    with ctx or current_context():
        return constant(object, as_dtype(default if dtype is None else dtype))


def _filled(name: str, operator: str) -> None:
    @function(name, operands=0)
    def body(shape: Any, dtype: Any = None, order: str = "C", ctx: Any = None) -> Any:
        require_c_order(order)
        return primitive(operator, shape=as_shape(shape), dtype=as_dtype(FLOAT32 if dtype is None else dtype))


_filled("zeros", "_zeros")
_filled("empty", "_zeros")
_filled("ones", "_ones")
