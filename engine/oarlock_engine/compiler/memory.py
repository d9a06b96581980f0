"""Placing a plan's values in one arena, so that those never alive together share memory."""

import bisect
from collections import defaultdict
from collections.abc import Iterable

from oarlock_engine.compiler.plan import Plan, Value

ALIGNMENT = 256


def place_values(plan: Plan, repeatable_backward: bool) -> None:
    """Fill in `plan.offsets` and `plan.arena_bytes`."""
    born, dying = _lifetimes(plan, repeatable_backward)
    space = _FreeSpace()
    for time in sorted({*born, *dying}):
        for value in sorted(born[time], key=_footprint, reverse=True):
            plan.offsets[value] = space.take(_footprint(value))
        for value in dying[time]:
            space.give_back(plan.offsets[value], _footprint(value))
    plan.arena_bytes = space.end


def describe_need(plan: Plan) -> str:
    def size(values: Iterable[Value]) -> int:
        return sum(value.spec.nbytes for value in values if value.home is None)

    inputs = ", ".join(f"{name} {value.spec.shape}" for name, value in plan.feeds.items())
    need = f"a step{f' with {inputs}' if inputs else ''} needs {plan.arena_bytes / 2**20:,.1f} MiB of working memory."
    steps = [step for step in plan.forward + plan.backward if step.task]
    if not steps:
        return need
    largest = max(steps, key=lambda step: size(step.roots))
    assert largest.task is not None
    shapes = " and ".join(str(slot.spec.shape) for slot in (*largest.task.inputs[:1], largest.task.outputs[0]))
    return f"{need} {largest.task.label} needs the most at once: {size(largest.roots) / 2**20:,.1f} MiB, for {shapes}."


def _footprint(value: Value) -> int:
    return -(-max(value.spec.nbytes, 1) // ALIGNMENT) * ALIGNMENT


def _lifetimes(plan: Plan, repeatable_backward: bool) -> tuple[dict[int, list[Value]], dict[int, list[Value]]]:
    """The values whose first use, and those whose last, is at each time."""
    timeline = [
        list(plan.feeds.values()),
        *(step.values for step in plan.forward),
        list(plan.heads.values()),
        *(step.values for step in plan.backward),
        [*plan.outputs, *plan.feed_grads.values()],
    ]
    turn, end = len(plan.forward) + 1, len(timeline) - 1
    first: dict[Value, int] = {}
    last: dict[Value, int] = {}
    for time, values in enumerate(timeline):
        for root in (value.root for value in values if value.root.home is None):
            first.setdefault(root, time)
            last[root] = end if repeatable_backward and first[root] < turn < time else time
    born: dict[int, list[Value]] = defaultdict(list)
    dying: dict[int, list[Value]] = defaultdict(list)
    for value, time in first.items():
        born[time].append(value)
        dying[last[value]].append(value)
    return born, dying


class _FreeSpace:
    """A best-fit allocator over a range that grows on demand."""

    def __init__(self) -> None:
        self.end = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= size]
        if fitting:
            start, stop = min(fitting, key=lambda gap: gap[1] - gap[0])
            self._gaps.remove((start, stop))
            if start + size < stop:
                bisect.insort(self._gaps, (start + size, stop))
            return start
        start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.end else self.end
        self.end = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        stop = start + size
        at = bisect.bisect(self._gaps, (start, stop))
        if at < len(self._gaps) and self._gaps[at][0] == stop:
            stop = self._gaps.pop(at)[1]
        if at and self._gaps[at - 1][1] == start:
            at -= 1
            start = self._gaps.pop(at)[0]
        self._gaps.insert(at, (start, stop))
