"""Saving a loop over epochs after each one, and deciding which checkpoint it may go on from.

A loop must have begun as the saved one did: with the same model, weights, optimizer and data. If the script's arguments
have changed in more than the number of epochs, so must all else that its code can reach.
"""

import collections
import contextlib
import hashlib
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from oarlock_engine.runtime.randomness import current_stream, generators_digests
from oarlock_engine.support.errors import FormatError
from oarlock_jobs.restarts.files import FOLDER, LoopCheckpoint
from oarlock_jobs.restarts.holdings import OTHERS, Holdings
from oarlock_jobs.restarts.streams import load_streams, streams_state
from oarlock_mx import _placing
from oarlock_mx._custom import PROPERTIES
from oarlock_mx._launch import current_launch
from oarlock_mx._loops import Loop, LoopParts
from oarlock_mx._progress import progress
from oarlock_mx.module import BaseModule

_EPOCHS_OPTION = re.compile(r"-{0,2}(?:(?:num|n|max|nb)[-_]?)?epochs?(=\d+)?", re.IGNORECASE)
_MOST_NAMED = 5


def _gather(value: Any) -> list[Any]:
    peers = current_launch().peers
    return peers.gather(value) if peers else [value]


def _rank() -> int:
    peers = current_launch().peers
    return peers.rank if peers else 0


def _say(text: str) -> None:
    print(f"Oarlock: {text}", file=sys.stderr)


