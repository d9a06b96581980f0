"""What an iterator gives, how it describes that, and the class from which iterators derive."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from oarlock_mx.base import MXNetError


class _NameAndShape(NamedTuple):
    name: str
    shape: Sequence[int]


class DataDesc(_NameAndShape):
    """An input's name, shape, dtype and layout. It unpacks as the pair (name, shape)."""

    dtype: Any = np.float32
    layout: str | None = "NCHW"

    def __new__(cls, name: str, shape: Sequence[int], dtype: Any = np.float32, layout: str | None = "NCHW") -> Self:
        desc = super().__new__(cls, name, shape)
        desc.dtype, desc.layout = dtype, layout
        return desc

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """Where "N" is in `layout`: 0 if there is no layout, and -1 if it has no batch axis."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Iterable[tuple[str, Any]], types: Iterable[tuple[str, Any]] | None) -> list["DataDesc"]:
        """Descriptions from pairs of (name, shape) and, if there are any, of (name, dtype)."""
        if types is None:
            return [DataDesc(name, shape) for name, shape in shapes]
        dtypes = dict(types)
        return [DataDesc(name, shape, dtypes[name]) for name, shape in shapes]


class DataBatch:
    """A list of input arrays and one of labels. Their last `pad` rows are filler."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for role, arrays in (("data", data), ("label", label)):
            if not isinstance(arrays, list | tuple | None):
                raise TypeError(f"A batch's {role} is a list of arrays, not {type(arrays).__name__}. Write [{role}].")
        self.data, self.label = data, label
        self.provide_data, self.provide_label = provide_data, provide_label
        self.pad, self.index, self.bucket_key = pad, index, bucket_key

    def __str__(self) -> str:
        data, label = ([array.shape for array in arrays] if arrays else None for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """One pass over some data for each `reset`.

    A subclass has `provide_data` and `provide_label`, and defines either `next`, or `iter_next` and the `get` methods.
    """

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def reset(self) -> None:
        """Start the next pass."""

    def iter_next(self) -> bool | None:
        """Move to the next batch, and say whether there is one."""
        return None

    def getdata(self) -> Any:
        """The current batch's list of inputs."""

    def getlabel(self) -> Any:
        """The current batch's list of labels."""

    def getindex(self) -> Any:
        """The numbers of the current batch's rows, if they are known."""

    def getpad(self) -> Any:
        """How many of the current batch's last rows are filler."""


class CarryingRows:
    """An iterator that may hold rows back for its next pass, or take some from it."""

    _whole_pass_is_due = _pass_is_whole = False

    def _forget_rollover(self) -> None:
        """Make the pass that the next `reset` starts give each row once, and pad its last batch.

        `predict` and `score` call this. That pass takes nothing from the one before it, and leaves nothing to the next.
        """
        self._whole_pass_is_due = True

    def _begin_pass(self, last_was_begun: bool) -> bool:
        """Called by `reset`. Says whether rows are carried into the new pass."""
        was_whole = self._pass_is_whole
        self._pass_is_whole = self._whole_pass_is_due or (was_whole and not last_was_begun)
        self._whole_pass_is_due = False
        return not (was_whole or self._pass_is_whole)


class BatchHolder(DataIter):
    """An iterator that makes whole batches, and answers the `get` methods from the current one."""

    current_batch: DataBatch | None = None

    def _following(self) -> DataBatch | None:
        raise NotImplementedError

    def iter_next(self) -> bool:
        self.current_batch = self._following()
        return self.current_batch is not None

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return self._held

    def getdata(self) -> Any:
        return self._held.data

    def getlabel(self) -> Any:
        return self._held.label

    def getindex(self) -> Any:
        return self._held.index

    def getpad(self) -> Any:
        return self._held.pad

    @property
    def _held(self) -> DataBatch:
        if self.current_batch is None:
            raise MXNetError("The iterator is not on a batch. Call iter_next first, and reset after the last one.")
        return self.current_batch
