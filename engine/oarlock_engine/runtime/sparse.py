"""Sparse arrays as dense parts: sorted keys on the host, and a value for each on a device.

A `row_sparse` array's key is a row's number, and its value that row. A `csr` array's key is an element's flat position.
Since the keys are on the host, every length is known there, and a queued device needs no shapes that values decide.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil

from oarlock_engine.ir.arrays import FLOAT32, FLOAT64, INT64, Array, DType, Shape, Spec, is_float, widened
from oarlock_engine.ir.devices import HOST, Device
from oarlock_engine.operators.math.sums import scattered
from oarlock_engine.support.errors import EngineError

DENSE, ROW_SPARSE, CSR = STYPES = ("default", "row_sparse", "csr")
"""In the order of their numbers in files."""
_SURELY_FITS = 2**28


def keyed_shape(stype: str, shape: Shape) -> Shape:
    """The shape in which the first axis is indexed by keys."""
    return (math.prod(shape),) if stype == CSR else shape


class Sparse:
    """Its keys never change, and may be shared."""

    is_handle = True
    """A device that is given it in place of an array asks it to `get` one."""
    flaw: str | None = None
    """What was wrong with the indices that it was made from."""

    def __init__(self, stype: str, shape: Shape, keys: np.ndarray, values: Array, device: Device) -> None:
        self.stype, self.shape, self.values, self.device = stype, shape, values, device
        self._keys: np.ndarray | None = keys

    @classmethod
    def zeros(cls, stype: str, shape: Shape, dtype: DType, device: Device) -> "Sparse":
        if stype == CSR and (len(shape) != 2 or math.prod(shape) >= 2**63):
            raise ValueError(f"A csr array is a matrix of under 2**63 elements, so it cannot have shape {shape}.")
        if not shape or min(shape) < 0:
            raise ValueError(f"A {stype} array cannot have shape {shape}.")
        return cls(stype, shape, np.empty(0, INT64), device.zeros((0, *keyed_shape(stype, shape)[1:]), dtype), device)

    @classmethod
    def of_dense(cls, stype: str, array: Array, device: Device) -> "Sparse":
        """Those of its rows or elements that are not zero."""
        blank = cls.zeros(stype, array.shape, array.dtype, device)
        keys = device.ask(_nonzero_keys, array, keyed_shape(stype, array.shape))()
        return blank.holding(values_at(array, keys, device, stype), keys)

    @classmethod
    def of_table(cls, table: Array, device: Device) -> "Sparse":
        """Every row of it, in its memory."""
        return cls(ROW_SPARSE, table.shape, np.arange(table.shape[0]), table, device)

    @classmethod
    def of_terms(cls, stype: str, shape: Shape, keys: np.ndarray, values: Array, device: Device) -> "Sparse":
        """The keys may come in any order, and the values of equal ones are added."""
        blank = cls.zeros(stype, shape, values.dtype, device)
        each = blank.values.shape[1:]
        if values.shape == (len(keys), *each) and _ascends(keys):
            return blank.holding(values, keys)
        distinct, slots = np.unique(keys, return_inverse=True)
        return blank.holding(sums_by_slot(device, values, slots, (len(distinct), *each)), distinct)

    @classmethod
    def of_indices(
        cls, shape: Shape, values: Array, indices: np.ndarray, indptr: np.ndarray | None, device: Device
    ) -> "Sparse":
        """From MXNet's parts. Indices out of order are sorted. With other faults it can be made, but not used."""
        stype, keys, flaw = ROW_SPARSE if indptr is None else CSR, indices, None
        blank = cls.zeros(stype, shape, values.dtype, device)
        if indices.ndim != 1 or values.shape != (len(indices), *blank.values.shape[1:]):
            flaw = f"its data has shape {values.shape}, and its indices {indices.shape}"
        elif len(indices) and not 0 <= indices.min() <= indices.max() < shape[stype == CSR]:
            flaw = f"its indices must be from 0 to below {shape[stype == CSR]}"
        elif indptr is not None:
            if indptr.shape != (shape[0] + 1,) or indptr[0] or indptr[-1] != len(keys) or (np.diff(indptr) < 0).any():
                flaw = f"its indptr must be {shape[0] + 1} numbers that rise from 0 to {len(keys)}"
            else:
                keys = np.repeat(np.arange(shape[0]) * shape[1], np.diff(indptr)) + indices
        if flaw:
            blank._keys, blank.flaw = None, flaw
            return blank
        made = cls.of_terms(stype, shape, keys, values, device)
        made.flaw = None if _ascends(keys) else "its indices were not in rising order"
        return made

    @property
    def keys(self) -> np.ndarray:
        if self._keys is None:
            raise EngineError(self.complaint)
        return self._keys

    @property
    def complaint(self) -> str:
        return f"A {self.stype} array of shape {self.shape} is malformed: {self.flaw}."

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_full(self) -> bool:
        return len(self.keys) == keyed_shape(self.stype, self.shape)[0]

    @property
    def indices(self) -> np.ndarray:
        return self.keys % max(self.shape[1], 1) if self.stype == CSR else self.keys

    @functools.cached_property
    def indptr(self) -> np.ndarray:
        return np.searchsorted(self.keys, np.arange(self.shape[0] + 1) * self.shape[1])

    @functools.cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Those that have entries, and each entry's place among them."""
        return np.unique(self.indices, return_inverse=True)

    def holding(self, values: Array, keys: np.ndarray | None = None, shape: Shape | None = None) -> "Sparse":
        return Sparse(self.stype, shape or self.shape, self.keys if keys is None else keys, values, self.device)

    def on(self, device: Device) -> "Sparse":
        return self if device is self.device else self.copy(device)

    def copy(self, device: Device, dtype: DType | None = None) -> "Sparse":
        return Sparse(self.stype, self.shape, self.keys, device.array(self.values, dtype), device)

    def dense(self) -> Array:
        """A new array on its device."""
        spec = Spec(self.shape, self.dtype)
        # Whatever is computed from it needs as much again.
        may_not_fit = spec.nbytes > _SURELY_FITS and self.device.kind == "cpu" and not self.is_full
        if may_not_fit and 2 * spec.nbytes > (free := psutil.virtual_memory().available):
            raise EngineError(
                f"This needs a {self.stype} array of shape {self.shape} as a dense one, of "
                f"{spec.nbytes / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB are free. "
                "docs/sparse.md lists the operators that keep it sparse."
            )
        shape = keyed_shape(self.stype, self.shape)
        return self.device.run(_spread, self.values, None if self.is_full else self.keys, shape, spec, gives=spec)

    def get(self) -> np.ndarray:
        return self.on(HOST).dense()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.get(), dtype)

    def rows(self, chosen: np.ndarray) -> "Sparse":
        """A csr array of these of its rows."""
        starts, width = self.indptr[chosen], self.shape[1]
        counts = self.indptr[chosen + 1] - starts
        places = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        keys = self.keys[places] + np.repeat((np.arange(len(chosen)) - chosen) * width, counts)
        return self.holding(values_at(self.values, places, self.device), keys, (len(chosen), width))

    def times(self, other: Any, device: Device) -> Array:
        """A csr array's product with an array on `device`, of which it reads only the rows that it needs."""
        used = values_at(other, self._columns[0], device)
        return self._product(used, False, (self.shape[0], *other.shape[1:]), device)

    def transposed_times(self, other: Array, device: Device) -> "Sparse":
        """It has a row for each of this csr array's columns that has an entry."""
        used, each = self._columns[0], other.shape[1:]
        values = self._product(other, True, (len(used), *each), device)
        return Sparse(ROW_SPARSE, (self.shape[1], *each), used, values, device)

    def _product(self, other: Array, transposes: bool, shape: Shape, device: Device) -> Array:
        (used, columns), spec = self._columns, Spec(shape, other.dtype)
        if not len(used) or not spec.size:
            return device.zeros(*spec)
        matrix = device.take(self.values), columns, self.indptr, len(used)
        return device.run(_product, *matrix, other, transposes, shape, gives=spec)


