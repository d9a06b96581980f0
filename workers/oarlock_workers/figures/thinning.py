"""Keeping a flood of reports to what the store can take. It has no clock."""

import dataclasses
import math

from oarlock_engine.support.figures import seconds_between_reports
from oarlock_jobs.training.reports import EpochReport, ProgressReport

Point = ProgressReport | EpochReport
_MOST_WAITING = 4096


class Thinner:
    """`burst` points pass as they come. After that, twice as many pass as a model job of that age would report."""

    def __init__(self, burst: int) -> None:
        self._burst = burst
        self._allowed = float(burst)
        self._age = 0.0
        self._waiting: list[tuple[int, Point]] = []

    def add(self, number: int, point: Point) -> None:
        """Points are `number`ed in the order in which they are to be stored."""
        earlier = self._waiting[-1][1] if self._waiting else None
        if isinstance(point, ProgressReport) and isinstance(earlier, ProgressReport) and earlier.step == point.step:
            given = {name: value for name, value in vars(point).items() if value}
            given["metrics"] = earlier.metrics | point.metrics
            point = dataclasses.replace(earlier, **given)
            self._waiting.pop()
        self._waiting.append((number, point))
        if len(self._waiting) > max(_MOST_WAITING, self._burst):
            self._waiting = self._thinned(_MOST_WAITING // 8)[-_MOST_WAITING // 2 :]

    def take(self, age: float, is_last: bool) -> list[tuple[int, Point]]:
        self._allowed = min(self._allowed + 2 * (age - self._age) / seconds_between_reports(age), self._burst)
        self._age = age
        if not self._waiting or (self._allowed < 1 and not is_last):
            return []
        # Half is kept back, so that a flood's first moment does not get all of its points.
        taken, self._waiting = self._thinned(max(int(self._allowed / 2), 1)), []
        self._allowed -= len(taken)
        return taken

    def _thinned(self, groups: int) -> list[tuple[int, Point]]:
        """Of each group of points, those that have the last value of some figure."""
        size, kept = math.ceil(len(self._waiting) / groups), []
        for end in range(len(self._waiting), 0, -size):
            seen: set[object] = set()
            for number, point in reversed(self._waiting[max(end - size, 0) : end]):
                if not (names := _names(point)) <= seen:
                    kept.append((number, point))
                    seen |= names
        return kept[::-1]


def _names(point: Point) -> set[object]:
    if isinstance(point, ProgressReport):
        return {None, *point.metrics, bool(point.step_seconds)}
    return {None, *point.train, *((name,) for name in point.validation)}
