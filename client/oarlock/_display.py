"""Showing a job's events: a live bar on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Mapping
from typing import Self

from rich import progress as bars
from rich.console import Console

from oarlock._records import EpochResult, Event, Progress, StateChange

_SECONDS_BETWEEN_PLAIN_LINES = 10.0


def _listed(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in metrics.items())


class Display:
    def __init__(self, job_id: str, enabled: bool) -> None:
        self._job_id = job_id
        self._console = Console(
            stderr=True, quiet=not enabled, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._live = enabled and self._console.is_terminal
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=20),
            bars.TimeRemainingColumn(),
            bars.TextColumn("{task.fields[figures]}", markup=False),
            console=self._console,
            transient=True,
        )
        self._task = self._bar.add_task("waiting", total=None, figures="")
        self._last_line = time.monotonic()

    def show(self, event: Event) -> None:
        match event:
            case StateChange(state="running"):
                self._print(f"Job {self._job_id} is running on {event.detail}.")
            case StateChange(state="queued") if event.detail:
                self._print(f"Job {self._job_id} is back in the queue. {event.detail}")
                self._bar.update(self._task, description=event.state)
            case StateChange():
                self._bar.update(self._task, description=event.state)
            case Progress():
                epoch = f"epoch {event.epoch}/{event.epochs}"
                figures = f"{event.rows_per_second:,.0f} rows/s  {_listed(event.metrics)}"
                self._bar.update(
                    self._task, description=epoch, completed=event.step, total=event.steps, figures=figures
                )
                if not self._live and time.monotonic() - self._last_line > _SECONDS_BETWEEN_PLAIN_LINES:
                    self._print(f"{epoch}  step {event.step}/{event.steps}  {figures}")
            case EpochResult():
                scores = "".join(f"  {role}: {_listed(values)}" for role, values in event.metrics.items() if values)
                scaling = (
                    f"  loss scale {event.loss_scale:g}, {event.skipped_steps} skipped" if event.loss_scale else ""
                )
                self._print(f"epoch {event.epoch}  {event.seconds:.1f} s{scores}{scaling}")

    def _print(self, line: str) -> None:
        self._console.print(line)
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._bar.stop()