def densely(array: Any, device: Device) -> Array:
    """For reading on `device`."""
    return array.on(device).dense() if isinstance(array, Sparse) else device.take(array)


def as_stype(array: Any, stype: str, device: Device) -> Any:
    """A dense or sparse array on `device`. It is copied only if its storage changes."""
    if (array.stype if isinstance(array, Sparse) else DENSE) == stype:
        return array
    dense = densely(array, device)
    return dense if stype == DENSE else Sparse.of_dense(stype, dense, device)


def values_at(source: Any, keys: np.ndarray, device: Device, stype: str = ROW_SPARSE) -> Array:
    """What a dense or sparse array on `device` has at keys of this `stype`, in any order, as a new array."""
    shape, absent = keyed_shape(stype, source.shape), None
    spec = Spec((*keys.shape, *shape[1:]), source.dtype)
    if isinstance(source, Sparse) and source.stype != stype:
        source = source.dense()
    elif isinstance(source, Sparse):
        if not len(source.keys):
            return device.zeros(*spec)
        if not source.is_full:
            places = np.searchsorted(source.keys, keys).clip(max=len(source.keys) - 1)
            keys, absent = places, np.flatnonzero(source.keys[places] != keys)
        source, shape = source.values, source.values.shape
    if not spec.size:
        return device.zeros(*spec)
    return device.run(_gathered, source, shape, keys.ravel(), absent, spec.shape, gives=spec)


