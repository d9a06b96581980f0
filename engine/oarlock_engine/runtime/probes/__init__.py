"""Watching a process's nodes run, to find trouble. A probe changes no result, so it is set for the whole process."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from oarlock_engine.ir.arrays import Array
from oarlock_engine.ir.devices import Device


class Visit(NamedTuple):
    """One run of one node."""

    node: str
    phase: str
    """"forward" or "backward"; or "other" for the work around nodes."""
    kernel: str
    device: Device
    results: Callable[[], Sequence[Array]] = tuple
    """What it wrote, once it has run."""


class Probe:
    def around(self, visit: Visit, work: Callable[[], object]) -> None:
        work()

    def before_forward(self, device: Device, variables: Mapping[str, Array]) -> None:
        """With the inputs, weights and states that a graph starts from."""

    def after_step(self) -> None:
        """A training step's gradients are all there."""


active: list[Probe] = []


@contextlib.contextmanager
def probing(probe: Probe) -> Iterator[None]:
    active.append(probe)
    try:
        yield
    finally:
        active.remove(probe)


def run(visit: Visit, work: Callable[[], object]) -> None:
    """The newest probe is the innermost, so that a profile does not count the time of the checks around it."""
    for probe in reversed(active):
        work = functools.partial(probe.around, visit, work)
    work()


def end_step() -> None:
    for probe in active:
        probe.after_step()
