"""Compiling loops with Numba, and spreading them over this process's cores."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba

from oarlock_engine.kernels.base import Work

LEAST_SHARE = 200_000
"""Handing work to another thread costs about as much as touching this many elements."""


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Cached on disk. Sums may be reordered, but NaN and infinity keep their meaning."""
    return _cached(function, fastmath={"contract", "reassoc", "nsz"})


def compiled_exactly(function: Callable[..., Any]) -> Callable[..., Any]:
    """Each operation is rounded as it is written, for loops in which the last bit decides between equals."""
    return _cached(function, fastmath=False)


def _cached(function: Callable[..., Any], fastmath: set[str] | bool) -> Callable[..., Any]:
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        # Neither the package's folder nor the user's cache is writable.
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    return numba.njit(forceinline=True, error_model="numpy")(function)


@functools.cache
def thread_count() -> int:
    """As many threads as BLAS takes: `OMP_NUM_THREADS`, which a worker sets to its share of cores, or all of them."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdigit() and int(setting):
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(max(thread_count() - 1, 1), "kernel")


def shares(count: int, elements: int) -> list[slice]:
    """`count` items, which together touch `elements`, in a slice for each thread that is worth using."""
    parts = max(1, min(thread_count(), count, elements // LEAST_SHARE))
    bounds = [count * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def together(works: Sequence[Work]) -> Work:
    if len(works) == 1:
        return works[0]

    def run() -> None:
        others = [_pool(os.getpid()).submit(work) for work in works[1:]]
        try:
            works[0]()
        finally:
            for other in others:
                other.result()

    return run


def over_rows(loop: Callable[..., Any], arrays: Sequence[Any], *shared: Any) -> Work:
    """`loop(*arrays, *shared)`, with each thread taking some of every array's rows."""
    parts = shares(len(arrays[0]), arrays[0].size)
    return together([functools.partial(loop, *(array[part] for array in arrays), *shared) for part in parts])
