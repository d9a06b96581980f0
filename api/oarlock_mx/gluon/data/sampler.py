"""Samplers: the order in which a dataset is read."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

__all__ = ["BatchSampler", "FilterSampler", "RandomSampler", "Sampler", "SequentialSampler"]


class Sampler:
    """Subclasses define `__iter__`, which gives indices, and `__len__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")


class SequentialSampler(Sampler):
    def __init__(self, length: int, start: int = 0) -> None:
        self._indices: Any = range(start, start + length)

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class RandomSampler(SequentialSampler):
    """A new order for each pass. As in MXNet, `np.random.seed` decides it."""

    def __init__(self, length: int) -> None:
        super().__init__(length)

    def __iter__(self) -> Iterator[int]:
        return iter(np.random.permutation(len(self)).tolist())


class FilterSampler(SequentialSampler):
    """The indices of the samples that `fn` accepts."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._indices = [index for index in range(len(dataset)) if fn(dataset[index])]


class BatchSampler(Sampler):
    """Lists of indices. A short last one is kept, discarded, or rolled over into the next pass."""

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        if last_batch not in ("keep", "discard", "rollover"):
            raise ValueError(f"last_batch must be 'keep', 'discard' or 'rollover', not {last_batch!r}.")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        self._sampler, self._batch_size, self._last_batch = sampler, batch_size, last_batch
        self._left_over: list[Any] = []

    def __iter__(self) -> Iterator[list[Any]]:
        gathered, self._left_over = self._left_over, []
        for index in self._sampler:
            gathered.append(index)
            if len(gathered) >= self._batch_size:
                yield gathered
                gathered = []
        if self._last_batch == "rollover":
            self._left_over = gathered
        elif gathered and self._last_batch == "keep":
            yield gathered

    def __len__(self) -> int:
        whole, rest = divmod(len(self._sampler) + len(self._left_over), self._batch_size)
        return whole + (rest > 0 and self._last_batch == "keep")
