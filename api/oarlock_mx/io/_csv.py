"""Batches from CSV files."""

import dataclasses
import math
from typing import Any

import numpy as np

from oarlock_engine.data.options import parse
from oarlock_engine.data.tables import Table
from oarlock_mx.base import MXNetError
from oarlock_mx.io._base import DataDesc
from oarlock_mx.io._files import HINTS, FileOptions, MXDataIter, Rows, Selection


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options(FileOptions):
    data_csv: str
    data_shape: tuple[int, ...]
    label_csv: str = "NULL"
    label_shape: tuple[int, ...] = (1,)
    encoding: str = ""


class CSVIter(MXDataIter):
    """Each row of `data_csv` as an array of `data_shape`, and likewise for labels, which are zero without a file."""

    def __init__(self, **kwargs: Any) -> None:
        options = parse("CSVIter", _Options, kwargs, HINTS)
        self._data, self._labels = Table(options.data_csv, encoding=options.encoding), None
        self._data.load(options.dtype, data=_columns(self._data, "data_shape", options.data_shape))
        self._label_dtype = options.dtype
        if options.label_csv != "NULL":
            self._labels = Table(options.label_csv, encoding=options.encoding)
            self._labels.load(options.dtype, labels=_columns(self._labels, "label_shape", options.label_shape))
            if len(self._labels) != len(self._data):
                raise MXNetError(
                    f"{self._data.path} has {len(self._data)} rows, but {self._labels.path} has {len(self._labels)}."
                )
            self._data.require_aligned(self._labels)
            self._label_dtype = self._labels.label_dtype
        self._rows = options.own_rows(len(self._data))
        label_shape = () if options.label_shape == (1,) else options.label_shape
        self._shapes = (options.batch_size, *options.data_shape), (options.batch_size, *label_shape)
        data = DataDesc(options.data_name, self._shapes[0], options.dtype.type)
        super().__init__(options, data, DataDesc(options.label_name, self._shapes[1], self._label_dtype.type))

    def _order(self, epoch: int) -> np.ndarray:
        return self._rows

    def _read(self, selection: Selection) -> Rows:
        rows, (data_shape, label_shape) = selection.rows, self._shapes
        data, _ = self._data.read(rows)
        label = np.zeros(label_shape, self._label_dtype) if self._labels is None else self._labels.read(rows)[1]
        return data.reshape(data_shape), label.reshape(label_shape), rows.astype(np.uint64)


def _columns(table: Table, option: str, shape: tuple[int, ...]) -> list[int]:
    layout = table.layout
    columns = [column for column in range(layout.width) if column not in layout.row_numbers]
    if len(columns) != math.prod(shape) or min(shape, default=1) < 1:
        besides = "".join(f" besides the row numbers in column {column + 1}" for column in layout.row_numbers[:1])
        raise MXNetError(
            f"{table.path}, line {layout.first_line}: it has {len(columns)} value(s){besides}, "
            f"but {option} {shape} needs {math.prod(shape)}."
            + " If column 1 holds row numbers, give it an empty name in the header."
            * layout.may_be_numbered
        )
    return columns
