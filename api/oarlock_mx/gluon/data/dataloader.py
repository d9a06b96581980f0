"""DataLoader: batches of a dataset, read ahead by workers."""

from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any, Self

from oarlock_engine.data.read_ahead import ReadAhead
from oarlock_engine.runtime.randomness import current_stream
from oarlock_mx._shape_mode import Modes
from oarlock_mx.context import Context
from oarlock_mx.gluon.data._batches import BatchRequest, default_batchify_fn, next_host_key, read_batch
from oarlock_mx.gluon.data._pool_pass import _MultiWorkerIter
from oarlock_mx.gluon.data._queues import (
    ConnectionWrapper,
    Queue,
    SimpleQueue,
    fetcher_loop_v1,
    rebuild_ndarray,
    reduce_ndarray,
    worker_loop_v1,
)
from oarlock_mx.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from oarlock_mx.ndarray.ndarray import NDArray

if TYPE_CHECKING:
    from oarlock_mx.gluon.data._workers import Processes, Threads

__all__ = [
    "ConnectionWrapper",
    "DataLoader",
    "DataLoaderV1",
    "ForkingPickler",
    "Queue",
    "SimpleQueue",
    "_MultiWorkerIter",
    "default_batchify_fn",
    "default_mp_batchify_fn",
    "fetcher_loop_v1",
    "rebuild_ndarray",
    "reduce_ndarray",
    "worker_loop_v1",
]

_MOST_AHEAD = 8
"""Batches for each worker. Each takes a descriptor while it waits, and those are limited."""


default_mp_batchify_fn = default_batchify_fn


def _as_in_context(data: Any, ctx: Context) -> Any:
    """A batch with its arrays on `ctx`, for toolkits' own loaders."""
    if isinstance(data, list | tuple):
        return [_as_in_context(part, ctx) for part in data]
    return data.as_in_context(ctx) if isinstance(data, NDArray) else data


class DataLoader:
    """`num_workers` processes read up to `prefetch` batches ahead, and each batch may take `timeout` seconds.

    They are forked when the loader is made, and end with it. With `thread_pool` they are threads, which share the
    dataset and can use a GPU. `pin_memory`, `pin_device_id` and `auto_reload` are hints.
    """

    _thread_pool = True
    """For a pickled loader from before there were processes."""
    _workers: "Processes | Threads | None" = None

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
        self._thread_pool, self._pin_memory, self._pin_device_id = thread_pool, pin_memory, pin_device_id
        if self._num_workers:
            # As under MXNet, the workers get the dataset as it is now.
            self._running_workers()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workers": None}

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        key = current_stream().next_key()
        host_key = next_host_key(key) if self._num_workers and not self._thread_pool else None
        modes = Modes.now()
        requests = (
            BatchRequest(indices, number, key, host_key, modes) for number, indices in enumerate(self._batch_sampler)
        )
        if not self._num_workers:
            return (read_batch(self._dataset, self._batchify_fn, request) for request in requests)
        workers = self._running_workers()
        workers.begin_pass(self._batchify_fn)
        ahead = min(self._prefetch, _MOST_AHEAD * self._num_workers)
        return _Pass(map(workers.start, requests), ahead, self._batch_sampler)

    def clean(self) -> None:
        """Let go of the workers, which end once no pass is using them. The next pass starts others."""
        self._workers = None

    def refresh(self) -> None:
        """Start new workers, which get the dataset as it is now."""
        self.clean()
        if self._num_workers:
            self._running_workers()

    def _running_workers(self) -> "Processes | Threads":
        from oarlock_mx.gluon.data._workers import Processes, Threads

        if self._workers is None or not self._workers.running:
            kind = Threads if self._thread_pool else Processes
            self._workers = kind(self._dataset, self._batchify_fn, self._num_workers, self._timeout)
        return self._workers


DataLoaderV1 = DataLoader


class _Pass:
    """The batches in order, with `ahead` more of them under way."""

    def __init__(self, starts: Iterator[Callable[[], Any]], ahead: int, batch_sampler: Any) -> None:
        self._started, self._batch_sampler = ReadAhead(starts, ahead), batch_sampler

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        wait = next(self._started)
        try:
            return wait()
        except StopIteration as error:
            raise RuntimeError("The dataset raised StopIteration, which would cut the pass short.") from error

    next = __next__
