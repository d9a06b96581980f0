"""Following an array's elements through reshapes, transposes, splits and broadcasts, without moving any."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from oarlock_engine.ir.arrays import Shape


class Run(NamedTuple):
    length: int
    step: int


class NotStridedError(Exception):
    """No strides give these elements in this order."""


class Arrangement(NamedTuple):
    """Where an array's elements lie in a contiguous one. An axis has several runs if it merges axes that lay apart."""

    axes: tuple[tuple[Run, ...], ...]
    parts: Run | None = None
    """If it is one of the equal parts of a split."""
    part: int = 0

    @classmethod
    def plain(cls, shape: Shape) -> "Arrangement":
        return cls(((Run(math.prod(shape), 1),),)).reshaped(shape)

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(run.length for run in axis) for axis in self.axes)

    def reshaped(self, shape: Shape) -> "Arrangement":
        runs: list[Run] = []
        for run in (run for axis in self.axes for run in axis if run.length > 1):
            if runs and runs[-1].step == run.length * run.step:
                run = Run(runs.pop().length * run.length, run.step)
            runs.append(run)
        axes = []
        for length in shape:
            taken = []
            while length > 1:
                run = runs.pop(0)
                if length % run.length and run.length % length:
                    raise NotStridedError
                if run.length > length:
                    runs.insert(0, Run(run.length // length, run.step))
                    run = Run(length, run.step * runs[0].length)
                taken.append(run)
                length //= run.length
            axes.append(tuple(taken))
        return self._replace(axes=tuple(axes))

    def transposed(self, order: Sequence[int]) -> "Arrangement":
        return self._replace(axes=tuple(self.axes[axis] for axis in order))

    def broadcast(self, shape: Shape) -> "Arrangement":
        axes = ((),) * (len(shape) - len(self.axes)) + self.axes
        return self._replace(axes=tuple(axis or (Run(n, 0),) * (n > 1) for axis, n in zip(axes, shape, strict=True)))

    def cut(self, axis: int, part: int, parts: int) -> "Arrangement":
        if parts == 1:
            return self
        shape = self.shape
        axes = self.reshaped((*shape[:axis], parts, shape[axis] // parts, *shape[axis + 1 :])).axes
        if self.parts or len(axes[axis]) > 1:
            raise NotStridedError
        return Arrangement(axes[:axis] + axes[axis + 1 :], axes[axis][0], part)

    def order(self, letters: str) -> str:
        """The axes that it does not repeat along, slowest first, with "p" for the parts."""
        if any(len(axis) > 1 for axis in self.axes):
            raise NotStridedError
        steps = {letter: axis[0].step for letter, axis in zip(letters, self.axes, strict=True) if axis}
        if self.parts:
            steps["p"] = self.parts.step
        return "".join(sorted(filter(steps.get, steps), key=lambda letter: -steps[letter]))
