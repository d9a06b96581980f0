"""`mx.np.ndarray`."""

import functools
from typing import Any

import numpy as np

from oarlock_engine.ir.arrays import is_float
from oarlock_engine.support.errors import refusal
from oarlock_mx._operand import Operand
from oarlock_mx._placing import place_of
from oarlock_mx.context import Context, cpu
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.numpy import _protocols
from oarlock_mx.numpy._methods import FUNCTIONS, Methods

_AS_IN_ND = frozenset({"add", "subtract", "multiply", "divide"})
"""On floats of one dtype these need no promotion, so they take `mx.nd`'s shorter path."""


class ndarray(Methods, NDArray):  # type: ignore[misc]
    """An NDArray with NumPy's shapes, dtypes and methods. `mx.nd`'s operators take one too, and then give one."""

    __module__ = "oarlock_mx.numpy"
    __slots__ = ()
    _is_numpy = True
    __array_function__ = _protocols.array_function
    __array_ufunc__ = _protocols.array_ufunc

    @property
    def dtype(self) -> Any:
        return self._stored.dtype

    @property
    def grad(self) -> Any:
        """None if it was attached with "null"."""
        return None if getattr(self._source, "grad_req", None) == "null" else super().grad

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def as_in_ctx(self, ctx: Context) -> Any:
        return self.as_in_context(ctx)

    def astype(  # type: ignore[override]
        self, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        _require_c_order(order)
        dtype = np.float32 if dtype is None else dtype
        if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):  # type: ignore[arg-type]
            raise TypeError(f"{self.dtype} cannot be cast to {np.dtype(dtype)} under the rule {casting!r}.")
        return NDArray.astype(self, dtype, copy)

    def copy(self, order: str = "C") -> Any:
        _require_c_order(order)
        return self.copyto(self._context)

    def reshape_view(self, *shape: Any) -> Any:
        return FUNCTIONS["_reshape_view"](self, shape[0] if len(shape) == 1 else shape)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, kind: Any = None, order: Any = None) -> None:  # type: ignore[override]
        """In place."""
        FUNCTIONS["sort"](self, axis, kind, order).copyto(self)

    def item(self, *args: Any) -> Any:
        return self.asnumpy().item(*args)

    def tolist(self) -> Any:
        return self.asnumpy().tolist()

    def __getitem__(self, key: Any) -> Any:
        """A view if the selection is contiguous, and otherwise a copy."""
        return NDArray.__getitem__(self, _on_host(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        NDArray.__setitem__(self, _on_host(key), value)

    def __contains__(self, value: Any) -> bool:
        return np.asarray(value) in self.asnumpy()

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"Only a scalar of an integer dtype is an index, and this is {self.shape} {self.dtype}.")
        return self.item()

    def __round__(self, ndigits: int = 0) -> Any:
        return FUNCTIONS["around"](self, ndigits)

    def __ceil__(self) -> Any:
        return FUNCTIONS["ceil"](self)

    def __floor__(self) -> Any:
        return FUNCTIONS["floor"](self)

    def __trunc__(self) -> Any:
        return FUNCTIONS["trunc"](self)

    # `**=` is left out. MXNet makes a new array for it, and programs use it on arrays that have gradients.
    __iand__ = functools.partialmethod(NDArray._update, "bitwise_and")
    __ior__ = functools.partialmethod(NDArray._update, "bitwise_or")
    __ixor__ = functools.partialmethod(NDArray._update, "bitwise_xor")
    __ifloordiv__ = functools.partialmethod(NDArray._update, "floor_divide")
    __imatmul__ = functools.partialmethod(NDArray._update, "matmul")

    def _combine(self, operation: str, other: Any, reflected: bool = False) -> Any:
        own, kind = self._stored.dtype, type(other)
        is_alike = kind is float or kind is int or (kind is ndarray and other._stored.dtype == own and other.size)
        if is_alike and operation in _AS_IN_ND and is_float(own) and self.size:
            return Operand._combine(self, operation, other, reflected)
        return Methods._combine(self, operation, other, reflected)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.asnumpy(), self._context)

    def __repr__(self) -> str:
        values = self.asnumpy()
        notes = [f"shape={self.shape}"] * (not self.size and self.shape != (0,))
        notes += [f"dtype={values.dtype}"] * (values.dtype not in (np.float32, np.bool_))
        notes += [f"ctx={self._context}"] * (self._context != cpu())
        return f"array({', '.join([np.array2string(values, separator=', ', prefix='array('), *notes])})"

    def __str__(self) -> str:
        return f"{self.asnumpy()}{'' if self._context == cpu() else f' @{self._context}'}"

    def __format__(self, spec: str) -> str:
        if self.ndim and spec:
            raise TypeError(f"Only a scalar takes the format {spec!r}, and this array has shape {self.shape}.")
        return str(self) if self.ndim else format(self.item(), spec)


ndarray._kind = ndarray


def _require_c_order(order: str) -> None:
    if order not in ("C", "K", "A"):
        raise NotImplementedError(refusal(f"order={order!r}"))


def _on_host(key: Any) -> Any:
    """So that the dtype alone says whether an array is a mask, and True adds an axis."""
    if type(key) is tuple:
        return tuple(np.asarray(item) if isinstance(item, NDArray | bool | np.bool_) else item for item in key)
    return np.asarray(key) if isinstance(key, NDArray | bool | np.bool_) else key


def _restore(values: np.ndarray, context: Context) -> ndarray:
    return ndarray(place_of(context).array(values), context)
