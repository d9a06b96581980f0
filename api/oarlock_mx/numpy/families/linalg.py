"""The functions of `mx.np.linalg`."""

import math
from typing import Any

from oarlock_engine.ir.arrays import FLOAT64, is_float
from oarlock_engine.operators.linalg.solvers import Eigenvectors, SingularValues, Solve
from oarlock_engine.operators.shape.broadcasting import broadcast_shapes
from oarlock_mx.numpy._dtypes import INEXACT, Typing
from oarlock_mx.numpy._function import as_array, function
from oarlock_mx.numpy._primitives import primitive, reshaped
from oarlock_mx.numpy.families.elementwise import choose
from oarlock_mx.numpy.families.reductions import reduced
from oarlock_mx.numpy.families.shapes import as_axes, cut, permuted, stretched

_DOUBLED = Typing(lambda dtype: dtype if is_float(dtype) else FLOAT64)


def _transposed(matrices: Any) -> Any:
    return primitive("SwapAxis", matrices, dim1=-1, dim2=-2)


@function("linalg.norm", typing=INEXACT)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    ord = float(ord) if ord in ("inf", "-inf") else ord
    axes = as_axes(axis, x.ndim)
    if ord is None or (ord, len(axes)) in (("fro", 2), ("f", 2), (2, 1)):
        return primitive("norm", x, axis=axes, keepdims=bool(keepdims)) if axes else abs(x)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(abs(x), ord, axes[0], keepdims)
    if len(axes) != 2 or ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"there is no norm with ord={ord!r} over {len(axes)} axes.")
    others = [each for each in range(x.ndim) if each not in axes]
    matrices = permuted(x, [*others, *axes])
    if ord in ("nuc", 2, -2):
        parts = primitive(SingularValues, matrices)[1]
    else:
        parts = reduced("sum", abs(matrices), -2 if abs(ord) == 1 else -1, False)
    found = reduced("sum" if ord == "nuc" else "max" if ord > 0 else "min", parts, -1, False)
    return reshaped(found, tuple(1 if at in axes else n for at, n in enumerate(x.shape))) if keepdims else found


def _vector_norm(sizes: Any, ord: float, axis: int, keepdims: bool) -> Any:
    if math.isinf(ord):
        return reduced("max" if ord > 0 else "min", sizes, axis, keepdims)
    if ord == 0:
        return (sizes != 0).sum(axis, keepdims=keepdims)
    if ord == 1:
        return reduced("sum", sizes, axis, keepdims)
    return reduced("sum", sizes**ord, axis, keepdims) ** (1 / ord)


@function("linalg.cholesky", typing=_DOUBLED)
def cholesky(a: Any) -> Any:
    return primitive("_linalg_potrf", a)


@function("linalg.inv", typing=_DOUBLED)
def inv(a: Any) -> Any:
    return primitive("_linalg_inverse", a)


@function("linalg.det", typing=_DOUBLED)
def det(a: Any) -> Any:
    return primitive("_linalg_det", a)


@function("linalg.slogdet", typing=_DOUBLED, outputs=lambda arguments: 2)
def slogdet(a: Any) -> Any:
    return primitive("_linalg_slogdet", a)


@function("linalg.svd", typing=_DOUBLED, outputs=lambda arguments: 3)
def svd(a: Any) -> Any:
    """NumPy's with `full_matrices=False`."""
    return tuple(primitive(SingularValues, a))


@function("linalg.pinv", typing=_DOUBLED)
def pinv(a: Any, rcond: Any = 1e-15, hermitian: bool = False) -> Any:
    left, values, right = primitive(SingularValues, a)
    rcond = as_array(rcond, a.dtype)
    is_kept = values > reshaped(rcond, (*rcond.shape, 1)) * cut(values, values.ndim - 1, 0, 1)
    inverses = is_kept / choose(values, 1, is_kept)
    return _transposed(left @ (reshaped(inverses, (*inverses.shape, 1)) * right))


@function("linalg.solve", operands=2, typing=_DOUBLED)
def solve(a: Any, b: Any) -> Any:
    """With one axis fewer than `a`, `b` holds vectors."""
    are_vectors = b.ndim in (1, a.ndim - 1)
    b = reshaped(b, (*b.shape, 1)) if are_vectors else b
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    found = primitive(Solve, *(stretched(each, batch + each.shape[-2:]) for each in (a, b)))
    return reshaped(found, found.shape[:-1]) if are_vectors else found


@function("linalg.tensorinv", typing=_DOUBLED)
def tensorinv(a: Any, ind: int = 2) -> Any:
    if ind < 1:
        raise ValueError(f"ind must be positive, but it is {ind}.")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return reshaped(inv(reshaped(a, (math.prod(rows), math.prod(columns)))), columns + rows)


@function("linalg.tensorsolve", operands=2, typing=_DOUBLED)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    last = () if axes is None else as_axes(axes, a.ndim)
    a = permuted(a, [*(axis for axis in range(a.ndim) if axis not in last), *last])
    return reshaped(solve(reshaped(a, (b.size, b.size)), reshaped(b, (b.size,))), a.shape[b.ndim - a.ndim :])


@function("linalg.eig", typing=_DOUBLED, outputs=lambda arguments: 2)
def eig(a: Any) -> Any:
    return tuple(primitive(Eigenvectors, a))


@function("linalg.eigvals", typing=_DOUBLED)
def eigvals(a: Any) -> Any:
    return primitive(Eigenvectors, a)[0]


@function("linalg.eigh", typing=_DOUBLED, outputs=lambda arguments: 2)
def eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}.")
    rows, values = primitive("_linalg_syevd", a if UPLO == "L" else _transposed(a))
    return values, _transposed(rows)


@function("linalg.eigvalsh", typing=_DOUBLED)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO)[0]
