"""Batches from CSV files."""

import dataclasses
import math
from typing import Any

import numpy as np

from oarlock_mx._data.options import parse
from oarlock_mx._data.tables import Table
from oarlock_mx.base import MXNetError
from oarlock_mx.io._base import DataDesc
from oarlock_mx.io._files import HINTS, FileOptions, MXDataIter, Rows, Selection


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(FileOptions):
    data_csv: str
    data_shape: tuple[int, ...]
    label_csv: str = "NULL"
    label_shape: tuple[int, ...] = (1,)


class CSVIter(MXDataIter):
    """Each row of `data_csv` as an array of `data_shape`, and likewise for labels, which are zero without a file."""

    def __init__(self, **kwargs: Any) -> None:
        options = parse("CSVIter", _Options, kwargs, HINTS)
        self._data = _table(options.data_csv, "data_shape", options.data_shape)
        self._labels = None
        if options.label_csv != "NULL":
            self._labels = _table(options.label_csv, "label_shape", options.label_shape)
            if len(self._labels) != len(self._data):
                raise MXNetError(
                    f"{self._data.path} has {len(self._data)} rows, but {self._labels.path} has {len(self._labels)}."
                )
        self._rows, self._dtype = options.own_rows(len(self._data)), options.dtype
        label_shape = () if options.label_shape == (1,) else options.label_shape
        self._shapes = (options.batch_size, *options.data_shape), (options.batch_size, *label_shape)
        names = options.data_name, options.label_name
        super().__init__(options, *(DataDesc(*named, self._dtype.type) for named in zip(names, self._shapes)))

    def _order(self, epoch: int) -> np.ndarray:
        return self._rows

    def _read(self, selection: Selection) -> Rows:
        data, label = (
            np.zeros(shape, self._dtype) if table is None else table.read(selection.rows, self._dtype).reshape(shape)
            for table, shape in zip((self._data, self._labels), self._shapes)
        )
        return data, label, selection.rows.astype(np.uint64)


def _table(path: str, option: str, shape: tuple[int, ...]) -> Table:
    table = Table(path)
    if table.width != math.prod(shape) or min(shape, default=1) < 1:
        raise MXNetError(
            f"{table.path}, line {table.first_line}: it has {table.width} value(s), "
            f"but {option} {shape} needs {math.prod(shape)}."
        )
    return table
