"""Hints on how MXNet's engine batched operations. Here each one runs at once, so they change nothing."""

import contextlib
import contextvars
from collections.abc import Iterator

__all__ = ["bulk", "set_bulk_size"]

_bulk_size = contextvars.ContextVar("bulk_size", default=0)


def set_bulk_size(size: int) -> int:
    """Returns the earlier size."""
    earlier = _bulk_size.get()
    _bulk_size.set(size)
    return earlier


@contextlib.contextmanager
def bulk(size: int) -> Iterator[None]:
    earlier = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(earlier)
