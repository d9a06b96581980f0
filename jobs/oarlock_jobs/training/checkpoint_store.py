"""Rank 0's checkpoints, which the training loop writes and the worker group fetches for the job store."""

import contextlib
import enum
import math
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class CheckpointRequest(enum.Enum):
    CHECKPOINT = enum.auto()
    PAUSE = enum.auto()
    """Checkpoint, and then stop."""
    GIVE_WAY = enum.auto()
    """The same, but only if that checkpoint lacks nothing."""


class CheckpointPosition(NamedTuple):
    step: int
    epochs_done: int


class CheckpointStore:
    """Training never waits for the server: a newer checkpoint replaces one that has not been claimed yet."""

    def __init__(self, folder: Path) -> None:
        self.interval = math.inf
        """The seconds between checkpoints."""
        self.claimed = folder / "claimed"
        self._folder = folder
        self._lock = threading.Lock()
        self._latest: CheckpointPosition | None = None
        self._claimed: CheckpointPosition | None = None
        self._last_written = time.monotonic()
        self.pause, self.give_way = threading.Event(), threading.Event()

    def request(self) -> CheckpointRequest | None:
        if self.pause.is_set():
            return CheckpointRequest.PAUSE
        if self.give_way.is_set():
            return CheckpointRequest.GIVE_WAY
        return CheckpointRequest.CHECKPOINT if time.monotonic() - self._last_written >= self.interval else None

    @contextlib.contextmanager
    def writing(self, position: CheckpointPosition) -> Iterator[Path]:
        folder = self._folder / "writing"
        folder.mkdir(parents=True)
        yield folder
        with self._lock:
            _move(folder, self._folder / "latest")
            self._latest = position
        self._last_written = time.monotonic()

    def claim(self) -> CheckpointPosition | None:
        """Move the newest checkpoint to the folder `claimed`, and give the position of the one that is there."""
        with self._lock:
            if self._latest:
                _move(self._folder / "latest", self.claimed)
                self._claimed, self._latest = self._latest, None
        return self._claimed


def _move(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    source.rename(target)
