"""A pass over a `multiprocessing` pool, for toolkits' loaders that keep their own. DataLoader does not use it."""

# Sockeye names `multiprocessing.pool` without importing it, since MXNet has.
import multiprocessing.pool
import pickle
from collections.abc import Callable
from typing import Any, Self


class _MultiWorkerIter:
    """`worker_fn(indices, batchify_fn, dataset)` gives a batch, pickled unless `dataset` is given, as for threads.

    Subclasses override `_push_next`, and use the attributes by MXNet's names. The options for pinning are hints.
    """

    def __init__(
        self,
        worker_pool: multiprocessing.pool.Pool,
        batchify_fn: Callable[..., Any],
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        *,
        worker_fn: Callable[..., Any],
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._batchify_fn = worker_pool, worker_fn, batchify_fn
        self._batch_sampler, self._iter, self._dataset = batch_sampler, iter(batch_sampler), dataset
        # The pool ends with its loader.
        self._data_loader, self._timeout = data_loader, timeout
        self._data_buffer: dict[int, multiprocessing.pool.AsyncResult[Any]] = {}
        self._sent_idx = self._rcvd_idx = 0
        for _ in range(prefetch):
            self._push_next()

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Self:
        return self

    def _push_next(self) -> None:
        if (indices := next(self._iter, None)) is not None:
            arguments = indices, self._batchify_fn, self._dataset
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, arguments)
            self._sent_idx += 1

    def __next__(self) -> Any:
        self._push_next()
        if (pending := self._data_buffer.pop(self._rcvd_idx, None)) is None:
            raise StopIteration
        self._rcvd_idx += 1
        try:
            batch = pending.get(self._timeout)
        except multiprocessing.TimeoutError:
            raise TimeoutError(
                f"No worker gave batch {self._rcvd_idx - 1} within {self._timeout:g} s. To see why, pass num_workers=0."
            ) from None
        return pickle.loads(batch) if self._dataset is None else batch

    next = __next__
