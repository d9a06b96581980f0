"""The job store: a SQLite file, and a folder for each job's files. What a method has returned from is on disk.

jobs.sqlite      `user_version` is the format's version; rows hold messages of the v1 protocol
jobs/ID/inputs   what was uploaded
jobs/ID/outputs  what can be downloaded
uploads/         submissions under way, which a restart clears
"""

import contextlib
import fcntl
import logging
import os
import secrets
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.settings import StartupError

FORMAT_VERSION = 1
ENDED = (pb.JOB_STATE_SUCCEEDED, pb.JOB_STATE_FAILED, pb.JOB_STATE_CANCELLED)

_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, state INTEGER NOT NULL,
    job BLOB NOT NULL, request BLOB NOT NULL
);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE TABLE events (job TEXT NOT NULL, sequence INTEGER NOT NULL, message BLOB NOT NULL, PRIMARY KEY (job, sequence));
CREATE TABLE logs (job TEXT NOT NULL, sequence INTEGER NOT NULL, message BLOB NOT NULL, PRIMARY KEY (job, sequence));
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_LARGEST_INTEGER = 2**63 - 1


class UnknownJobError(LookupError):
    pass


class JobStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock_file = (folder / "lock").open("w")
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock_file.close()
            raise StartupError(f"Another server is using {folder}. Stop it, or choose another --state.") from None
        try:
            self._database = self._open(folder / "jobs.sqlite")
        except BaseException:
            self._lock_file.close()
            raise
        shutil.rmtree(folder / "uploads", ignore_errors=True)
        for part in ("uploads", "jobs"):
            (folder / part).mkdir(0o700, exist_ok=True)
        self._changed = threading.Condition(threading.RLock())
        self.version = 0
        """Rises with every change."""

    @staticmethod
    def _open(path: Path) -> sqlite3.Connection:
        path.touch(0o600)
        database = sqlite3.connect(path, check_same_thread=False)
        try:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise StartupError(
                    f"{path} has format {version}, from a newer Oarlock. This one reads {FORMAT_VERSION}."
                )
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;" + _SCHEMA * (version == 0))
        except sqlite3.DatabaseError as error:
            raise StartupError(f"{path} cannot be opened as a job store: {error}.") from None
        return database

    def close(self) -> None:
        with self._changed:
            self._database.close()
        self._lock_file.close()

    def inputs(self, job_id: str) -> Path:
        return self._folder / "jobs" / job_id / "inputs"

    def outputs(self, job_id: str) -> Path:
        return self._folder / "jobs" / job_id / "outputs"

    def list_outputs(self, job_id: str) -> list[pb.FileInfo]:
        folder = self.outputs(job_id)
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        return [pb.FileInfo(name=path.relative_to(folder).as_posix(), size=path.stat().st_size) for path in files]

    @contextlib.contextmanager
    def upload(self) -> Iterator[Path]:
        """An empty folder, which is removed unless `add` has taken it."""
        folder = Path(tempfile.mkdtemp(dir=self._folder / "uploads"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def add(self, request: pb.JobRequest, files: Path) -> pb.Job:
        job = pb.Job(id=secrets.token_hex(6), name=request.name, priority=request.priority, workers=request.workers)
        job.shards = request.shards or request.workers // (request.script.replicas or 1)
        job.kind = request.WhichOneof("kind") or ""
        job.submitted_at.GetCurrentTime()
        inputs = self.inputs(job.id)
        self.outputs(job.id).mkdir(parents=True)
        files.rename(inputs)
        try:
            for path in (*inputs.iterdir(), inputs, inputs.parent, inputs.parent.parent):
                _sync(path)
            with self._changing():
                row = (job.id, job.state, job.SerializeToString(), request.SerializeToString())
                self._database.execute("INSERT INTO jobs (id, state, job, request) VALUES (?, ?, ?, ?)", row)
                return self._apply(job, pb.Event(state=pb.StateChange(state=pb.JOB_STATE_QUEUED)))
        except BaseException:
            shutil.rmtree(inputs.parent, ignore_errors=True)
            raise

    def record(self, job_id: str, event: pb.Event, **fields: object) -> pb.Job:
        """Append an event, and bring the job up to date with it and with any other `fields`, all at once."""
        with self._changing():
            job = self.job(job_id)
            job.MergeFrom(pb.Job(**fields))  # type: ignore[arg-type]
            return self._apply(job, event)

    def append_log(self, job_id: str, worker: int, text: str) -> None:
        with self._changing():
            self._append("logs", job_id, pb.LogChunk(worker=worker, text=text))

    def job(self, job_id: str) -> pb.Job:
        return pb.Job.FromString(self._column("job", job_id))

    def request(self, job_id: str) -> pb.JobRequest:
        return pb.JobRequest.FromString(self._column("request", job_id))

    def unfinished(self) -> list[pb.Job]:
        """The oldest first."""
        rows = self._query("SELECT job FROM jobs WHERE state NOT IN (?, ?, ?) ORDER BY number", *ENDED)
        return [pb.Job.FromString(job) for (job,) in rows]

    def page(self, before: int | None, size: int) -> list[tuple[int, pb.Job]]:
        """Jobs with their numbers, the newest first."""
        limit = _LARGEST_INTEGER if before is None else min(before, _LARGEST_INTEGER)
        rows = self._query("SELECT number, job FROM jobs WHERE number < ? ORDER BY number DESC LIMIT ?", limit, size)
        return [(number, pb.Job.FromString(job)) for number, job in rows]

    def events(self, job_id: str, after: int) -> list[pb.Event]:
        """The next few."""
        return [pb.Event.FromString(message) for message in self._after("events", job_id, after, 256)]

    def logs(self, job_id: str, after: int) -> list[pb.LogChunk]:
        return [pb.LogChunk.FromString(message) for message in self._after("logs", job_id, after, 8)]

    def wait_for_change(self, seen: int, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.version != seen, timeout)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._changed:
            with self._database:
                yield
            self.version += 1
            self._changed.notify_all()

    def _apply(self, job: pb.Job, event: pb.Event) -> pb.Job:
        event.time.GetCurrentTime()
        match event.WhichOneof("kind"):
            case "progress":
                job.progress.CopyFrom(event.progress)
            case "epoch":
                job.last_epoch.CopyFrom(event.epoch)
            case "kernels":
                job.kernels.CopyFrom(event.kernels)
            case "state":
                job.state, job.detail = event.state.state, event.state.detail
                logging.info(
                    "Job %s: %s. %s", job.id, pb.JobState.Name(job.state).rpartition("_")[2].lower(), job.detail
                )
                if job.state == pb.JOB_STATE_STARTING:
                    job.started_at.CopyFrom(event.time)
                elif job.state in ENDED:
                    job.ended_at.CopyFrom(event.time)
        self._append("events", job.id, event)
        self._database.execute(
            "UPDATE jobs SET state = ?, job = ? WHERE id = ?", (job.state, job.SerializeToString(), job.id)
        )
        return job

    def _append(self, table: str, job_id: str, message: pb.Event | pb.LogChunk) -> None:
        ((latest,),) = self._query(f"SELECT max(sequence) FROM {table} WHERE job = ?", job_id)
        message.sequence = (latest or 0) + 1
        self._database.execute(
            f"INSERT INTO {table} VALUES (?, ?, ?)", (job_id, message.sequence, message.SerializeToString())
        )

    def _after(self, table: str, job_id: str, after: int, count: int) -> list[bytes]:
        query = f"SELECT message FROM {table} WHERE job = ? AND sequence > ? ORDER BY sequence LIMIT ?"
        return [message for (message,) in self._query(query, job_id, min(after, _LARGEST_INTEGER), count)]

    def _column(self, column: str, job_id: str) -> bytes:
        rows = self._query(f"SELECT {column} FROM jobs WHERE id = ?", job_id)
        if not rows:
            raise UnknownJobError(f"There is no job {job_id[:80]!r}.")
        return rows[0][0]

    def _query(self, query: str, *values: object) -> list[tuple]:
        with self._changed:
            return self._database.execute(query, values).fetchall()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
