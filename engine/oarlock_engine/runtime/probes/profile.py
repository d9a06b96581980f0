"""Where the time goes, node by node: a table, and a trace for Chrome or Perfetto."""

import contextlib
import dataclasses
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from oarlock_engine.runtime.probes import Probe, Visit

MOST_EVENTS = 200_000
"""The trace stops here, since viewers do. The table goes on counting."""
USERS_KERNEL = "python"
_ROWS_SHOWN = 40


@dataclasses.dataclass
class Tally:
    calls: int = 0
    total: float = 0
    least: float = float("inf")
    most: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.calls

    def add(self, seconds: float) -> None:
        self.merge(Tally(1, seconds, seconds, seconds))

    def merge(self, other: "Tally") -> None:
        self.calls, self.total = self.calls + other.calls, self.total + other.total
        self.least, self.most = min(self.least, other.least), max(self.most, other.most)


class Profile(Probe):
    """It waits for the device after each node, so a GPU's times are the nodes' own, and their sum is over a step's."""

    def __init__(self, worker: int = 0) -> None:
        self.tallies: dict[tuple[str, str, str], Tally] = {}
        """By node, phase and kernel. A node that runs inside another counts towards that one."""
        self.inner_tallies: dict[tuple[str, str, str], Tally] = {}
        """Of the nodes that a custom operator runs: by its node and phase, and by theirs."""
        self.events: list[dict[str, Any]] = []
        self._worker = worker
        self._thread = threading.local()
        # Workers' traces line up by the wall clock, which is too coarse and too unsteady to time with.
        self._origin = time.time() - time.perf_counter()

    def around(self, visit: Visit, work: Callable[[], object]) -> None:
        with self.span(visit):
            work()

    @contextlib.contextmanager
    def span(self, visit: Visit) -> Iterator[None]:
        outer: Sequence[Visit] = getattr(self._thread, "visits", ())
        self._thread.visits = (*outer, visit)
        visit.device.synchronize()
        began = time.perf_counter()
        try:
            yield
            visit.device.synchronize()
        finally:
            self._thread.visits = outer
        seconds = time.perf_counter() - began
        category = "custom operator" if visit.kernel == USERS_KERNEL else visit.phase
        self.mark(visit.node, category, "X", began, dur=seconds * 1e6, args={"phase": visit.phase})
        if not outer:
            self.count((visit.node, visit.phase, visit.kernel), seconds)
        elif outer[-1].kernel == USERS_KERNEL:
            self.inner_tallies.setdefault((outer[-1].node, outer[-1].phase, visit.node), Tally()).add(seconds)

    def count(self, key: tuple[str, str, str], seconds: float) -> None:
        self.tallies.setdefault(key, Tally()).add(seconds)

    def mark(self, name: str, category: str, kind: str, when: float, **fields: Any) -> None:
        """Add an event of the trace format's `kind`, at a time of `perf_counter`."""
        if len(self.events) < MOST_EVENTS:
            place = {"pid": self._worker, "tid": threading.get_native_id(), "ts": (self._origin + when) * 1e6}
            self.events.append({"name": name, "cat": category, "ph": kind, **place, **fields})

    def table(self, order: str = "total", ascending: bool = False) -> str:
        whole = sum(tally.total for tally in self.tallies.values()) or 1
        rows = sorted(self.tallies.items(), key=lambda row: getattr(row[1], order), reverse=not ascending)
        shown = [row for at, row in enumerate(rows) if at < _ROWS_SHOWN or row[0][2] == USERS_KERNEL]
        cells = [("node", "phase", "kernel", "calls", "total ms", "mean ms", "share")] + [
            (*key, str(each.calls), f"{each.total * 1e3:.2f}", f"{each.mean * 1e3:.3f}", f"{each.total / whole:.1%}")
            for key, each in shown
        ]
        lines = _aligned(cells)
        if hidden := len(rows) - len(shown):
            lines.append(f"and {hidden} more, with {1 - sum(each.total for _, each in shown) / whole:.1%}")
        custom = sum(tally.total for (_, _, kernel), tally in rows if kernel == USERS_KERNEL)
        return "\n".join([*lines, f"Custom operators took {custom * 1e3:.2f} ms, {custom / whole:.1%} of the time.\n"])


def chrome_trace(events: Iterable[dict[str, Any]]) -> str:
    events = list(events)
    names = [
        {"name": "process_name", "ph": "M", "pid": worker, "args": {"name": f"worker {worker}"}}
        for worker in sorted({event["pid"] for event in events})
    ]
    return json.dumps({"traceEvents": names + events, "displayTimeUnit": "ms"})


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join(
            cell.ljust(width) if at < 3 else cell.rjust(width) for at, (cell, width) in enumerate(zip(row, widths))
        )
        for row in rows
    ]
