"""A loader's workers, as processes or as threads. Each kind starts a batch, and gives a function that waits for it."""

import collections
import contextlib
import functools
import multiprocessing.connection
import multiprocessing.util
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from oarlock_engine.data.read_ahead import ReaderPool
from oarlock_mx.gluon.data import _messages
from oarlock_mx.gluon.data._batches import Batchify, BatchRequest, read_batch
from oarlock_mx.gluon.data._forking import fork, ready_to_fork

_SECONDS_TO_END = 5.0
_SECONDS_BETWEEN_LOOKS = 0.2


def _too_slow(worker: str, timeout: float) -> TimeoutError:
    return TimeoutError(
        f"DataLoader's {worker} gave no batch in {timeout:g} s. Raise its timeout if samples are that slow, "
        "or pass num_workers=0 to see where the dataset waits."
    )


class Threads:
    def __init__(self, dataset: Any, batchify: Batchify, count: int, timeout: float) -> None:
        self._dataset, self._batchify, self._timeout = dataset, batchify, timeout
        self._pool = ReaderPool(count)

    @property
    def running(self) -> bool:
        return self._pool.running

    def begin_pass(self, batchify: Batchify) -> None:
        self._batchify = batchify

    def start(self, request: BatchRequest) -> Callable[[], Any]:
        reading = self._pool.start(read_batch, self._dataset, self._batchify, request)

        def wait() -> Any:
            if not reading.wait(self._timeout):
                self._pool.close()
                raise _too_slow("thread", self._timeout)
            return reading.result()

        return wait


class _Failure(NamedTuple):
    """An exception in a worker."""

    pickled: bytes | None
    trace: str

    def error(self) -> BaseException:
        error: BaseException = RuntimeError(self.trace.strip().splitlines()[-1])
        # Many a user's exception cannot be rebuilt from its arguments.
        with contextlib.suppress(Exception):
            error = pickle.loads(self.pickled or b"")
        error.add_note(f"In a DataLoader's worker:\n{self.trace}")
        if "cupy" in self.trace:
            error.add_note(
                "A worker cannot use the GPU once its parent has. Stay on mx.cpu(), or pass thread_pool=True."
            )
        return error


class _Worker(NamedTuple):
    process: BaseProcess
    channel: socket.socket
    owed: collections.deque[list[Any]]
    """An empty list for each batch that was asked of it, in order, to put the batch in."""


class Processes:
    """They take the batches in turn, so a dataset that keeps state in its worker gives the same rows in every run."""

    def __init__(self, dataset: Any, batchify: Batchify, count: int, timeout: float) -> None:
        self._timeout = timeout
        self._batchify = _pickled(batchify)
        self._workers: list[_Worker] = []
        self._lock = threading.Lock()
        self._owner = os.getpid()
        # At exit this runs before multiprocessing waits for its children, which it does with no deadline.
        self._end = multiprocessing.util.Finalize(self, _end_all, (self._workers,), exitpriority=0)
        with self._talking(), ready_to_fork():
            for number in range(count):
                ours, theirs = socket.socketpair()
                ours.settimeout(timeout)
                theirs.settimeout(None)
                with theirs:
                    process = fork(functools.partial(_serve, theirs, dataset, batchify), f"DataLoader-{number}")
                self._workers.append(_Worker(process, ours, collections.deque()))

    @property
    def running(self) -> bool:
        return self._owner == os.getpid() and self._end.still_active()

    def begin_pass(self, batchify: Batchify) -> None:
        """As under MXNet, workers see the changes to a `batchify_fn` that can be pickled, and none to the dataset."""
        pickled = _pickled(batchify)
        with self._talking():
            for worker in self._workers:
                # Otherwise the batches of passes that were left early would pile up.
                while worker.owed:
                    self._receive(worker)
                if pickled not in (None, self._batchify):
                    self._send(worker, pickled)
            self._batchify = pickled

    def start(self, request: BatchRequest) -> Callable[[], Any]:
        worker, arrived = self._workers[request.number % len(self._workers)], list[Any]()
        with self._talking():
            self._send(worker, request)
            worker.owed.append(arrived)

        def wait() -> Any:
            with self._talking():
                while not arrived:
                    self._receive(worker)
            if isinstance(arrived[0], _Failure):
                raise arrived[0].error()
            return arrived[0]

        return wait

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        """After an exchange that was cut short, nobody knows which batch comes next, so the workers end."""
        if not self.running:
            raise RuntimeError("The workers of this pass have ended. Iterate over the DataLoader again.")
        with self._lock:
            try:
                yield
            except BaseException:
                self._end()
                raise

    def _send(self, worker: _Worker, message: Any) -> None:
        try:
            _messages.send(worker.channel, message)
        except ConnectionError:
            raise _death_of(worker.process) from None

    def _receive(self, worker: _Worker) -> None:
        deadline = time.monotonic() + self._timeout
        while not multiprocessing.connection.wait([worker.channel], min(self._timeout, _SECONDS_BETWEEN_LOOKS)):
            for other in self._workers:
                if not other.process.is_alive():
                    raise _death_of(other.process)
            if time.monotonic() >= deadline:
                raise _too_slow(f"worker (pid {worker.process.pid})", self._timeout)
        try:
            worker.owed.popleft().append(_messages.receive(worker.channel))
        except (EOFError, ConnectionError):
            raise _death_of(worker.process) from None


def _serve(channel: socket.socket, dataset: Any, batchify: Batchify) -> None:
    changed = None
    while True:
        try:
            message = _messages.receive(channel)
        except (EOFError, ConnectionError):
            return
        if isinstance(message, bytes):
            changed = message
            continue
        try:
            if changed is not None:
                batchify, changed = pickle.loads(changed), None
            _answer(channel, read_batch(dataset, batchify, message))
        except Exception as error:
            _answer(channel, _Failure(_pickled(error), traceback.format_exc()))


def _answer(channel: socket.socket, value: Any) -> None:
    # A worker is killed when its loader goes, so what the dataset printed is written first.
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    _messages.send(channel, value)


def _pickled(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def _death_of(process: BaseProcess) -> RuntimeError:
    process.join(_SECONDS_TO_END)
    code = process.exitcode
    how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code and code < 0 else f"exited with {code}"
    advice = "If memory ran out, lower num_workers or prefetch. " if code == -signal.SIGKILL else ""
    return RuntimeError(
        f"DataLoader's worker (pid {process.pid}) {how}. {advice}Pass num_workers=0 to read in this process."
    )


def _end_all(workers: Sequence[_Worker]) -> None:
    for worker in workers:
        worker.process.kill()
        worker.channel.close()
    for worker in workers:
        worker.process.join(_SECONDS_TO_END)
