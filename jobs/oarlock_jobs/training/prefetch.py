"""Reading the next batch while this one trains."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetched(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made on another thread while the one before it is in use. None of them may be None."""
    reader = ThreadPoolExecutor(1, "reader")
    try:
        upcoming = reader.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = reader.submit(next, items, None)
            yield item
    finally:
        # Without waiting: a failed step must be reported even if the reader is stuck.
        reader.shutdown(wait=False, cancel_futures=True)
