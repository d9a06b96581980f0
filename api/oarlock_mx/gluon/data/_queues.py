"""The parts from which programs build loaders of their own. Arrays cross between processes by value."""

import contextlib
import multiprocessing
import multiprocessing.queues
from collections.abc import Callable
from typing import Any

from oarlock_mx.ndarray.ndarray import NDArray, _restore

rebuild_ndarray = _restore


def reduce_ndarray(data: NDArray) -> tuple[Any, ...]:
    return data.__reduce__()


class ConnectionWrapper:
    """A pipe's end. An NDArray pickles itself, so it can be sent as anything else is."""

    def __init__(self, conn: Any) -> None:
        self._conn = conn

    def send(self, obj: Any) -> None:
        self._conn.send(obj)

    def recv(self) -> Any:
        return self._conn.recv()

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_conn"), name)


class Queue(multiprocessing.queues.Queue):
    def __init__(self, maxsize: int = 0) -> None:
        super().__init__(maxsize, ctx=multiprocessing.get_context())


class SimpleQueue(multiprocessing.queues.SimpleQueue):
    def __init__(self) -> None:
        super().__init__(ctx=multiprocessing.get_context())


def worker_loop_v1(dataset: Any, key_queue: Any, data_queue: Any, batchify_fn: Callable[[list[Any]], Any]) -> None:
    """Answer each (number, indices) with (number, batch), until the number is None."""
    while (request := key_queue.get())[0] is not None:
        data_queue.put((request[0], batchify_fn([dataset[index] for index in request[1]])))


def fetcher_loop_v1(
    data_queue: Any,
    data_buffer: dict[int, Any],
    pin_memory: bool = False,
    pin_device_id: int = 0,
    data_buffer_lock: Any = None,
) -> None:
    """Put each (number, batch) in `data_buffer`, until the number is None. Pinning is a hint, as for `DataLoader`."""
    while (answer := data_queue.get())[0] is not None:
        with data_buffer_lock or contextlib.nullcontext():
            data_buffer[answer[0]] = answer[1]
