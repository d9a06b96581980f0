"""Showing a job's events: a live bar on a terminal, and plain lines anywhere else."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Self

from rich.console import Console, RenderableType
from rich.constrain import Constrain
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from oarlock import _text
from oarlock._errors import OarlockError
from oarlock._records import EpochResult, Event, JobStatus, Progress, StateChange, Waiting

_SECONDS_BETWEEN_PLAIN_LINES = 10.0
_SECONDS_BETWEEN_POLLS = 1.0
_PACE_WINDOW = timedelta(minutes=10)
_BAR_WIDTH = 20
_NARROWEST_WITH_A_BAR = 70


class Pace:
    """The time left, by the server's clock, so that it is also right for one who starts watching late."""

    def __init__(self) -> None:
        self._marks: collections.deque[tuple[datetime, int]] = collections.deque()

    def seconds_left(self, at: datetime, progress: Progress) -> float | None:
        self._marks.append((at, progress.step))
        while len(self._marks) > 2 and at - self._marks[0][0] > _PACE_WINDOW:
            self._marks.popleft()
        since, first_step = self._marks[0]
        if not first_step < progress.step <= progress.steps:
            return None
        return (at - since).total_seconds() * (progress.steps - progress.step) / (progress.step - first_step)


class QueuePoller:
    """Tells what a queued job waits for. That changes without an event, so it has to be asked for."""

    def __init__(self, ask: Callable[[], JobStatus], tell: Callable[[str], object], has_events: bool = True) -> None:
        """One who `has_events` calls `look_again` when the job is queued again, and tells of its other waits."""
        self._ask, self._tell, self._has_events = ask, tell, has_events
        self._may_be_queued = True
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="oarlock queue poller", daemon=True)

    def look_again(self) -> None:
        self._may_be_queued = True

    def _poll(self) -> None:
        told = ""
        while not self._closing.wait(_SECONDS_BETWEEN_POLLS):
            if not self._may_be_queued:
                continue
            # Before asking, so that a `look_again` during the call is not lost.
            self._may_be_queued = False
            try:
                status = self._ask()
            except (OarlockError, ValueError):
                # The stream that this runs beside reports a lost server. A closed channel raises ValueError.
                self.look_again()
                continue
            if status.state == "queued":
                news = f"Job {status.id} is queued. {status.detail}"
            else:
                news = "" if self._has_events else status.waiting
            if status.state == "queued" or not self._has_events:
                self.look_again()
            if news and news != told and not self._closing.is_set():
                with contextlib.suppress(OSError):
                    self._tell(_text.safe_line(news))
            told = news

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would end the program."""
        self.quiet = True
        raise BrokenPipeError


class Display:
    def __init__(self, job_id: str, ask: Callable[[], JobStatus], stderr: bool = True) -> None:
        self._job_id = job_id
        self._console = _Console(stderr=stderr, markup=False, highlight=False, emoji=False)
        self._is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        self._now: RenderableType = Spinner("dots", "queued")
        self._live = Live(
            console=self._console,
            # A full line would wrap when the terminal echoes ^C, and then not be erased.
            get_renderable=lambda: Constrain(self._now, self._console.width - 3),
            transient=True,
            # Otherwise what the user's other threads print would move to this console's stream.
            redirect_stdout=not stderr,
            redirect_stderr=self._console.is_terminal,
        )
        self._queue = QueuePoller(ask, self._print)
        self._pace = Pace()
        self._figures: dict[str, float] = {}
        self._speed = self._unshown = ""
        """The latter is a script's latest progress, if no line has it yet."""
        self._last_line = time.monotonic()
        self._running = contextlib.ExitStack()

    def show(self, at: datetime, event: Event) -> None:
        match event:
            case StateChange():
                self._show_state(event)
            case Progress():
                self._show_progress(at, event)
            case EpochResult():
                self._print(_text.epoch_summary(event))
            case Waiting():
                self._print(event.reason)

    def _show_state(self, change: StateChange) -> None:
        self._pace, self._now = Pace(), Spinner("dots", change.state)
        if self._unshown:
            self._print(self._unshown)
            self._unshown = ""
        if change.state == "running":
            self._print(f"Job {self._job_id} is running on {change.detail}.")
        elif change.state == "queued":
            self._queue.look_again()
            if change.detail:
                self._print(f"Job {self._job_id} is back in the queue. {change.detail}")

    def _show_progress(self, at: datetime, progress: Progress) -> None:
        seconds = self._pace.seconds_left(at, progress)
        left = "" if seconds is None else f"{_text.duration(seconds)} left"
        self._figures |= progress.metrics
        self._speed = _text.speed(progress) or self._speed
        figures = _text.joined(left, self._speed, _text.listed(self._figures))
        self._unshown = _text.joined(_text.epoch_of(progress), _text.step_of(progress), figures)
        if self._is_live:
            self._now = self._bar(progress, figures)
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_PLAIN_LINES:
            self._print(self._unshown)
            self._unshown = ""
        # The end of a model job's epoch has a line of its own.
        self._unshown *= not progress.steps

    def _bar(self, progress: Progress, figures: str) -> RenderableType:
        """One line, of which a narrow terminal loses the bar and then the end."""
        share = f"{progress.step * 100 // progress.steps}%" if progress.steps else _text.step_of(progress)
        epoch, rest = _text.epoch_of(progress), _text.safe_line(f"{share}  {figures}")
        if self._console.width < _NARROWEST_WITH_A_BAR or not epoch:
            return Text(_text.joined(epoch, rest), no_wrap=True, overflow="ellipsis")
        line = Table.grid(padding=(0, 1), expand=True)
        line.add_column(no_wrap=True)
        line.add_column(width=_BAR_WIDTH)
        line.add_column(no_wrap=True, ratio=1)
        line.add_row(Text(epoch), ProgressBar(progress.steps or None, progress.step, _BAR_WIDTH), Text(rest))
        return line

    def _print(self, line: str) -> None:
        self._console.print(_text.safe_line(line), soft_wrap=True)
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self._is_live:
            self._running.enter_context(self._live)
        self._running.enter_context(self._queue)
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()
