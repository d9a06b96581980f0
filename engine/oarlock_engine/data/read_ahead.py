"""Preparing batches in threads while earlier ones are in use."""

import atexit
import collections
import functools
import itertools
import os
import queue
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from oarlock_engine.support.errors import EngineError

T = TypeVar("T")
_SECONDS_AT_EXIT = 1.0
_running: dict[threading.Thread, Callable[[], Any]] = {}
"""Each thread, and what closes its pool."""


class PendingRead(Generic[T]):
    """One call, which a `ReaderPool` makes."""

    def __init__(self) -> None:
        self._pid, self._ended, self._thread = os.getpid(), threading.Event(), 0
        self._error: BaseException | None = EngineError("Reading ahead does not survive a fork. Call reset first.")

    @classmethod
    def ended_with(cls, value: T) -> "PendingRead[T]":
        (reading := cls())._run(lambda: value, threading.Event())
        return reading

    def wait(self, seconds: float) -> bool:
        """False if it is still under way after so long."""
        return self._pid != os.getpid() or self._ended.wait(min(seconds, threading.TIMEOUT_MAX))

    def result(self) -> T:
        """After `wait`: what the call gave, or its exception."""
        if self._error is not None:
            raise self._error
        return self._value

    def stack(self) -> str:
        """Where its thread is."""
        frame = sys._current_frames().get(self._thread)
        return "".join(traceback.format_stack(frame, 4)).rstrip() if frame else ""

    def _run(self, call: Callable[[], T], closed: threading.Event) -> None:
        self._thread = threading.get_ident()
        try:
            if closed.is_set():
                raise EngineError("The threads that were to read this batch have been stopped.")
            self._value, self._error = call(), None
        except BaseException as error:
            self._error = error
        self._ended.set()


class ReaderPool:
    """Threads that end when the pool is closed or dropped, without anybody waiting for them.

    Unlike with concurrent.futures, a read that is stuck does not keep the process alive.
    """

    def __init__(self, threads: int) -> None:
        self._pid, self._closed = os.getpid(), threading.Event()
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.close = weakref.finalize(self, _close, self._calls, self._closed)
        for _ in range(threads):
            thread = threading.Thread(None, _serve, "oarlock-read", (self._calls, self._closed), daemon=True)
            _running[thread] = self.close
            thread.start()

    @property
    def running(self) -> bool:
        """A fork has none of the threads."""
        return self._pid == os.getpid() and self.close.alive

    def start(self, function: Callable[..., T], *arguments: Any) -> PendingRead[T]:
        reading, call = PendingRead[T](), functools.partial(function, *arguments)
        if self._closed.is_set():
            reading._run(call, self._closed)
        else:
            self._calls.put((reading, call))
        return reading


def _serve(calls: queue.SimpleQueue[Any], closed: threading.Event) -> None:
    while work := calls.get():
        work[0]._run(work[1], closed)
        # It may hold the last reference to a batch, or to the pool's owner.
        del work
    calls.put(None)
    _running.pop(threading.current_thread(), None)


def _close(calls: queue.SimpleQueue[Any], closed: threading.Event) -> None:
    closed.set()
    calls.put(None)


@atexit.register
def _let_reads_end() -> None:
    """A thread that is inside a decoder while the interpreter is taken down can crash it."""
    running, deadline = _running.copy(), time.monotonic() + _SECONDS_AT_EXIT
    for close in running.values():
        close()
    for thread in filter(threading.Thread.is_alive, running):
        thread.join(max(deadline - time.monotonic(), 0))


class ReadAhead(Iterator[T]):
    """The items of `starts`, which sets work going as it makes each. It is kept `count` items ahead."""

    def __init__(self, starts: Iterator[T], count: int) -> None:
        self._starts, self._started = starts, collections.deque(itertools.islice(starts, count))

    def __next__(self) -> T:
        self._started.extend(itertools.islice(self._starts, 1))
        if not self._started:
            raise StopIteration
        return self._started.popleft()


def prefetched(items: Iterator[T], seconds: float) -> Iterator[T]:
    """The same items, each made on another thread while the one before it is in use. None of them may be None."""
    pool = ReaderPool(1)
    try:
        upcoming = pool.start(lambda: next(items, None))
        while True:
            if not upcoming.wait(seconds):
                raise TimeoutError(f"No batch was read within {seconds:g} s. The reader is here:\n{upcoming.stack()}")
            if (item := upcoming.result()) is None:
                return
            upcoming = pool.start(lambda: next(items, None))
            yield item
    finally:
        pool.close()
