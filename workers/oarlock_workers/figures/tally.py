"""Turns what a script tells and prints into reports by step and by epoch. It has no clock, and reads no file."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

from oarlock_engine.support.figures import LARGEST_STEP
from oarlock_jobs.spec.patterns import LONGEST_NAME
from oarlock_jobs.training.reports import EpochReport, ProgressReport
from oarlock_workers.figures.log_lines import Line
from oarlock_workers.figures.thinning import Point, Thinner

MOST_NAMES = 100
TOLD: tuple[str, ...] = ("figures", "step", "pace", "speedometer", "go_on")
TOLD += ("begin_fit", "begin_loop", "begin_epoch", "end_epoch", "end_fit")
"""The methods that a script's file of figures names."""
_BURST_OF_STEPS, _BURST_OF_EPOCHS = 2000, 10_000
_QUIET_SECONDS = 1.0
_LARGEST_EPOCH = 2**32 - 1
Values = Mapping[str, float]


class Tally:
    """A step is an update of the weights, until the script numbers steps itself. Counted steps go on from those of
    earlier attempts. Within an attempt, steps and epochs that start afresh are numbered on.
    """

    def __init__(self, steps_before: int, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._step = self._first_step = steps_before
        self._has_updates = self._numbers_its_steps = False
        self._fits = 0
        self._pace: dict[str, Any] = {}
        """What has been measured, and waits for the script's next step."""
        self._last_steps: dict[str, int] = {}
        self._shifts: dict[str, int] = {}
        self._names: set[str] = set()
        self._told: set[str] = set()
        """The figures that come by the file, so that a line which repeats them does not count."""
        self._validated: set[str] = set()
        """By a `fit`. A later evaluation, such as of a test set, is no part of its last epoch."""
        self._epoch = self._epochs = self._epoch_shift = 0
        self._shown_epoch: int | None = None
        self._result: EpochReport | None = None
        self._is_result_new = False
        self._age = self._result_age = 0.0
        self._numbers = itertools.count()
        self._steps, self._results = Thinner(_BURST_OF_STEPS), Thinner(_BURST_OF_EPOCHS)

    def figures(self, values: Values, step: int | None = None, epoch: int | None = None) -> None:
        self._told.update(values := self._admitted(values))
        self._shown_epoch = self._shown_epoch if epoch is None else epoch
        self.place(values, step)

    def place(self, values: Values, step: int | None) -> None:
        values = self._admitted(values)
        if step is None:
            is_taken = any(self._last_steps.get(name) == self._step for name in values)
            self._step += is_taken or (self._step == self._first_step and not self._numbers_its_steps)
            self._add(self._step, values)
            return
        by_step: dict[int, dict[str, float]] = {} if values else {step: {}}
        for name, value in values.items():
            if name in self._shifts and step + self._shifts[name] < self._last_steps[name]:
                self._shifts[name] = self._last_steps[name] + (not step)
            by_step.setdefault(step + self._shifts.setdefault(name, 0), {})[name] = value
        for at, placed in sorted(by_step.items()):
            self._add(at, placed)
            if not self._fits:
                self._step, self._numbers_its_steps = at, True

    def step(self) -> None:
        self._has_updates = True
        self._step += bool(self._fits) or not self._numbers_its_steps
        if not self._fits:
            self._send_result()

    def pace(self, speed: float, rate: float, seconds: Values, scores: Values) -> None:
        self._pace |= {"learning_rate": float(rate), "step_seconds": {part: float(seconds[part]) for part in seconds}}
        self._pace |= {"rows_per_second": float(speed)} if speed else {}
        self._told.update(scores := self._admitted(scores))
        if self._fits or not self._numbers_its_steps:
            self._add(self._step, scores)

    def speedometer(self, epoch: int, speed: float, scores: Values) -> None:
        self.logged(Line(epoch, True, speed), is_told=True)
        self.figures(scores)

    def begin_fit(self, first: int, end: int) -> None:
        self._fits += 1
        self.begin_loop(first, end)

    def begin_loop(self, first: int, end: int) -> None:
        self._send_result()
        self._epoch_shift = max(self._epoch_shift, self._epoch - first)
        self._epochs = end and end + self._epoch_shift

    def begin_epoch(self, epoch: int) -> None:
        self._send_result()
        self._epoch, self._result = epoch + 1 + self._epoch_shift, None
        self._validated.clear()

    def end_epoch(self, seconds: float, train: Values, validation: Values) -> None:
        self._validated.update(validation := self._admitted(validation))
        self._note_result(seconds, self._admitted(train), validation)
        self._send_result()

    def end_fit(self) -> None:
        self._fits = max(self._fits - 1, 0)
        self._told.clear()

    def go_on(self, steps: int, epoch: int | None) -> None:
        """A checkpoint knows how far the script has come: so many steps, and to the end of that epoch."""
        if (steps or epoch is None) and (self._fits or not self._numbers_its_steps):
            self._step, self._first_step = steps, 0
        if epoch is not None:
            self.begin_epoch(epoch)

    def logged(self, line: Line, matched: Values | None = None, is_told: bool = False) -> None:
        """`matched` is what the user's patterns have found in the same line."""
        known = (self._told if line.is_of_batch else (), self._validated)
        train, validation = (
            self._admitted({name: value for name, value in values.items() if name not in repeated})
            for values, repeated in zip((line.train, line.validation), known)
        )
        # A validation that is run apart from training logs epoch 0.
        is_aside = bool(line.validation) and not line.train
        if not self._fits and not (is_aside and line.epoch + 1 + self._epoch_shift < self._epoch):
            self._enter(line.epoch)
        if not line.is_of_batch:
            seconds = 0.0 if is_aside else line.seconds
            if train or validation or seconds:
                self._note_result(seconds, train, validation)
            train = {}
        elif not self._fits:
            measured = {"rows_per_second": line.speed, "learning_rate": line.rate}
            self._pace |= {name: value for name, value in measured.items() if value and math.isfinite(value)}
        is_news = line.is_of_batch and not (self._fits or is_told or self._told & line.train.keys())
        if train or matched or is_news:
            self._step += is_news and not (train or matched or self._has_updates or self._numbers_its_steps)
            self.place({**train, **(matched or {})}, None)

    def take(self, age: float, is_last: bool) -> list[Point]:
        """`age` is the attempt's, in seconds."""
        self._age = age
        # A script that trains will go on to its next step, and until then it may be validating.
        is_whole = not self._fits and self._result and (self._result.validation or not self._has_updates)
        if is_last or (is_whole and age - self._result_age > _QUIET_SECONDS):
            self._send_result()
        if is_last and self._has_updates and self._step > self._last_steps.get("", 0):
            self._add(self._step, {})
        return [point for _, point in sorted(self._steps.take(age, is_last) + self._results.take(age, is_last))]

    def _enter(self, logged_epoch: int) -> None:
        if logged_epoch + 1 + self._epoch_shift < self._epoch:
            self._epoch_shift = self._epoch - logged_epoch
        if logged_epoch + 1 + self._epoch_shift > self._epoch:
            self.begin_epoch(logged_epoch)
            self._epochs *= self._epoch <= self._epochs

    def _note_result(self, seconds: float, train: Values, validation: Values) -> None:
        result = self._result or EpochReport(min(max(self._epoch, 0), _LARGEST_EPOCH), 0.0, {}, {}, None, 0)
        self._result = dataclasses.replace(
            result,
            seconds=float(seconds) if 0 < seconds < math.inf else result.seconds,
            train={**result.train, **train},
            validation={**result.validation, **validation},
        )
        self._is_result_new, self._result_age = True, self._age

    def _send_result(self) -> None:
        if self._is_result_new and self._result:
            self._results.add(next(self._numbers), self._result)
        self._is_result_new = False

    def _add(self, step: int, values: Values) -> None:
        self._last_steps.update(dict.fromkeys(("", *values), step))
        epoch = self._epoch if self._fits or self._shown_epoch is None else self._shown_epoch
        epochs = self._epochs if epoch <= self._epochs else 0
        report = ProgressReport(
            epoch=min(max(epoch, 0), _LARGEST_EPOCH),
            epochs=min(max(epochs, 0), _LARGEST_EPOCH),
            step=min(step, LARGEST_STEP),
            steps=0,
            rows_per_second=self._pace.get("rows_per_second", 0.0),
            learning_rate=self._pace.get("learning_rate", 0.0),
            metrics=dict(values),
            step_seconds=self._pace.get("step_seconds", {}),
        )
        self._steps.add(next(self._numbers), report)
        self._pace = {}

    def _admitted(self, values: Values) -> dict[str, float]:
        admitted = {}
        for name, value in values.items():
            if name not in self._names:
                name = name.encode(errors="backslashreplace").decode()[:LONGEST_NAME] or "unnamed"
                if name not in self._names and len(self._names) >= MOST_NAMES:
                    self._warn(f"A script can have {MOST_NAMES} figures. Those with further names are left out.")
                    self._warn = lambda text: None
                    continue
                self._names.add(name)
            admitted[name] = float(value)
        return admitted
