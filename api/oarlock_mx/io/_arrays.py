"""Batches from arrays in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oarlock_engine.data.labels import exact_dtype
from oarlock_mx.base import MXNetError
from oarlock_mx.context import cpu
from oarlock_mx.io._base import CarryingRows, DataDesc, DataIter
from oarlock_mx.ndarray._sparse_array import wrapped
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.ndarray.sparse import is_sparse

Named = list[tuple[str, NDArray]]


class NDArrayIter(CarryingRows, DataIter):
    """Batches of the rows of `data` and `label`: each an array, a list of them, or a dict of them by name.

    NDArrays keep their dtype, and other arrays become float32, except for whole labels that it would round. Batches
    are fresh host arrays, whatever the current context. Rows that do not fill a last batch are joined by filler from
    the start ("pad"), left out ("discard"), or put in front of the next pass ("roll_over"). `np.random.seed` decides
    the shuffled order.
    """

    _ordered: Named | None = None
    """While this is `data`, `_order` has the place that each of its rows had at first."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ValueError(f"batch_size must be a whole number from 1 up, not {batch_size!r}.")
        if last_batch_handle not in ("pad", "discard", "roll_over"):
            raise ValueError(f"There is no last_batch_handle {last_batch_handle!r}; use pad, discard or roll_over.")
        if DataDesc.get_batch_axis(layout) != 0:
            raise ValueError(f"layout {layout!r} is not supported: batches are cut along the first axis, so N leads.")
        super().__init__(int(batch_size))
        self.data, self.label = _named(data, data_name), _named(label, label_name, are_labels=True)
        if not self.data:
            raise ValueError("NDArrayIter needs at least one array of data.")
        self.num_data = len(self.data[0][1])
        if any(len(values) != self.num_data for values in self.data_list):
            counts = ", ".join(f"{name!r} has {len(values)}" for name, values in self.data + self.label)
            raise ValueError(f"Every array needs the same number of rows, but {counts}.")
        if last_batch_handle != "discard" and any(values._is_sparse for values in self.data_list):
            raise NotImplementedError("NDArrayIter takes csr arrays only with last_batch_handle='discard'.")
        self.num_source = len(self.data) + len(self.label)
        self.shuffle = shuffle
        self.last_batch_handle = last_batch_handle
        self.layout = layout
        self.idx, self._order, self._ordered = np.arange(self.num_data), np.arange(self.num_data), self.data
        # The current batch starts at row `cursor`. Rows that rolled over have the negative numbers.
        self.cursor = -self.batch_size
        self._rolled_over: dict[str, list[np.ndarray]] = {}
        self._rolled_over_count = 0
        self._finished = False
        self.reset()

    @property
    def data_list(self) -> list[NDArray]:
        return [values for _, values in self.data + self.label]

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._described(self.data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._described(self.label)

    def reset(self) -> None:
        if not self._begin_pass(self.cursor + self.batch_size > 0):
            self._rolled_over_count = 0
        elif self._finished and self.last_batch_handle == "roll_over":
            self._rolled_over = {role: self._rows(role, self.num_data) for role in ("data", "label")}
            self._rolled_over_count = self.num_data - self.cursor
        elif self.cursor + self.batch_size > 0:
            self._rolled_over_count = 0
        if self.shuffle:
            np.random.shuffle(self.idx)
            self._take_rows(self.idx)
        self.cursor = -self._rolled_over_count - self.batch_size
        self._finished = False

    def _take_rows(self, rows: np.ndarray) -> None:
        is_ordered = self._ordered is self.data
        self.data, self.label = (
            [(name, wrapped(_rows_of(values, rows), cpu())) for name, values in named]
            for named in (self.data, self.label)
        )
        if is_ordered:
            self._order, self._ordered = self._order[rows], self.data

    def _put_in_order(self, order: np.ndarray) -> None:
        self._take_rows(np.argsort(self._order)[order])

    def hard_reset(self) -> None:
        """As `reset`, but nothing rolls over."""
        self._rolled_over_count, self._finished = 0, False
        self.reset()

    def iter_next(self) -> bool:
        if not self._finished:
            self.cursor += self.batch_size
            pads = self.last_batch_handle == "pad" or (self.last_batch_handle == "roll_over" and self._pass_is_whole)
            self._finished = self.num_data - self.cursor < (1 if pads else self.batch_size)
        return not self._finished

    def getdata(self) -> list[NDArray]:
        return self._batch("data")

    def getlabel(self) -> list[NDArray]:
        return self._batch("label")

    def getpad(self) -> int:
        return max(0, self.cursor + self.batch_size - self.num_data)

    def _batch(self, role: str) -> list[NDArray]:
        if self._finished or self.cursor < -self._rolled_over_count:
            raise MXNetError("The iterator is not on a batch. Call iter_next first, and reset after the last one.")
        return [wrapped(rows, cpu()) for rows in self._rows(role, self.cursor + self.batch_size)]

    def _rows(self, role: str, stop: int) -> list[np.ndarray]:
        """Copies of the rows of each array of data or of labels, from the cursor to `stop`. Past the end they wrap."""
        positions = np.arange(max(self.cursor, 0), stop)
        rows = [_rows_of(values, positions) for _, values in getattr(self, role)]
        if self.cursor < 0:
            return [np.concatenate(parts) for parts in zip(self._rolled_over[role], rows)]
        return rows

    def _described(self, named: Named) -> list[DataDesc]:
        return [
            DataDesc(name, (self.batch_size, *values.shape[1:]), values.dtype, self.layout) for name, values in named
        ]


def _rows_of(values: NDArray, rows: np.ndarray) -> Any:
    return values._parts.rows(rows) if values._is_sparse else values._data.take(rows, axis=0, mode="wrap")


def _named(arrays: Any, default_name: str, are_labels: bool = False) -> Named:
    if arrays is None:
        return []
    if isinstance(arrays, list | tuple) and len(arrays) != 1:
        arrays = {f"_{position}_{default_name}": values for position, values in enumerate(arrays)}
    elif not isinstance(arrays, Mapping):
        arrays = {default_name: arrays[0] if isinstance(arrays, list | tuple) else arrays}
    return [(name, _on_host(name, arrays[name], are_labels)) for name in sorted(arrays)]


def _on_host(name: str, values: Any, is_label: bool) -> NDArray:
    if isinstance(values, NDArray):
        return (values.tostype("default") if values.stype == "row_sparse" else values).as_in_context(cpu())
    if is_sparse(values):
        return array(values, cpu())
    if np.ndim(values) == 0:
        raise TypeError(f"{name!r} must be an array of rows, not {values!r}. A list stands for several inputs.")
    if is_label and not hasattr(values, "__cuda_array_interface__"):
        values = np.asarray(values)
        return array(values, cpu(), exact_dtype(values, np.float32))
    return array(values, cpu())
