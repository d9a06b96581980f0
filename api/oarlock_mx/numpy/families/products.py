"""Products of vectors, matrices and tensors."""

import math
from typing import Any

import numpy as np

from oarlock_mx.base import MXNetError
from oarlock_mx.numpy._function import function
from oarlock_mx.numpy._primitives import primitive, reshaped
from oarlock_mx.numpy.families.shapes import broadcast_to


@function(operands=2)
def matmul(a: Any, b: Any, out: Any = None) -> Any:
    if not a.ndim or not b.ndim:
        raise MXNetError("matmul does not take scalars. Use *.")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    left, right = a if rows else reshaped(a, (1, *a.shape)), b if columns else reshaped(b, (*b.shape, 1))
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if right.ndim == 2:
        product = primitive("dot", left, right)
    else:
        stacks = (
            each if each.shape[:-2] == batch else broadcast_to(each, batch + each.shape[-2:]) for each in (left, right)
        )
        product = primitive("batch_dot", *(reshaped(each, (math.prod(batch), *each.shape[-2:])) for each in stacks))
    return reshaped(product, batch + rows + columns)
