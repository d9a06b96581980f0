"""Batches of csr arrays from LibSVM files."""

import dataclasses
from typing import Any

import numpy as np

from oarlock_engine.data.labels import exact_dtype
from oarlock_engine.data.libsvm import read_libsvm
from oarlock_engine.data.options import parse, require
from oarlock_mx.io._base import DataDesc
from oarlock_mx.io._files import HINTS, FileOptions, MXDataIter, Rows, Selection


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(FileOptions):
    data_libsvm: str
    data_shape: tuple[int, ...]
    label_libsvm: str = "NULL"
    label_shape: tuple[int, ...] = (1,)


class LibSVMIter(MXDataIter):
    """Each line of `data_libsvm` as a row of `data_shape`. Labels start its lines, or are `label_libsvm`'s rows."""

    def __init__(self, **kwargs: Any) -> None:
        options = parse("LibSVMIter", _Options, kwargs, HINTS)
        for name, shape in (("data_shape", options.data_shape), ("label_shape", options.label_shape)):
            require(len(shape) == 1 and shape[0] > 0, f"{name} must be one length from 1 up, not {shape}")
        self._data, labels = read_libsvm(options.data_libsvm, options.data_shape[0], options.dtype)
        self._labels: Any = labels.astype(exact_dtype(labels, options.dtype))
        if options.label_libsvm != "NULL":
            self._labels = read_libsvm(options.label_libsvm, options.label_shape[0], options.dtype)[0]
            counts = len(labels), self._labels.shape[0]
            require(counts[0] == counts[1], f"data_libsvm has {counts[0]} rows, but label_libsvm has {counts[1]}")
        else:
            require(options.label_shape == (1,), "label_shape needs label_libsvm")
        self._rows = options.own_rows(len(labels))
        data, label = (
            DataDesc(name, (options.batch_size, *array.shape[1:]), array.dtype.type)
            for name, array in ((options.data_name, self._data), (options.label_name, self._labels))
        )
        super().__init__(options, data, label)

    def _order(self, epoch: int) -> np.ndarray:
        return self._rows

    def _read(self, selection: Selection) -> Rows:
        rows = selection.rows
        labels = self._labels[rows] if self._labels.ndim == 1 else self._labels.rows(rows)
        return self._data.rows(rows), labels, rows.astype(np.uint64)
