"""What the API tells a job about a script's training: its steps, their timers, and the epochs of a `fit`."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from oarlock_engine.runtime import stopwatch
from oarlock_engine.support import figures


def numbers(pairs: Iterable[tuple[Any, Any]]) -> dict[str, float]:
    """A user's metric may give anything."""
    found = {}
    for name, value in pairs:
        with contextlib.suppress(TypeError, ValueError):
            found[str(name)] = float(value.asscalar() if hasattr(value, "asscalar") else value)
    return found


class _Progress:
    """Outside a job it only counts."""

    def __init__(self) -> None:
        self.steps = 0
        self._watch = stopwatch.Stopwatch()
        self._began = self._told = time.monotonic()
        self._due = -math.inf
        self._rows = self._steps_untold = 0
        self.rate: Any = 0.0
        """The latest that an optimizer has used. A schedule is never asked, since it may count its calls."""
        self._scores: Callable[[], Any] | None = None
        """Those of the `fit` that is under way."""

    def spend_on(self, part: str | None) -> None:
        if figures.are_wanted():
            stopwatch.current.set(self._watch)
            self._watch.switch(part)

    def updated(self) -> None:
        """In a loop of the script's own, each update is a step, and whatever comes before the next forward is data."""
        if self._scores is None:
            self.end_step()
        else:
            self.spend_on("metrics")

    def end_step(self, rows: int = 0) -> None:
        self.steps += 1
        if not figures.are_wanted():
            return
        self._watch.end_step()
        self._rows += rows
        self._steps_untold += 1
        figures.tell("step")
        if time.monotonic() >= self._due:
            self.tell_pace()
        self._watch.switch("data")

    def tell_pace(self) -> None:
        self._watch.switch(None)
        if not self._steps_untold:
            return
        now, seconds = time.monotonic(), self._watch.take_means()
        rate = numbers([("rate", self.rate)]).get("rate", 0)
        scores = numbers(self._scores()) if self._scores else {}
        figures.tell("pace", self._rows / max(now - self._told, 1e-9), rate, seconds, scores)
        self._told, self._rows, self._steps_untold = now, 0, 0
        self._due = now + figures.seconds_between_reports(now - self._began)

    @contextlib.contextmanager
    def fitting(self, first: int, end: int, scores: Callable[[], Any]) -> Iterator[None]:
        """Epochs count from 0, and `end` is 0 if it is not known. The loop ends its steps itself."""
        outer, self._scores, self._due = self._scores, scores, -math.inf
        figures.tell("begin_fit", int(first), int(end))
        try:
            yield
        finally:
            self._scores = outer
            self._watch.switch(None)
            figures.tell("end_fit")

    def begin_epoch(self, epoch: int) -> None:
        figures.tell("begin_epoch", epoch)
        self._told = time.monotonic()
        self.spend_on("data")

    def end_epoch(self, seconds: float, trained: Any, validated: Any) -> None:
        if figures.are_wanted():
            figures.tell("end_epoch", seconds, numbers(trained), numbers(validated))

    def go_on(self, steps: int, epoch: int | None) -> None:
        """From a checkpoint at the end of that epoch."""
        self.steps = steps
        figures.tell("go_on", steps, epoch)

    def measured(self, epoch: int, speed: float, scores: Any) -> None:
        """By a Speedometer, whose line may be logged nowhere."""
        if figures.are_wanted() and self._scores is None:
            figures.tell("speedometer", int(epoch), speed, numbers(scores))


progress = _Progress()
