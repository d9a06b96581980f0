"""Follows a script's file of figures and its worker's log, on a thread of its own, so that no poll waits for either."""

import collections
import contextlib
import json
import os
import re
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from oarlock_jobs.training.reports import Figures
from oarlock_workers.actors.output_log import punch_hole
from oarlock_workers.figures.log_lines import LogLines
from oarlock_workers.figures.matching import Matcher
from oarlock_workers.figures.tally import TOLD, Tally

_PAUSE_SECONDS = 0.1
_FIGURES_AT_A_TIME, _LOG_AT_A_TIME = 2**18, 2**16
_LONGEST_LINE = 2000
_LINE = re.compile(rb"([^\r\n\0]*+)[\r\n\0]+")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]")


class _Printed(NamedTuple):
    end: int
    text: str
    matched: dict[int | None, dict[str, float]]
    """What the user's patterns have found in it, by step."""


class FigureReader:
    def __init__(self, figures: Path, log: Path, patterns: Mapping[str, str], steps_before: int) -> None:
        figures.touch()
        self._figures, self._log = os.open(figures, os.O_RDWR), os.open(log, os.O_RDONLY)
        self._figures_read, self._log_read = 0, log.stat().st_size
        self._printed: collections.deque[_Printed] = collections.deque()
        self._patterns, self._lines, self._matcher = patterns, LogLines(), Matcher(patterns)
        self._tally = Tally(steps_before, lambda text: print(f"Oarlock: {text}", file=sys.stderr))
        self._began = time.monotonic()
        self._tallying, self._ending = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._follow, name="figures", daemon=True)
        self._thread.start()

    def end(self, seconds: float) -> None:
        """Once the script has ended: wait that long for the rest to be read."""
        self._ending.set()
        self._thread.join(seconds)

    def take(self) -> list[Figures]:
        with self._tallying:
            reports = self._tally.take(time.monotonic() - self._began, self._ending.is_set())
        return [Figures(reports)] if reports else []

    def _follow(self) -> None:
        with contextlib.closing(self._matcher):
            is_last = False
            while not is_last:
                is_last = self._ending.wait(_PAUSE_SECONDS)
                # In this order, so that whatever was told before these lines is read before them.
                printed, told = os.fstat(self._log).st_size, os.fstat(self._figures).st_size
                while self._figures_read < told and self._read_figures():
                    pass
                self._take_printed(printed, is_last)

    def _read_figures(self) -> bool:
        """Whether there was a whole line."""
        start, data = self._figures_read, os.pread(self._figures, _FIGURES_AT_A_TIME, self._figures_read)
        length = data.rfind(b"\n") + 1 or len(data) * (len(data) == _FIGURES_AT_A_TIME)
        for line in data[:length].splitlines():
            # A full disk cuts a line short.
            with contextlib.suppress(ValueError, TypeError, AttributeError):
                self._take_told(*json.loads(line.decode()))
        self._figures_read += length
        if start // _FIGURES_AT_A_TIME < self._figures_read // _FIGURES_AT_A_TIME:
            punch_hole(self._figures, max(start - 2 * _FIGURES_AT_A_TIME, 0), self._figures_read)
        return bool(length)

    def _take_told(self, kind: str, log_size: int, *arguments: Any) -> None:
        self._take_printed(log_size)
        if kind in TOLD:
            with self._tallying:
                getattr(self._tally, kind)(*arguments)

    def _take_printed(self, end: int, is_last: bool = False) -> None:
        while self._printed or (self._log_read < end and self._read_log(is_last)):
            if self._printed and self._printed[0].end > end:
                return
            if self._printed:
                self._take_line(self._printed.popleft())

    def _take_line(self, printed: _Printed) -> None:
        line = self._lines.read(printed.text)
        with self._tallying:
            if line:
                for name in self._patterns if line.is_of_batch else ():
                    line.train.pop(name, None)
                self._tally.logged(line, printed.matched.pop(None, None))
            for step, values in printed.matched.items():
                self._tally.place(values, step)

    def _read_log(self, is_last: bool) -> bool:
        """Whether it came any further."""
        start, data = self._log_read, os.pread(self._log, _LOG_AT_A_TIME, self._log_read)
        is_full = len(data) == _LOG_AT_A_TIME
        whole = max(map(data.rfind, (b"\n", b"\r", b"\0"))) + 1
        length = len(data) if (is_full and not whole) or (is_last and not is_full) else whole
        self._log_read += length
        if not self._patterns and not any(word in data for word in (b"Epoch", b"Iter", b"=")):
            return bool(length)
        lines = [
            _Printed(start + line.end(1), _COLOUR.sub("", line[1][:_LONGEST_LINE].decode(errors="replace")), {})
            for line in _LINE.finditer(data[:length] + b"\n")
            if line[1]
        ]
        for number, name, value, step in self._matcher.matches([line.text for line in lines]):
            lines[number].matched.setdefault(step, {})[name] = value
        self._printed += lines
        return bool(length)