def retained(source: Any, rows: np.ndarray, device: Device) -> Sparse:
    """A copy of those of these rows that it has."""
    keys = np.unique(rows)
    if len(keys) and not 0 <= keys[0] <= keys[-1] < source.shape[0]:
        raise EngineError(f"Rows from {keys[0]} to {keys[-1]} were asked of an array of shape {source.shape}.")
    if isinstance(source, Sparse) and source.stype == ROW_SPARSE and not source.is_full:
        keys = np.intersect1d(keys, source.keys, assume_unique=True)
    return Sparse(ROW_SPARSE, source.shape, keys, values_at(source, keys, device), device)


def joined(device: Device, arrays: Sequence[Array]) -> Array:
    """Along the first axis."""
    spec = Spec((sum(each.shape[0] for each in arrays), *arrays[0].shape[1:]), arrays[0].dtype)
    return device.run(_joined, [*map(device.take, arrays)], gives=spec)


def sum_of(terms: Sequence[Sparse], device: Device) -> Sparse:
    """Of one storage and shape, from any devices. It has every key that a term has, and values of its own."""
    keys, values = np.concatenate([term.keys for term in terms]), joined(device, [term.values for term in terms])
    return Sparse.of_terms(terms[0].stype, terms[0].shape, keys, values, device)


def sums_by_slot(device: Device, values: Array, slots: np.ndarray, shape: Shape) -> Array:
    """An array of `shape`, each of whose rows is the sum of the values that `slots` sends to it."""
    spec = Spec(shape, values.dtype)
    return device.run(_sums, values, slots, shape, gives=spec) if len(slots) else device.zeros(*spec)


def put_rows(device: Device, tables: Sequence[Array], keys: np.ndarray, rows: Sequence[Array]) -> None:
    """In the process that has the device."""
    places = device.take(keys)
    for table, own in zip(tables, rows, strict=True):
        table[places] = own


def _ascends(keys: np.ndarray) -> bool:
    return bool((keys[1:] > keys[:-1]).all())


def _nonzero_keys(device: Device, array: Array, shape: Shape) -> np.ndarray:
    is_set = (array != 0).reshape(shape[0], math.prod(shape[1:]))
    return np.flatnonzero(device.to_host(is_set.any(axis=1)))


def _spread(device: Device, values: Array, keys: np.ndarray | None, shape: Shape, spec: Spec) -> Array:
    if keys is None:
        return device.array(values).reshape(spec.shape)
    dense = device.xp.zeros(shape, spec.dtype)
    dense[device.take(keys)] = values
    return dense.reshape(spec.shape)


def _gathered(
    device: Device, source: Array, shape: Shape, keys: np.ndarray, absent: np.ndarray | None, result: Shape
) -> Array:
    values = source.reshape(shape).take(device.take(keys), axis=0)
    if absent is not None and len(absent):
        values[device.take(absent)] = 0
    return values.reshape(result)


def _joined(device: Device, arrays: Sequence[Array]) -> Array:
    return device.xp.concatenate([each.astype(arrays[0].dtype, copy=False) for each in arrays])


def _sums(device: Device, values: Array, slots: np.ndarray, shape: Shape) -> Array:
    terms = values.reshape(len(slots), math.prod(shape[1:])).astype(widened(values.dtype), copy=False)
    return scattered(device.xp, shape[0], device.take(slots), terms).astype(values.dtype, copy=False).reshape(shape)


def _product(
    device: Device,
    values: Array,
    columns: np.ndarray,
    indptr: np.ndarray,
    width: int,
    other: Array,
    transposes: bool,
    shape: Shape,
) -> Array:
    if device.xp is np:
        from scipy.sparse import csr_matrix
    else:
        from cupyx.scipy.sparse import csr_matrix

    dtype = FLOAT32 if is_float(other.dtype) and other.dtype != FLOAT64 else FLOAT64
    # cuSPARSE takes only these.
    indices = (device.take(each.astype(np.int32 if len(columns) < 2**31 else INT64)) for each in (columns, indptr))
    matrix = csr_matrix((values.astype(dtype, copy=False), *indices), shape=(len(indptr) - 1, width))
    result = (matrix.T if transposes else matrix) @ other.reshape(other.shape[0], -1).astype(dtype, copy=False)
    return device.contiguous(result.astype(other.dtype, copy=False)).reshape(shape)
