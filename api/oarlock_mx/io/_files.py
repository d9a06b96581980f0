"""What the iterators over files share: their common options, and which rows make up each batch."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from oarlock_engine.data.options import require
from oarlock_engine.ir.arrays import as_dtype
from oarlock_mx.context import cpu
from oarlock_mx.io._base import BatchHolder, CarryingRows, DataBatch, DataDesc
from oarlock_mx.ndarray._sparse_array import wrapped
from oarlock_mx.ndarray.ndarray import NDArray

HINTS = ("ctx", "device_id", "prefetch_buffer", "verbose", "silent")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileOptions:
    batch_size: int
    round_batch: bool = True
    dtype: Any = "float32"
    data_name: str = "data"
    label_name: str = "softmax_label"
    num_parts: int = 1
    part_index: int = 0

    def __post_init__(self) -> None:
        require(self.batch_size > 0, f"batch_size must be from 1 up, not {self.batch_size}")
        require(
            0 <= self.part_index < self.num_parts,
            f"part_index must be from 0 to below num_parts ({self.num_parts}), not {self.part_index}",
        )
        object.__setattr__(self, "dtype", as_dtype(self.dtype))

    def own_rows(self, count: int) -> np.ndarray:
        require(count >= self.num_parts, f"{count} row(s) cannot be cut into {self.num_parts} parts")
        return np.array_split(np.arange(count), self.num_parts)[self.part_index]


class Selection(NamedTuple):
    rows: np.ndarray
    epochs: np.ndarray
    """The pass that each row belongs to: filler is borrowed from the next one."""
    pad: int


Rows = tuple[Any, Any, np.ndarray]
"""Data and labels, which are dense or sparse, and indices."""


class MXDataIter(CarryingRows, BatchHolder):
    """An iterator over files. Its batches are fresh host arrays, whatever the current context.

    A short last batch is filled from the start of the next pass. With `round_batch`, that pass then skips those rows.
    As in MXNet, `getdata` and `getlabel` give an array and not a list.
    """

    def __init__(self, options: FileOptions, data: DataDesc, label: DataDesc) -> None:
        super().__init__(options.batch_size)
        self.provide_data, self.provide_label = [data], [label]
        self._round_batch = options.round_batch
        self._epoch = self._first = self._taken = self._borrowed = 0
        self._batches: Iterator[tuple[Selection, Rows]] | None = None

    def reset(self) -> None:
        if self._taken:
            self._epoch, self._first = self._epoch + 1, self._borrowed
        if not self._begin_pass(self._taken > 0):
            self._first = 0
        self._taken, self._borrowed, self._batches, self.current_batch = 0, 0, None, None

    def getdata(self) -> NDArray:
        return self._held.data[0]

    def getlabel(self) -> NDArray:
        return self._held.label[0]

    def _order(self, epoch: int) -> np.ndarray:
        raise NotImplementedError

    def _read(self, selection: Selection) -> Rows:
        raise NotImplementedError

    def _loaded(self, selections: Iterator[Selection]) -> Iterator[tuple[Selection, Rows]]:
        return ((selection, self._read(selection)) for selection in selections)

    def _selections(self) -> Iterator[Selection]:
        order, size = self._order(self._epoch), self.batch_size
        for start in range(self._first + self._taken * size, len(order), size):
            rows = order[start : start + size]
            if pad := size - len(rows):
                rows = np.concatenate([rows, np.resize(self._order(self._epoch + 1), pad)])
            yield Selection(rows, self._epoch + (np.arange(size) >= size - pad), pad)

    def _following(self) -> DataBatch | None:
        batches, self._batches = self._batches or self._loaded(self._selections()), None
        try:
            selection, (data, label, index) = next(batches)
        except StopIteration:
            return None
        except Exception:
            # A program that catches the error goes on with the batch after this one.
            self._taken += 1
            raise
        self._batches = batches
        self._taken += 1
        if selection.pad and self._round_batch and self.batch_size <= len(self._order(self._epoch)):
            self._borrowed = selection.pad
        return DataBatch([wrapped(data, cpu())], [wrapped(label, cpu())], selection.pad, index)
