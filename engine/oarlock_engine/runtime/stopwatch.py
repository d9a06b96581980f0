"""Where the host's time goes in a training step. It only reads the clock, so it never waits for a device."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from time import perf_counter

PARTS = ("data", "compute", "custom_operators", "exchange", "update", "metrics")


class Stopwatch:
    """Each moment counts for one part, or for none."""

    def __init__(self) -> None:
        self._seconds: dict[str | None, float] = dict.fromkeys((None, *PARTS), 0.0)
        self._part: str | None = None
        self._since = perf_counter()
        self._steps = 0

    def switch(self, part: str | None) -> str | None:
        """Count for `part` from now on. Gives the part before it."""
        now, earlier = perf_counter(), self._part
        self._seconds[earlier] += now - self._since
        self._part, self._since = part, now
        return earlier

    def end_step(self) -> None:
        self.switch(None)
        self._steps += 1

    def take_means(self) -> dict[str, float]:
        """Seconds per step, since the previous call."""
        means = {part: self._seconds[part] / max(self._steps, 1) for part in PARTS}
        self._seconds, self._steps = dict.fromkeys(self._seconds, 0.0), 0
        return means

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Meanwhile it is this thread's `current` one."""
        token = current.set(self)
        try:
            yield
        finally:
            self.switch(None)
            current.reset(token)


current: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextlib.contextmanager
def spent_on(part: str) -> Iterator[None]:
    """On the `current` one, if there is one."""
    watch = current.get()
    earlier = watch.switch(part) if watch else None
    try:
        yield
    finally:
        if watch:
            watch.switch(earlier)
