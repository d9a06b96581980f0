"""Compiling loops with Numba, and spreading them over this process's cores.

Numba's disk cache notices edits only to a loop's own file. After editing what loops call, delete this `__pycache__`.
"""

import contextlib
import functools
import itertools
import logging
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from oarlock_engine.backends.cpu.shared_compiling import Loop
from oarlock_engine.backends.kernel import Work
from oarlock_engine.support.threads import share_of_cores

LEAST_SHARE = 200_000
"""Handing work to another thread costs about as much as touching this many elements."""
LEAST_COMPILED = 2**12
"""On fewer elements, NumPy is quick enough that a loop which merely saves passes is not worth its compiling."""
PRODUCTS_PER_ELEMENT = 32
"""How many multiplications take as long as touching one element of memory."""

# Many programs set the root logger to DEBUG, at which Numba writes out every statement that it compiles.
if (_numba_log := logging.getLogger("numba")).level == logging.NOTSET:
    _numba_log.setLevel(logging.WARNING)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Cached on disk. Sums may be reordered, but NaN and infinity keep their meaning."""
    return _cached(function, fastmath={"contract", "reassoc", "nsz"})


def compiled_exactly(function: Callable[..., Any]) -> Callable[..., Any]:
    """Each operation is rounded as it is written, for loops in which the last bit decides between equals."""
    return _cached(function, fastmath=False)


def _cached(function: Callable[..., Any], fastmath: set[str] | bool) -> Callable[..., Any]:
    options = {"nopython": True, "nogil": True, "error_model": "numpy", "fastmath": fastmath, "no_cfunc_wrapper": True}
    loop = Loop(function, targetoptions=options)
    # It fails if neither the package's folder nor the user's cache is writable.
    with contextlib.suppress(RuntimeError):
        loop.enable_caching()
    return loop


def internal(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that only compiled ones call. It is cached as a part of them."""
    return numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def internal_exactly(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same, with each operation rounded as it is written, whatever its caller allows."""
    return numba.njit(error_model="numpy", fastmath=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    return numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


# A fork in the middle of another thread's compilation would inherit a lock that nobody releases.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)
thread_count = functools.cache(share_of_cores)


@functools.cache
def _inbox(process: int) -> queue.SimpleQueue[tuple[Work, queue.SimpleQueue[BaseException | None]]]:
    """Of this process's helper threads, which do not survive a fork. A step hands over too often to pay for futures."""
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def serve(work: Work, replies: queue.SimpleQueue[BaseException | None]) -> None:
        try:
            work()
        except BaseException as error:
            replies.put(error)
        else:
            replies.put(None)

    def keep_serving() -> None:
        while True:
            serve(*inbox.get())

    for _ in range(max(thread_count() - 1, 1)):
        threading.Thread(target=keep_serving, name="kernel", daemon=True).start()
    return inbox


def is_worth_compiling(elements: int) -> bool:
    return elements >= LEAST_COMPILED


def shares(count: int, elements: int) -> list[slice]:
    """`count` items, which together touch `elements`, in a slice for each thread that is worth using."""
    parts = max(1, min(thread_count(), count, elements // LEAST_SHARE))
    bounds = [count * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def spans(count: int, elements: int) -> list[tuple[int, int]]:
    """`shares`, as compiled loops take them."""
    return [(share.start, share.stop) for share in shares(count, elements)]


def together(works: Sequence[Work]) -> Work:
    """Each on a thread of its own. A loop that is bound through this may be compiled before its turn."""
    if works and isinstance(first := works[0], functools.partial) and isinstance(first.func, Loop):
        first.func.expect(first.args)
    if len(works) == 1:
        return works[0]

    def run() -> None:
        replies: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        for work in works[1:]:
            _inbox(os.getpid()).put((work, replies))
        try:
            works[0]()
        finally:
            errors = [replies.get() for _ in works[1:]]
        for error in filter(None, errors):
            raise error

    return run


def over_rows(loop: Callable[..., Any], arrays: Sequence[Any], *shared: Any) -> Work:
    """`loop(*arrays, *shared)`, with each thread taking some of every array's rows."""
    parts = shares(len(arrays[0]), arrays[0].size)
    return together([functools.partial(loop, *(array[part] for array in arrays), *shared) for part in parts])
