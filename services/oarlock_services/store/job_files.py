"""The job store's files. What a method has returned from is on disk.

jobs/ID/inputs                     what was uploaded
jobs/ID/checkpoints/STEP-EPOCHS    the latest checkpoint
jobs/ID/outputs                    what can be downloaded
jobs/ID/request.pb, job.pb         as submitted, and as of its latest state: for a database that lacks the job
jobs/ID/working.json               a script's working folders, until they are stored
jobs/ID/folders.json               which of its outputs' folders stand for other nodes, or for lost attempts
jobs/ID.deleted                    a job that is being deleted. Nothing else is ever cleared away.
sweeps/ID/inputs, request.pb       what was uploaded for a sweep, which its trials' inputs are links to
uploads/                           submissions and checkpoints under way, which a restart clears
running/                           links to what running jobs read: all that their workers see of the store
reserve                            space that is given up when the disk is full
"""

import contextlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from oarlock_jobs.training.checkpoint_store import CheckpointPosition
from oarlock_proto.v1 import training_pb2 as pb
from oarlock_workers.group.script_outputs import ScriptOutputs

_RESERVE_BYTES = 4 * 2**20
_LEAST_FREE_BYTES = 16 * 2**20
_UNFINISHED = "checkpoint"
_DELETED, _UNDER_WAY = ".deleted", "under-way-"
_POSITION = re.compile(r"(\d+)-(\d+)")


class JobFiles:
    """One job's folder."""

    def __init__(self, folder: Path, all_files: "StoredFiles") -> None:
        self.folder = folder
        self.inputs = folder / "inputs"
        self.outputs = folder / "outputs"
        self._checkpoints = folder / "checkpoints"
        self._working = folder / "working.json"
        self._all = all_files

    def create(self, uploaded: Path, request: pb.JobRequest) -> None:
        self.folder.mkdir(0o700)
        (self.folder / "request.pb").write_bytes(request.SerializeToString())
        self.outputs.mkdir()
        self._checkpoints.mkdir()
        uploaded.rename(self.inputs)
        _sync(*self.inputs.iterdir(), self.folder / "request.pb", self.inputs, self.folder, self.folder.parent)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def note(self, job: pb.Job) -> None:
        """Only a spare, so a full disk is no error."""
        with contextlib.suppress(OSError):
            (self.folder / "job.partial").write_bytes(job.SerializeToString())
            (self.folder / "job.partial").replace(self.folder / "job.pb")

    def noted_job(self) -> pb.Job | None:
        return _read(pb.Job, self.folder / "job.pb")

    def submitted_request(self) -> pb.JobRequest | None:
        return _read(pb.JobRequest, self.folder / "request.pb")

    def script_outputs(self) -> ScriptOutputs:
        return ScriptOutputs(self._working, self.outputs, self._all.room, f"tensorboard-*/*.{self.folder.name}")

    @contextlib.contextmanager
    def lent(self) -> Iterator[tuple[Path, Path | None]]:
        """Its inputs and its latest checkpoint, where workers on this host can read them."""
        with tempfile.TemporaryDirectory(prefix=_UNDER_WAY, dir=self._all.lent, ignore_cleanup_errors=True) as folder:

            def lend(source: Path) -> Path:
                return shutil.copytree(source, Path(folder, source.name), copy_function=_link_or_copy)

            checkpoint = self.checkpoint()
            yield lend(self.inputs), checkpoint and lend(checkpoint)

    def link_inputs(self, folder: Path) -> None:
        for path in self.inputs.iterdir():
            _link_or_copy(path, folder / path.name)

    def has_working_folders(self) -> bool:
        return self._working.exists()

    def position(self) -> CheckpointPosition | None:
        """A job must be able to end even if someone has removed its folders, or left other files in them."""
        found = (_POSITION.fullmatch(path.name) for path in self._checkpoints.glob("*"))
        return max((CheckpointPosition(*map(int, match.groups())) for match in found if match), default=None)

    def checkpoint(self) -> Path | None:
        position = self.position()
        return position and self._folder_of(position)

    @contextlib.contextmanager
    def receiving(self, position: CheckpointPosition) -> Iterator[Path]:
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
            if earlier != latest and _POSITION.fullmatch(earlier.name):
                shutil.rmtree(earlier, ignore_errors=True)

    def publish(self, is_finished: bool) -> list[pb.FileInfo]:
        """Put the latest checkpoint's pair among the outputs, and list those. Finished models stay for good."""
        self.outputs.mkdir(parents=True, exist_ok=True)
        checkpoint = self.checkpoint()
        for path in self.outputs.glob(f"{_UNFINISHED}-*") if checkpoint else ():
            path.unlink()
        for path in checkpoint.glob("model-*") if checkpoint else ():
            target = self.outputs / (path.name if is_finished else path.name.replace("model", _UNFINISHED, 1))
            target.unlink(missing_ok=True)
            _link_or_copy(path, target)
        _sync(self.outputs)
        return self.list_outputs()

    def list_outputs(self) -> list[pb.FileInfo]:
        found = (Path(parent, name) for parent, *groups in os.walk(self.outputs) for name in itertools.chain(*groups))
        listed = []
        for path in sorted(found):
            # Those of a running job come and go.
            with contextlib.suppress(FileNotFoundError):
                if (path.is_symlink() or path.is_file()) and not path.match(".*.partial"):
                    name = path.relative_to(self.outputs).as_posix()
                    size = content.stat().st_size if (content := self.content_of(name)) else 0
                    link = os.fsencode(path.readlink()).decode(errors="backslashreplace") if path.is_symlink() else ""
                    listed.append(pb.FileInfo(name=name, size=size, link=link))
        return listed

    def content_of(self, name: str) -> Path | None:
        """An output's file. A link has one only if it leads to another output."""
        path = Path(os.path.realpath(self.outputs / name))
        return path if path.is_relative_to(self.outputs.resolve()) and os.path.isfile(path) else None

    def _folder_of(self, position: CheckpointPosition) -> Path:
        return self._checkpoints / f"{position.step}-{position.epochs_done}"


