"""Loops over epochs, as a restartable job sees them. Elsewhere they start at the beginning, and save nothing."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from oarlock_engine.support import figures
from oarlock_mx._launch import current_launch
from oarlock_mx._progress import progress


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoopParts:
    """A loop's objects, by name."""

    model: Mapping[str, Any]
    data: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    others: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Those that may differ between two runs of one command, such as callbacks."""
    is_opaque: bool = False
    """The loop's body is the script's own, and may use any of its arguments."""
    instead_of_training: Callable[[], object] = lambda: None
    """For a loop with no epoch left, before it is restored: what the program may need a first batch to have done."""
    after_restoring: Callable[[], object] = lambda: None
    """What the loop does between a checkpoint and the next epoch."""


class Loop:
    def __init__(self, first: int) -> None:
        self.first = first
        """The first epoch that is still to do."""
        self.has_stopped = False

    def end_epoch(self, epoch: int, has_stopped: bool = False) -> None:
        """With `has_stopped`, the program has chosen to end here."""


def checkpointed(first: int, end: int, parts: LoopParts) -> contextlib.AbstractContextManager[Loop]:
    """The objects are then as they were after the last finished epoch. `end` is 0 if it is not known."""
    begin = current_launch().checkpointed
    return contextlib.nullcontext(Loop(first)) if begin is None else begin(first, end, parts)


def own_epochs(count: int, things: Sequence[Any]) -> Iterator[int]:
    """The last epoch is never skipped, since what follows the loop may read the variables that its body sets."""
    parts = LoopParts(model={f"argument {at}": thing for at, thing in enumerate(things, 2)}, is_opaque=True)
    figures.tell("begin_loop", 0, count)
    with checkpointed(0, count, parts) as loop:
        for epoch in range(loop.first, count):
            began = time.monotonic()
            figures.tell("begin_epoch", epoch)
            yield epoch
            progress.tell_pace()
            progress.end_epoch(time.monotonic() - began, (), ())
            if epoch + 1 < count:
                loop.end_epoch(epoch)
