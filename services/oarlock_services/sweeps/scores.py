"""What a trial's job has reported of the sweep's figure."""

import bisect
import math
from collections.abc import Iterable

from oarlock_proto.v1 import training_pb2 as pb

VALIDATION, TRAIN, STEPS = SOURCES = "validation", "train", "steps"
"""Where a figure may be, the most telling first. The first two go by epochs."""


def role_and_name(metric: str) -> tuple[str, str]:
    role, _, name = metric.partition(":")
    return (role, name) if role in (VALIDATION, TRAIN) and name else ("", metric)


def badness(score: float, maximize: bool) -> float:
    """Lower is better, and what is not finite is worst."""
    return (-score if maximize else score) if math.isfinite(score) else math.inf


class Curve:
    """Only its improvements are kept, since a job may report for days."""

    def __init__(self, maximize: bool) -> None:
        self.position, self.latest = 0, math.nan
        self._maximize = maximize
        self._positions: list[int] = []
        self._bests: list[float] = []

    def add(self, position: int, value: float) -> None:
        # A job that starts again goes over the same ground.
        kept = bisect.bisect_left(self._positions, position)
        del self._positions[kept:], self._bests[kept:]
        self.position, self.latest = position, value
        if not self._bests or badness(value, self._maximize) < self._bests[-1]:
            self._positions.append(position)
            self._bests.append(badness(value, self._maximize))

    def best_by(self, position: int) -> float | None:
        """As a badness. None if it has not come so far, or began later: jobs do not all report at the same steps."""
        known = bisect.bisect_right(self._positions, position)
        return self._bests[known - 1] if known and position <= self.position else None


class Scores:
    def __init__(self, plan: pb.SweepPlan) -> None:
        role, self._name = role_and_name(plan.metric)
        self._sources = {VALIDATION: [VALIDATION], TRAIN: [TRAIN, STEPS]}.get(role, SOURCES)
        self._maximize = plan.maximize
        self.curves: dict[str, Curve] = {}
        self.names: set[str] = set()
        """Of all the figures that it has reported."""
        self.sequence = 0

    @property
    def source(self) -> str | None:
        return next((source for source in SOURCES if source in self.curves), None)

    def take(self, event: pb.Event) -> None:
        self.sequence = max(self.sequence, event.sequence)
        self._add(STEPS, event.progress.step, event.progress.metrics)
        self._add(TRAIN, event.epoch.epoch, event.epoch.train)
        self._add(VALIDATION, event.epoch.epoch, event.epoch.validation)

    def _add(self, source: str, position: int, metrics: Iterable[pb.Metric]) -> None:
        for metric in metrics:
            self.names.add(metric.name)
            if metric.name == self._name and source in self._sources:
                self.curves.setdefault(source, Curve(self._maximize)).add(position, metric.value)
