"""The job store's files. What a method has returned from is on disk.

jobs/ID/inputs                     what was uploaded
jobs/ID/checkpoints/STEP-EPOCHS    the latest checkpoint
jobs/ID/outputs                    what can be downloaded
uploads/                           submissions and checkpoints under way, which a restart clears
reserve                            space that is given up when the disk is full
"""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_workers.shelf import Position

_RESERVE_BYTES = 4 * 2**20
_LEAST_FREE_BYTES = 16 * 2**20
_UNFINISHED = "checkpoint"


class JobFiles:
    """One job's."""

    def __init__(self, folder: Path, all_files: "StoredFiles") -> None:
        self.folder = folder
        self.inputs = folder / "inputs"
        self.outputs = folder / "outputs"
        self._checkpoints = folder / "checkpoints"
        self._all = all_files

    def create(self, uploaded: Path) -> None:
        self.folder.mkdir(0o700)
        self.outputs.mkdir()
        self._checkpoints.mkdir()
        uploaded.rename(self.inputs)
        _sync(*self.inputs.iterdir(), self.inputs, self.folder, self.folder.parent)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def position(self) -> Position | None:
        """A job must be able to end even if someone has removed its folders, or left other files in them."""
        found = (re.fullmatch(r"(\d+)-(\d+)", path.name) for path in self._checkpoints.glob("*"))
        return max((Position(*map(int, match.groups())) for match in found if match), default=None)

    def checkpoint(self) -> Path | None:
        position = self.position()
        return position and self._folder_of(position)

    @contextlib.contextmanager
    def receiving(self, position: Position) -> Iterator[Path]:
        """Earlier checkpoints go only once this one is whole and in place. Its files must be synced by then."""
        with self._all.temporary() as folder:
            yield folder
            _sync(folder)
            self._checkpoints.mkdir(exist_ok=True)
            if not self._folder_of(position).exists():
                folder.rename(self._folder_of(position))
        _sync(self._checkpoints)
        latest = self.checkpoint()
        for earlier in self._checkpoints.iterdir():
            if earlier != latest:
                shutil.rmtree(earlier, ignore_errors=True)

    def publish(self, is_finished: bool) -> list[pb.FileInfo]:
        """Put the latest checkpoint's pair among the outputs, and list those. Finished models stay for good."""
        self.outputs.mkdir(parents=True, exist_ok=True)
        self.withdraw_unfinished()
        checkpoint = self.checkpoint()
        for path in checkpoint.glob("model-*") if checkpoint else ():
            target = self.outputs / (path.name if is_finished else path.name.replace("model", _UNFINISHED, 1))
            target.unlink(missing_ok=True)
            try:
                os.link(path, target)
            except OSError:
                shutil.copyfile(path, target)
        _sync(self.outputs)
        return self.list_outputs()

    def withdraw_unfinished(self) -> None:
        for path in self.outputs.glob(f"{_UNFINISHED}-*") if self.checkpoint() else ():
            path.unlink()

    def list_outputs(self) -> list[pb.FileInfo]:
        files = sorted(path for path in self.outputs.rglob("*") if path.is_file() and not path.match(".*.partial"))
        return [pb.FileInfo(name=path.relative_to(self.outputs).as_posix(), size=path.stat().st_size) for path in files]

    def _folder_of(self, position: Position) -> Path:
        return self._checkpoints / f"{position.step}-{position.epochs_done}"


class StoredFiles:
    def __init__(self, state: Path, job_ids: Collection[str]) -> None:
        """The folders of jobs that are not in `job_ids` were being added or deleted when a server died, and go."""
        self._state = state
        self._reserve = state / "reserve"
        shutil.rmtree(state / "uploads", ignore_errors=True)
        for part in ("uploads", "jobs"):
            (state / part).mkdir(0o700, exist_ok=True)
        # With no job at all, it may be the database that is missing.
        for name in set(os.listdir(state / "jobs")).difference(job_ids) if job_ids else ():
            self.of(name).remove()
        self.has_room()

    def of(self, job_id: str) -> JobFiles:
        return JobFiles(self._state / "jobs" / job_id, self)

    @contextlib.contextmanager
    def temporary(self) -> Iterator[Path]:
        """An empty folder, which is removed unless it has been moved."""
        folder = Path(tempfile.mkdtemp(dir=self._state / "uploads"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def room(self) -> int:
        """The bytes that may be stored, leaving a little for the jobs that run."""
        return shutil.disk_usage(self._state).free - _LEAST_FREE_BYTES

    def has_room(self) -> bool:
        """This also takes the reserve back, if it can."""
        try:
            if self.room() > 0 and not self._reserve.exists():
                with os.fdopen(os.open(self._reserve, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                    file.write(os.urandom(_RESERVE_BYTES))
        except OSError:
            self.give_up_reserve()
            return False
        return self.room() > 0

    def give_up_reserve(self) -> None:
        """So that a full disk can still be told that jobs have failed, or been cancelled or deleted."""
        self._reserve.unlink(missing_ok=True)


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