class StoredFiles:
    def __init__(self, state: Path) -> None:
        self._state = state
        self._reserve = state / "reserve"
        self.lent = state / "running"
        for part in ("uploads", "jobs", "sweeps", "running"):
            (state / part).mkdir(0o700, exist_ok=True)
        for folder in (*state.glob(f"uploads/{_UNDER_WAY}*"), *self.lent.glob(f"{_UNDER_WAY}*")):
            shutil.rmtree(folder, ignore_errors=True)
        self.has_room()

    def names(self) -> set[str]:
        return {name for name in os.listdir(self._state / "jobs") if not name.endswith(_DELETED)}

    def being_deleted(self) -> list[str]:
        return [path.name.removesuffix(_DELETED) for path in self._state.glob(f"jobs/{'[0-9a-f]' * 12}{_DELETED}")]

    def begin_deleting(self, job_id: str) -> None:
        """Renaming its folder is the record, since a full disk can still do that. Emptying it then makes room."""
        folder, marked = self.of(job_id).folder, self.of(job_id + _DELETED).folder
        if folder.exists():
            folder.rename(marked)
        marked.mkdir(exist_ok=True)
        _sync(marked.parent)
        for path in marked.iterdir():
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() and not path.is_symlink() else path.unlink()

    def finish_deleting(self, job_id: str) -> None:
        self.of(job_id + _DELETED).remove()

    def of(self, job_id: str) -> JobFiles:
        return JobFiles(self._state / "jobs" / job_id, self)

    def of_sweep(self, sweep_id: str) -> JobFiles:
        return JobFiles(self._state / "sweeps" / sweep_id, self)

    @contextlib.contextmanager
    def temporary(self) -> Iterator[Path]:
        """An empty folder, which is removed unless it has been moved."""
        folder = Path(tempfile.mkdtemp(prefix=_UNDER_WAY, dir=self._state / "uploads"))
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


def _read(kind: Any, path: Path) -> Any:
    try:
        return kind.FromString(path.read_bytes())
    except (OSError, DecodeError):
        return None


def _link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
