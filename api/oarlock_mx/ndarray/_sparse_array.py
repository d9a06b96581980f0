"""The sparse kinds of NDArray. What they store is a `Sparse`, which an assignment replaces."""

from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np

from oarlock_engine.formats.params import read_lone_array
from oarlock_engine.ir.arrays import INT64, Array, Spec, as_dtype
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.ir.operator import Arrays
from oarlock_engine.remote.device import Handle, QueuedDevice
from oarlock_engine.runtime.sparse import CSR, DENSE, ROW_SPARSE, Sparse, as_stype, sum_of
from oarlock_mx import _tape
from oarlock_mx._operand import BINARY, is_number
from oarlock_mx._placing import place_of
from oarlock_mx.base import MXNetError, NotSupportedForSparseNDArray
from oarlock_mx.context import Context
from oarlock_mx.ndarray.ndarray import _HOST, NDArray, invoke


@_tape.takes_sparse
def passed_on(grads: Arrays) -> Arrays:
    return grads


class BaseSparseNDArray(NDArray):
    """Made by `mx.nd.sparse`'s functions, `tostype` and some operators."""

    __slots__ = ()
    _is_sparse = True
    _stored: Any

    @property
    def _device(self) -> Device:
        return self._stored.device

    @property
    def _data(self) -> NoReturn:
        raise NotSupportedForSparseNDArray(f"This needs a dense array, not a {self.stype} one. Use tostype('default').")

    @_data.setter
    def _data(self, data: Array) -> None:
        self._stored = as_stype(data, self.stype, data.device if type(data) is Handle else self._context._device)

    def _viewed(self) -> Array:
        return self._stored.dense()

    def _join_queue(self, device: QueuedDevice, roots: dict[Any, Handle]) -> None:
        # In place, since detached arrays share the parts.
        if type((parts := self._stored).values) is not Handle:
            parts.values, parts.device = device.hold(parts.values, Spec.of(parts.values)), device

    def _take(self, source: Any, device: Device) -> None:
        """Hold a copy of a dense or sparse array that is on `device`."""
        parts, own, dtype = as_stype(source, self.stype, device), self._device, self._stored.dtype
        is_fresh = parts is not source and device is own and parts.dtype == dtype
        self._stored = parts if is_fresh else parts.copy(own, dtype)

    def _take_gradient(self, grad: Any, adds: bool) -> None:
        """`grad` is dense, sparse, or None for zero."""
        before, device = self._stored, self._device
        if grad is None:
            self._stored = before if adds else Sparse.zeros(self.stype, self.shape, before.dtype, device)
            return
        self._take(grad.on(device) if isinstance(grad, Sparse) else device.take(grad), device)
        if adds:
            self._stored = sum_of([before, self._stored], device)

    @property
    def data(self) -> NDArray:
        """A copy of the values that it has."""
        self.check_format(full_check=False)
        return self._part(self._stored.values)

    @property
    def indices(self) -> NDArray:
        """A copy of the row of each of a row_sparse array's values, or the column of each of a csr array's."""
        return self._part(self._stored.indices)

    def _part(self, values: Array) -> NDArray:
        return NDArray(self._device.array(values), self._context)

    @property
    def _num_aux(self) -> int:
        return 1 + (self.stype == CSR)

    def asnumpy(self) -> np.ndarray:
        return self._stored.get()

    def check_format(self, full_check: bool = True) -> None:
        """Raise if it was made from indices that were out of range or out of order."""
        if self._stored.flaw and (full_check or self._stored._keys is None):
            raise MXNetError(self._stored.complaint)

    def astype(self, dtype: Any, copy: bool = True) -> NDArray:
        if not copy and as_dtype(dtype) == self._stored.dtype:
            return self
        return self._derived(self._stored.copy(self._device, as_dtype(dtype)), self._context)

    def copyto(self, other: NDArray | Context) -> NDArray:
        if isinstance(other, Context):
            return self._derived(self._stored.copy(place_of(other)), other)
        return super().copyto(other)

    def _derived(self, parts: Sparse, context: Context) -> NDArray:
        result = wrapped(parts, context)
        _tape.record_step([self], [result], passed_on)
        return result

    def detach(self) -> NDArray:
        return type(self)(self._stored, self._context)

    def _as_kind(self, kind: type[NDArray]) -> NDArray:
        return self

    def as_np_ndarray(self) -> NoReturn:
        raise ValueError(f"mx.np has no {self.stype} arrays. Use tostype('default').")

    def _view(self, operator: str, attributes: dict[str, Any]) -> NoReturn:
        raise NotSupportedForSparseNDArray(f"A {self.stype} array has no views. Use tostype('default').")

    def reshape(self, *shape: Any, **kwargs: Any) -> NoReturn:
        self._view("Reshape", kwargs)

    def broadcast_to(self, shape: Sequence[int]) -> NDArray:  # type: ignore[override]
        return self.tostype(DENSE).broadcast_to(shape)

    def __getitem__(self, key: Any) -> NDArray:
        if not _is_all(key):
            raise NotSupportedForSparseNDArray(f"A {self.stype} array takes only [:]. Use retain for some rows.")
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        if not _is_all(key):
            raise NotSupportedForSparseNDArray(f"A {self.stype} array is assigned to as a whole, with [:].")
        if is_number(value) and value == 0:
            value = wrapped(Sparse.zeros(self.stype, self.shape, self._stored.dtype, self._device), self._context)
        elif not isinstance(value, NDArray) or value.shape != self.shape:
            given, value = value, NDArray(self._device.empty(self.shape, self._stored.dtype), self._context)
            value[:] = given
        value.copyto(self)

    def _combine(self, operation: str, other: Any, reflected: bool = False) -> Any:
        """As in MXNet, arithmetic between arrays of one shape is elementwise, which may keep it sparse."""
        if operation in ("add", "subtract", "multiply") and isinstance(other, NDArray) and other.shape == self.shape:
            return invoke(BINARY[operation].elementwise, [other, self] if reflected else [self, other], {})
        return super()._combine(operation, other, reflected)

    def _scale(self, operation: str, other: Any) -> Self:
        """By an array of one value, as in clipping a gradient, without making it dense."""
        if not isinstance(other, NDArray) or other.size != 1 or other._is_sparse or _tape.recording.get():
            return self._update(operation, other)
        if len((parts := self._stored).keys):
            scaled = NDArray(parts.values, self._context)._combine(operation, other.reshape(1))
            with _tape.overwriting(self, [], passed_on):
                self._stored = parts.holding(parts.device.take(scaled._stored))
        return self

    def __imul__(self, other: Any) -> Self:
        return self._scale("multiply", other)

    def __itruediv__(self, other: Any) -> Self:
        return self._scale("divide", other)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self._stored.copy(HOST)
        return _restore, (self.stype, self.shape, parts.keys, parts.values, self._context)

    def __setstate__(self, state: dict[str, Any]) -> None:
        parts = read_lone_array(bytes(state["handle"]), "The pickled NDArray", keeps_sparse=True)
        self._stored = parts.on(place_of(self._context))

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self._context}>"


