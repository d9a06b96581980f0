"""Datasets: samples by index."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from oarlock_engine.data.files import PathName
from oarlock_mx._calling import missing_attribute
from oarlock_mx.gluon.data.sampler import FilterSampler
from oarlock_mx.ndarray.ndarray import NDArray
from oarlock_mx.recordio import MXIndexedRecordIO

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]


class Dataset:
    """Subclasses define `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """`fn` of each sample, whose parts are its arguments if it is a tuple. Unless `lazy`, all are computed now."""
        transformed = _Transformed(self, fn)
        return transformed if lazy else SimpleDataset([transformed[index] for index in range(len(self))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> "Dataset":
        """As `transform`, for the first part of each sample only."""
        return self.transform(functools.partial(_on_first, fn), lazy)

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        return self.sample(FilterSampler(fn, self))

    def sample(self, sampler: Any) -> "Dataset":
        return _Selection(self, list(iter(sampler)))

    def take(self, count: int | None) -> "Dataset":
        return _Selection(self, range(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """One of `num_shards` runs of samples. The first ones are the longer."""
        if not 0 <= index < num_shards:
            raise ValueError(f"There is no shard {index} among {num_shards}.")
        length, longer = divmod(len(self), num_shards)
        return _Selection(self, range(*(edge * length + min(edge, longer) for edge in (index, index + 1))))


def _on_first(fn: Callable[[Any], Any], first: Any, *rest: Any) -> Any:
    return (fn(first), *rest) if rest else fn(first)


class SimpleDataset(Dataset):
    """Over anything that has a length and can be indexed."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class _Transformed(SimpleDataset):
    def __init__(self, data: Dataset, function: Callable[..., Any]) -> None:
        super().__init__(data)
        self._function = function

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx]
        return self._function(*sample) if isinstance(sample, tuple) else self._function(sample)


class _Selection(SimpleDataset):
    def __init__(self, whole: Dataset, indices: Sequence[int]) -> None:
        super().__init__(indices)
        self._whole = whole

    def __getitem__(self, idx: Any) -> Any:
        return self._whole[self._data[idx]]


class ArrayDataset(Dataset):
    """Sample i is the tuple of each array's row i; or of one array, that row."""

    def __init__(self, *args: Any) -> None:
        if len(set(lengths := [len(part) for part in args])) != 1:
            raise ValueError(f"ArrayDataset needs one or more arrays of one length, but their lengths are {lengths}.")
        # An NDArray has no scalars, and labels must batch to one axis.
        self._data = [part.asnumpy() if isinstance(part, NDArray) and part.ndim == 1 else part for part in args]

    def __getitem__(self, idx: Any) -> Any:
        sample = tuple(part[idx] for part in self._data)
        return sample if len(sample) > 1 else sample[0]

    def __len__(self) -> int:
        return len(self._data[0])


class RecordFileDataset(Dataset):
    """The records of a RecordIO file, as bytes. Its `.idx` lies beside it."""

    def __init__(self, filename: PathName) -> None:
        self.filename, self.idx_file = os.fspath(filename), os.path.splitext(filename)[0] + ".idx"
        self._record = MXIndexedRecordIO(self.idx_file, self.filename, "r")
        self._record._require_whole_index()

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])

    def __len__(self) -> int:
        return len(self._record.keys)


__getattr__ = missing_attribute(__name__)
