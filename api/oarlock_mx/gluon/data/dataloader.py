"""DataLoader: batches of a dataset, read ahead by threads."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from oarlock_engine.randomness import RandomStream, current_stream, drawing_from
from oarlock_mx.context import cpu
from oarlock_mx.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from oarlock_mx.ndarray.creation import array
from oarlock_mx.ndarray.ndarray import NDArray, invoke

__all__ = ["DataLoader", "default_batchify_fn"]


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stack samples on a new first axis, in their own dtype. Tuples give a list with a batch for each part."""
    if isinstance(data[0], tuple):
        return [default_batchify_fn(part) for part in zip(*data, strict=True)]
    if isinstance(data[0], NDArray):
        return invoke("stack", data, {})
    stacked = np.asarray(data)
    return array(stacked, cpu(), stacked.dtype)


class DataLoader:
    """`num_workers` threads read up to `prefetch` batches ahead, and each batch may take `timeout` seconds.

    `pin_memory`, `pin_device_id`, `thread_pool` and `auto_reload` are hints.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
    ) -> None:
        if batch_sampler is not None:
            if shuffle or any(option is not None for option in (batch_size, sampler, last_batch)):
                raise ValueError("A batch_sampler decides batch_size, shuffle, sampler and last_batch. Leave them out.")
        elif batch_size is None:
            raise ValueError("DataLoader needs a batch_size or a batch_sampler.")
        elif shuffle and sampler is not None:
            raise ValueError("A sampler decides the order, so shuffle cannot be set with one.")
        else:
            order = (RandomSampler if shuffle else SequentialSampler)(len(dataset)) if sampler is None else sampler
            batch_sampler = BatchSampler(order, batch_size, last_batch or "keep")
        if timeout <= 0:
            raise ValueError(f"timeout must be positive, not {timeout}.")
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._batchify_fn = batchify_fn or default_batchify_fn
        self._num_workers, self._timeout = max(num_workers, 0), timeout
        self._prefetch = max(2 * num_workers if prefetch is None else prefetch, 0)

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        # Each batch has its own stream, so that what transforms draw from `mx.random` does not depend on the threads.
        key = current_stream().next_key()
        work = ((indices, RandomStream(key, number)) for number, indices in enumerate(self._batch_sampler))
        return self._read_ahead(work) if self._num_workers else itertools.starmap(self._read, work)

    def _read(self, indices: Sequence[Any], stream: RandomStream) -> Any:
        with drawing_from(stream):
            return self._batchify_fn([self._dataset[index] for index in indices])

    def _read_ahead(self, work: Iterator[tuple[Sequence[Any], RandomStream]]) -> Iterator[Any]:
        # Unlike those of concurrent.futures, these threads do not keep the process alive if a sample is stuck.
        from multiprocessing.pool import ThreadPool

        started: collections.deque[Any] = collections.deque()
        with ThreadPool(self._num_workers) as pool:
            while True:
                wanted = self._prefetch + 1 - len(started)
                started.extend(pool.apply_async(self._read, batch) for batch in itertools.islice(work, wanted))
                if not started:
                    return
                started[0].wait(self._timeout)
                if not started[0].ready():
                    raise TimeoutError(f"A batch was not ready after {self._timeout} s. Raise DataLoader's timeout.")
                yield started.popleft().get()