class RowSparseNDArray(BaseSparseNDArray):
    """An array that stores only some of its rows: `data[i]` is row `indices[i]`, and the others are zero."""

    __slots__ = ()
    stype = ROW_SPARSE

    def retain(self, *args: Any, **kwargs: Any) -> NDArray:
        return invoke("_sparse_retain", [self, *args], kwargs)

    def _table(self) -> Array:
        if not self._stored.is_full:
            self._stored = Sparse.of_table(self._stored.dense(), self._device)
        return self._stored.values


class CSRNDArray(BaseSparseNDArray):
    """A matrix whose row `i` has the `data` from `indptr[i]` to `indptr[i + 1]`, in the columns that `indices` give."""

    __slots__ = ()
    stype = CSR

    @property
    def indptr(self) -> NDArray:
        return self._part(self._stored.indptr)

    def asscipy(self) -> Any:
        from scipy.sparse import csr_matrix

        parts = self._stored.copy(HOST)
        return csr_matrix((parts.values, parts.indices, parts.indptr), shape=self.shape)

    def __getitem__(self, key: Any) -> NDArray:
        """A copy of a range of rows, and perhaps of columns. One row is still a matrix."""
        if _is_all(key):
            return self
        bounds = []
        for item, length in zip(key if isinstance(key, tuple) else (key,), (*self.shape, None)):
            if length is None or not isinstance(item, int | np.integer | slice):
                raise NotSupportedForSparseNDArray(f"A csr array takes a number or a slice for an axis, not {key!r}.")
            chosen = range(length)[item] if isinstance(item, slice) else range(at := range(length)[item], at + 1)
            if chosen.step != 1:
                raise NotSupportedForSparseNDArray("A slice of a csr array cannot have a step.")
            bounds.append((chosen.start, chosen.stop))
        begin, end = zip(*bounds)
        return invoke("slice", [self], {"begin": begin, "end": end})


def wrapped(stored: Any, context: Context = _HOST) -> NDArray:
    """The NDArray for a dense or sparse array."""
    kinds = {DENSE: NDArray, ROW_SPARSE: RowSparseNDArray, CSR: CSRNDArray}
    return kinds[getattr(stored, "stype", DENSE)](stored, context)


def host_indices(indices: Any) -> np.ndarray:
    """A copy, as whole numbers."""
    return np.array(indices.asnumpy() if isinstance(indices, NDArray) else indices).astype(INT64, copy=False)


def _is_all(key: Any) -> bool:
    return isinstance(key, slice) and key == slice(None)


def _restore(stype: str, shape: tuple[int, ...], keys: np.ndarray, values: np.ndarray, context: Context) -> NDArray:
    return wrapped(Sparse(stype, shape, keys, values, HOST).on(place_of(context)), context)