def _short(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


class Checkpoints:
    """Those of one attempt. It is made before the script runs, which may change its directory and its `sys.argv`."""

    def __init__(self, job_id: str, arguments: Sequence[str]) -> None:
        self.folder, self.arguments = Path.cwd() / FOLDER, list(arguments)
        self._job_id = job_id
        self.unclaimed = set(self.folder.glob(f"{job_id}-*.state"))
        """Those of earlier attempts that no loop of this one has been like."""
        self.is_first = not self.unclaimed
        self._counts: collections.Counter[str] = collections.Counter()
        self._pid, self._is_in_loop = os.getpid(), False

    @contextlib.contextmanager
    def loop(self, first: int, end: int, parts: LoopParts) -> Iterator[Loop]:
        """One inside another is part of that one's epoch. Those of threads and children have no fixed order."""
        if self._is_in_loop or os.getpid() != self._pid or threading.current_thread() is not threading.main_thread():
            yield Loop(first)
            return
        modules = [each for each in parts.model.values() if parts.is_opaque and isinstance(each, BaseModule)]
        if not all(each.binded and (each.optimizer_initialized or not each.for_training) for each in modules):
            _say("This loop is not checkpointed. Call its module's bind and init_optimizer before it.")
            yield Loop(first)
            return
        self._is_in_loop = True
        try:
            yield self._begin(first, end, parts)
        finally:
            self._is_in_loop = False

    def _begin(self, first: int, end: int, parts: LoopParts) -> Loop:
        _placing.finish()
        own = None
        try:
            holdings = Holdings({"model": parts.model, "data": parts.data, OTHERS: parts.others}, PROPERTIES.values())
            is_opaque = parts.is_opaque or holdings.reads_any_argument
            streams = current_stream().state(), generators_digests()
            own = holdings.digests | {OTHERS: (holdings.digests[OTHERS], streams, is_opaque and self.arguments)}
        except Exception as error:
            _say(f"This loop is not checkpointed, since its objects cannot be read: {error!r}")
        if None in (every := _gather(own)):
            return Loop(first)
        model, data, others = (_short([each[group] for each in every]) for group in ("model", "data", OTHERS))
        name = f"{self._job_id}-{_short((model, first))}-{data}"
        self._counts[name] += 1
        loop = _SavedLoop(self, holdings, f"{name}-{self._counts[name]}", others, first, end)
        loop.go_on(parts)
        return loop


class _SavedLoop(Loop):
    def __init__(self, home: Checkpoints, holdings: Holdings, name: str, others: str, first: int, end: int) -> None:
        super().__init__(first)
        self._home, self._holdings, self._name, self._others, self._end = home, holdings, name, others, end
        self._has_complained = False

    def go_on(self, parts: LoopParts) -> None:
        found, is_first = _gather((self._find(parts.is_opaque), self._home.is_first) if _rank() == 0 else None)[0]
        self._home.is_first = False
        if found is None:
            if is_first:
                # An earlier attempt's steps have led to no checkpoint, and are all taken again.
                progress.go_on(progress.steps, None)
            return
        saved, state = found.replicas[_rank()], None
        try:
            state = self._holdings.read(saved, found.arrays)
        except Exception as error:
            _say(f"Training starts from the beginning, since its checkpoint does not fit this program: {error!r}")
        if not all(_gather(state is not None)) or state is None:
            return
        changed, (streams, steps) = state
        if found.has_stopped or found.next_epoch == self._end:
            parts.instead_of_training()
        lacking = self._holdings.restore(changed)
        load_streams(streams)
        unsaved = {slot: self._holdings.value_at(slot) for slot in saved.lacking}
        parts.after_restoring()
        lacking += [slot for slot, value in unsaved.items() if self._holdings.value_at(slot) is value]
        self.first, self.has_stopped = found.next_epoch, found.has_stopped
        progress.go_on(steps, self.first - 1)
        if _rank() == 0:
            _say(f"Going on from the checkpoint at the end of epoch {self.first}.")
        if lacking:
            names = ", ".join(".".join(filter(None, slot)) for slot in lacking[:_MOST_NAMED])
            _say(f"The checkpoint could not hold {names}. That starts afresh, which may change the result.")

    def end_epoch(self, epoch: int, has_stopped: bool = False) -> None:
        # A failure of the script's own queued work must not be taken for one of the checkpoint.
        _placing.finish()
        saved, arrays = None, dict[str, Any]()
        try:
            self._holdings.settle()
            saved, arrays = self._holdings.save((streams_state(), progress.steps))
        except Exception as error:
            self._complain(error)
        if None in (replicas := _gather(saved)):
            return
        # Replicas have the same weights and optimizer states, which therefore need not travel.
        own = {digest: arrays[digest] for digest in arrays.keys() - set(replicas[0].arrays)}
        for others in _gather(own):
            arrays |= others
        if _rank():
            return
        home = self._home
        checkpoint = LoopCheckpoint(
            next_epoch=int(epoch) + 1,
            end=int(self._end),
            has_stopped=has_stopped,
            arguments=home.arguments,
            others=self._others,
            replicas=replicas,
            arrays=arrays,
        )
        try:
            checkpoint.write(home.folder / f"{self._name}-{_short(home.arguments)[:8]}.state")
        except OSError as error:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        if not self._has_complained:
            _say(f"Training goes on, but its checkpoint could not be written: {error!r}")
        self._has_complained = True

    def _find(self, runs_last: bool) -> LoopCheckpoint | None:
        """The furthest of those that fit."""
        home, best, reason = self._home, None, ""
        alike = {path for path in home.unclaimed if path.name.startswith(f"{self._name}-")}
        home.unclaimed -= alike
        for path in sorted(alike):
            try:
                found = LoopCheckpoint.read(path)
            except (FormatError, OSError) as error:
                reason = f"{path.name} cannot be read: {error}"
                continue
            if 0 < self._end < found.next_epoch + runs_last:
                reason = f"its checkpoint is at epoch {found.next_epoch}, and {self._end} are asked for"
            elif found.others != self._others and not _same_but_for_epochs(found, home.arguments, self._end):
                reason = "the script has other arguments than at its checkpoint, and they may bear on training"
            elif best is None or found.next_epoch > best.next_epoch:
                best = found
        if not alike and home.unclaimed:
            has_model = any(path.name.startswith(self._name.rsplit("-", 2)[0]) for path in home.unclaimed)
            reason = f"no checkpoint began with this {'data' if has_model else 'model, optimizer and weights'}"
        if best is None and reason:
            _say(f"Training starts from the beginning, since {reason}.")
        return best


def _same_but_for_epochs(saved: LoopCheckpoint, arguments: Sequence[str], end: int) -> bool:
    if saved.end == end:
        return _without_epochs(saved.arguments) == _without_epochs(arguments)
    return bool(_ways_to_leave_out(saved.arguments, saved.end) & _ways_to_leave_out(arguments, end))


def _without_epochs(words: Sequence[str]) -> tuple[str, ...]:
    """Without an option such as `--num-epochs 3`."""
    for at, word in enumerate(words):
        if (option := _EPOCHS_OPTION.fullmatch(word)) and (option[1] or "".join(words[at + 1 : at + 2]).isdecimal()):
            return *words[:at], *words[at + 1 + (not option[1]) :]
    return tuple(words)


def _ways_to_leave_out(words: Sequence[str], epochs: int) -> set[tuple[str, ...]]:
    """The option may have any name, or none, so any one place that has this number may be it."""
    places = [at for at, word in enumerate(words) if word.rpartition("=")[2] == str(epochs)]
    blanked = {(*words[:at], words[at].removesuffix(str(epochs)), *words[at + 1 :]) for at in places}
    return {_without_epochs(words), *blanked}
