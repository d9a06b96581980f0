"""Jobs' curves, thinned to what a chart can show, and kept so that each event is read once."""

import math
import threading
import time
from typing import Any

from oarlock_services.monitoring.readings import Readings
from oarlock_services.store.database import JobStore

MOST_POINTS = 400
_MOST_CURVES = 128
_SECONDS_AT_A_TIME = 0.5


class Curve:
    """Each point is the mean of a number of readings, which doubles whenever there are too many points."""

    def __init__(self) -> None:
        self._width = 1
        self._sums: list[list[float]] = []
        """Of each point: how many readings, the last one's x, and the sum of their values."""

    def add(self, x: int, value: float) -> None:
        while self._sums and self._sums[-1][1] >= x:
            self._sums.pop()
        if not self._sums:
            self._width = 1
        if self._sums and (last := self._sums[-1])[0] < self._width:
            last[:] = last[0] + 1, x, last[2] + value
            return
        if len(self._sums) == MOST_POINTS:
            self._sums = [[a[0] + b[0], b[1], a[2] + b[2]] for a, b in zip(self._sums[::2], self._sums[1::2])]
            self._width *= 2
        self._sums.append([1, x, value])

    def points(self) -> list[tuple[float, float | None]]:
        """JSON has no NaN or infinity, so those are None."""
        return [(x, float(f"{total / count:.6g}") if math.isfinite(total) else None) for count, x, total in self._sums]


class JobCurves:
    def __init__(self, store: JobStore, job_id: str) -> None:
        self._readings = Readings(store, job_id)
        self._curves: dict[str, Curve] = {}
        self._lock = threading.Lock()

    def latest(self) -> dict[str, Any]:
        """A long history is read over several calls, so that none of them is slow."""
        with self._lock:
            is_whole = self._read(until=time.monotonic() + _SECONDS_AT_A_TIME)
            return {"is_whole": is_whole, "curves": {name: curve.points() for name, curve in self._curves.items()}}

    def _read(self, until: float) -> bool:
        for reading in self._readings.new():
            for name, value in reading.values.items():
                if name not in self._curves:
                    if len(self._curves) == _MOST_CURVES:
                        continue
                    self._curves[name] = Curve()
                self._curves[name].add(reading.x, value)
            if time.monotonic() > until:
                return False
        return True
