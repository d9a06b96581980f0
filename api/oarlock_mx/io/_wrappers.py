"""Iterators over other iterators."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock_engine.data.read_ahead import ReaderPool
from oarlock_mx.base import MXNetError
from oarlock_mx.io._base import BatchHolder, DataBatch, DataDesc


class ResizeIter(BatchHolder):
    """Passes of exactly `size` batches of `data_iter`, which starts again whenever it runs out."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        if not size >= 0:
            raise ValueError(f"size must be a number of batches, not {size!r}.")
        super().__init__(data_iter.batch_size)
        self.data_iter = data_iter
        self.size = size
        self.reset_internal = reset_internal
        self.cur = 0
        self.provide_data = data_iter.provide_data
        self.provide_label = data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _forget_rollover(self) -> None:
        if self.reset_internal:
            _pass_on_forgetting(self.data_iter)

    def _following(self) -> DataBatch | None:
        if self.cur >= self.size:
            return None
        if (batch := _next_of(self.data_iter)) is None:
            self.data_iter.reset()
            if (batch := _next_of(self.data_iter)) is None:
                raise MXNetError(f"{type(self.data_iter).__name__} gives no batch, even after a reset.")
        self.cur += 1
        return batch


class PrefetchingIter(BatchHolder):
    """Joins the batches of one iterator or several, each of which prepares its next batch in a thread.

    `rename_data` and `rename_label` have a dict of new names for each iterator. It is an error to wait longer than
    `timeout` seconds for a batch.
    """

    def __init__(
        self,
        iters: Any,
        rename_data: Sequence[Mapping[str, str]] | None = None,
        rename_label: Sequence[Mapping[str, str]] | None = None,
        *,
        timeout: float = 600,
    ) -> None:
        if not 0 < timeout <= threading.TIMEOUT_MAX:
            raise ValueError(f"timeout must be a finite number of seconds above 0, not {timeout!r}.")
        self._timeout = timeout
        self.iters = list(iters) if isinstance(iters, list | tuple) else [iters]
        self.n_iter = len(self.iters)
        if not self.iters:
            raise ValueError("PrefetchingIter needs at least one iterator.")
        if any(names is not None and len(names) != self.n_iter for names in (rename_data, rename_label)):
            raise ValueError(f"rename_data and rename_label need a dict for each of the {self.n_iter} iterator(s).")
        self.rename_data, self.rename_label = rename_data, rename_label
        super().__init__(self.provide_data[0][1][0])
        self._pool = ReaderPool(self.n_iter)
        self._start()

    @property
    def provide_data(self) -> list[Any]:
        return _joined([source.provide_data for source in self.iters], self.rename_data)

    @property
    def provide_label(self) -> list[Any]:
        return _joined([source.provide_label for source in self.iters], self.rename_label)

    def reset(self) -> None:
        self._wait()
        for source in self.iters:
            source.reset()
        self._start()

    def _forget_rollover(self) -> None:
        self._wait()
        for source in self.iters:
            _pass_on_forgetting(source)

    def _start(self) -> None:
        if not self._pool.running:
            self._pool = ReaderPool(self.n_iter)
        self._readings = [self._pool.start(_next_of, source) for source in self.iters]

    def _wait(self) -> None:
        for reading, source in zip(self._readings, self.iters):
            if not reading.wait(self._timeout):
                raise MXNetError(
                    f"{type(source).__name__} gave no batch in {self._timeout:g} s. If it is only slow, give "
                    f"PrefetchingIter a longer timeout. It is at:\n{reading.stack()}"
                )

    def _following(self) -> DataBatch | None:
        self._wait()
        batches = [batch for reading in self._readings if (batch := reading.result()) is not None]
        if not batches:
            return None
        if len(batches) < self.n_iter or len({batch.pad or 0 for batch in batches}) > 1:
            raise MXNetError("The iterators of a PrefetchingIter must have the same number of rows and of batches.")
        self._start()
        data, label = (_joined([getattr(batch, role) for batch in batches], None) for role in ("data", "label"))
        described = (
            _joined(parts, names) if all(parts := [getattr(batch, role, None) for batch in batches]) else None
            for role, names in (("provide_data", self.rename_data), ("provide_label", self.rename_label))
        )
        first = batches[0]
        return DataBatch(data, label, first.pad, first.index, getattr(first, "bucket_key", None), *described)


def _pass_on_forgetting(source: Any) -> None:
    if hasattr(source, "_forget_rollover"):
        source._forget_rollover()


def _next_of(source: Any) -> DataBatch | None:
    try:
        return source.next() if hasattr(source, "next") else next(source)
    except StopIteration:
        return None


def _joined(lists: Sequence[Any], renamings: Sequence[Mapping[str, str]] | None) -> list[Any]:
    if renamings is None:
        return [item for items in lists for item in items or ()]
    return [_renamed(desc, names) for descs, names in zip(lists, renamings) for desc in descs or ()]


def _renamed(desc: Any, names: Mapping[str, str]) -> DataDesc:
    desc = desc if isinstance(desc, DataDesc) else DataDesc(*desc)
    return DataDesc(names.get(desc.name, desc.name), desc.shape, desc.dtype, desc.layout)
