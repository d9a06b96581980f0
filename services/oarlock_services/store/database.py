"""The job store's records, in SQLite. What a method has returned from is on disk."""

import collections
import contextlib
import functools
import logging
import os
import secrets
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.settings import StartupError
from oarlock_services.store import records
from oarlock_services.store.job_files import StoredFiles
from oarlock_services.store.records import ENDED, HOLDING_WORKERS
from oarlock_services.store.schema import open_database

DISK_ERRORS = (OSError, sqlite3.OperationalError)
T = TypeVar("T")

_HIDING = """
PRAGMA temp_store = MEMORY;
CREATE TEMP TABLE deleted (id TEXT PRIMARY KEY);
CREATE TEMP VIEW jobs AS SELECT * FROM main.jobs WHERE id NOT IN deleted;
"""
"""Readers never see a deleted job, even while a full disk keeps its rows from going."""
_PAGES_AT_A_TIME = 128
_NEXT_TICKET = "(SELECT coalesce(max(ticket), 0) + 1 FROM jobs)"
_LARGEST_INTEGER = 2**63 - 1


class UnknownJobError(LookupError):
    pass


class JobStore:
    """Reads have a connection of their own, so that none waits for a write to reach the disk."""

    def __init__(self, folder: Path) -> None:
        path = folder / "jobs.sqlite"
        if not path.exists() and any(folder.glob("jobs/*/")):
            raise StartupError(
                f"{path} is missing, but {folder / 'jobs'} is not empty. Restore it; "
                "or put an empty file there, to have the jobs taken back in without their logs and curves."
            )
        self._writer, self._reader = open_database(path), open_database(path)
        self._writing, self._reading = threading.Lock(), threading.Lock()
        self._watchers: dict[str, set[threading.Event]] = collections.defaultdict(set)
        self._watching, self._deleting = threading.Lock(), threading.Lock()
        self._reader.executescript(_HIDING)
        self.files = StoredFiles(folder)
        self.finish_deletions()
        for name in sorted(self.files.names() - {job_id for (job_id,) in self.query("SELECT id FROM jobs")}):
            self._take_back(name)
        for job in self.unfinished():
            if job.kind == "script":
                self._catch_up(job)
        for job in self.unfinished():
            if job.state in HOLDING_WORKERS:
                # It has not been running while there was no server.
                job.updated_at.GetCurrentTime()
                with contextlib.suppress(*DISK_ERRORS):
                    self.write("UPDATE jobs SET job = ? WHERE id = ?", job.SerializeToString(), job.id)

    def close(self) -> None:
        with self._writing, self._reading:
            self._reader.close()
            self._writer.close()

    def query(self, query: str, *values: object) -> list[tuple]:
        with self._reading:
            return self._reader.execute(query, values).fetchall()

    def write(self, statement: str, *values: object) -> None:
        """For the tables that are not about one job."""
        self.write_all([(statement, values)])

    def write_all(self, statements: Sequence[tuple[str, Sequence[object]]]) -> None:
        """All or none."""
        self._change("", lambda: [self._writer.execute(*each) for each in statements], is_vital=True)

    def add(self, request: pb.JobRequest, uploaded: Path, owner: str = "", **fields: Any) -> pb.Job:
        """The new job; or the one that another call has just added with this `request_id`, and `uploaded` stays."""
        job = pb.Job(id=secrets.token_hex(6), name=request.name, kind=request.WhichOneof("kind") or "", owner=owner)
        job.MergeFrom(pb.Job(**fields))
        job.submitted_at.GetCurrentTime()
        records.take_request(job, request)

        try:
            self.files.of(job.id).create(uploaded, request)
            return self._insert(job, request, pb.StateChange(state=pb.JOB_STATE_QUEUED))
        except BaseException as error:
            is_taken = isinstance(error, sqlite3.IntegrityError)
            if is_taken and (earlier := self.with_request_id(request.request_id, owner)):
                self.files.of(job.id).inputs.rename(uploaded)
                self.files.of(job.id).remove()
                return earlier
            self.files.of(job.id).remove()
            raise

    def reopen(self, job_id: str, request: pb.JobRequest) -> pb.Job:
        """Queue an ended job again, as the youngest, with this request in place of its own."""

        def update() -> pb.Job:
            job = self.job(job_id)
            for field in ("failure", "ended_at", "files"):
                job.ClearField(field)
            records.take_request(job, request)
            row = (request.SerializeToString(), job_id)
            self._writer.execute(f"UPDATE jobs SET ticket = {_NEXT_TICKET}, request = ? WHERE id = ?", row)
            return self._apply(job, pb.Event(state=pb.StateChange(state=pb.JOB_STATE_QUEUED, detail="Resumed.")))

        return self._noted(self._change(job_id, update))

    def record(self, job_id: str, event: pb.Event, **fields: Any) -> pb.Job:
        """Append an event, and bring the job up to date with it and with any other `fields`, all at once."""

        def update() -> pb.Job:
            job = self.job(job_id)
            job.MergeFrom(pb.Job(**fields))
            return self._apply(job, event)

        if not event.HasField("state"):
            return self._change(job_id, update)
        return self._noted(self._change(job_id, update, is_vital=True))

    def record_all(self, job_id: str, events: Iterable[pb.Event]) -> pb.Job:
        """Events that change no state, in one write to the disk."""
        return self._change(job_id, lambda: functools.reduce(self._apply, events, self.job(job_id)))

    def list_files_again(self, job_id: str) -> None:
        def update() -> pb.Job:
            job = self.job(job_id)
            job.ClearField("files")
            # It may just have been resumed.
            job.files.extend(self.files.of(job_id).list_outputs() if job.state in ENDED else ())
            self._writer.execute("UPDATE jobs SET job = ? WHERE id = ?", (job.SerializeToString(), job_id))
            return job

        self._noted(self._change(job_id, update))

    def append_log(self, job_id: str, worker: int, text: str) -> None:
        self._change(job_id, lambda: self._append("logs", job_id, pb.LogChunk(worker=worker, text=text)))

    def delete(self, job_id: str) -> None:
        with self._deleting:
            self.files.begin_deleting(job_id)
        self.finish_deletions()

    def finish_deletions(self) -> None:
        """What a full disk does not allow is left for the next call."""
        with self._deleting:
            pending = self.files.being_deleted()
            with self._reading, self._reader:
                self._reader.executemany("INSERT OR IGNORE INTO deleted VALUES (?)", [(each,) for each in pending])
            with contextlib.suppress(*DISK_ERRORS):
                for job_id in pending:
                    self._change(job_id, functools.partial(self._remove_rows, job_id), is_vital=True)
                    self.files.finish_deleting(job_id)
                if pending:
                    self._shrink()

    def _remove_rows(self, job_id: str) -> None:
        for table, column in (("jobs", "id"), ("events", "job"), ("logs", "job")):
            self._writer.execute(f"DELETE FROM {table} WHERE {column} = ?", (job_id,))

    def _shrink(self) -> None:
        """A little at a time, since the pages that move need room too."""
        with self._writing:
            for _ in range(0, self._writer.execute("PRAGMA freelist_count").fetchone()[0] + 1, _PAGES_AT_A_TIME):
                self._writer.executescript(
                    f"PRAGMA incremental_vacuum({_PAGES_AT_A_TIME}); PRAGMA wal_checkpoint(TRUNCATE);"
                )

    def job(self, job_id: str) -> pb.Job:
        return pb.Job.FromString(self._column("job", job_id))

    def job_with_files(self, job_id: str) -> pb.Job:
        """One that has not ended lists what is stored so far."""
        if (job := self.job(job_id)).state not in ENDED:
            job.files.extend(self.files.of(job.id).list_outputs())
        return job

    def open_output(self, job_id: str, name: str) -> BinaryIO:
        """A link that leads to no other output is empty."""
        has_ended, files = self._column("state", job_id) in ENDED, self.files.of(job_id)
        if has_ended and name in _file_names(self._column("job", job_id)):
            return open(files.content_of(name) or os.devnull, "rb")
        with contextlib.suppress(FileNotFoundError):
            if not has_ended and (path := files.content_of(name)):
                return path.open("rb")
        raise UnknownJobError(f"Job {job_id} has no file {name[:80]!r}.")

    def request(self, job_id: str) -> pb.JobRequest:
        return pb.JobRequest.FromString(self._column("request", job_id))

    def ticket(self, job_id: str) -> int:
        """Its place among the jobs of its priority."""
        return self._column("ticket", job_id)

    def with_request_id(self, request_id: str, owner: str = "") -> pb.Job | None:
        rows = self.query("SELECT job FROM jobs WHERE request_id = ?", scoped(owner, request_id))
        return pb.Job.FromString(rows[0][0]) if rows else None

    def log_bytes(self, job_id: str) -> int:
        return self.query("SELECT coalesce(sum(length(message)), 0) FROM logs WHERE job = ?", job_id)[0][0]

    def last_log_sequence(self, job_id: str) -> int:
        return self.query("SELECT max(sequence) FROM logs WHERE job = ?", job_id)[0][0] or 0

    def counts(self) -> dict[int, int]:
        """How many jobs are in each state."""
        return dict(self.query("SELECT state, count(*) FROM jobs GROUP BY state"))

    def existing(self, job_ids: Iterable[str]) -> list[pb.Job]:
        rows = (row for job_id in job_ids for row in self.query("SELECT job FROM jobs WHERE id = ?", job_id))
        return [pb.Job.FromString(job) for (job,) in rows]

    def unfinished(self) -> list[pb.Job]:
        rows = self.query("SELECT job FROM jobs WHERE state NOT IN (?, ?, ?) ORDER BY ticket", *ENDED)
        return [pb.Job.FromString(job) for (job,) in rows]

    def page(self, before: int | None, size: int) -> list[tuple[int, pb.Job]]:
        """Jobs with their numbers, the newest first."""
        limit = _LARGEST_INTEGER if before is None else min(before, _LARGEST_INTEGER)
        rows = self.query("SELECT number, job FROM jobs WHERE number < ? ORDER BY number DESC LIMIT ?", limit, size)
        return [(number, pb.Job.FromString(job)) for number, job in rows]

    def states(self) -> list[tuple]:
        """Every job's number, id and state, which is quicker than reading the jobs."""
        return self.query("SELECT number, id, state FROM jobs")

    def ids_from(self, table: Literal["jobs", "sweeps"], start: str, most: int) -> list[str]:
        """Those that begin so."""
        rows = self.query(f"SELECT id FROM {table} WHERE id >= ? ORDER BY id LIMIT ?", start, most)
        return [found for (found,) in rows if found.startswith(start)]

    def events(self, job_id: str, after: int) -> list[pb.Event]:
        """A limited number of the job's events, in order."""
        return [pb.Event.FromString(message) for message in self._after("events", job_id, after, 256)]

    def logs(self, job_id: str, after: int) -> list[pb.LogChunk]:
        return [pb.LogChunk.FromString(message) for message in self._after("logs", job_id, after, 4)]

    @contextlib.contextmanager
    def watching(self, job_id: str) -> Iterator[threading.Event]:
        """An event that is set whenever this job changes."""
        changed = threading.Event()
        with self._watching:
            self._watchers[job_id].add(changed)
        try:
            yield changed
        finally:
            with self._watching:
                self._watchers[job_id].discard(changed)
                if not self._watchers[job_id]:
                    del self._watchers[job_id]

    def _insert(self, job: pb.Job, request: pb.JobRequest, state: pb.StateChange) -> pb.Job:
        def insert() -> pb.Job:
            self._writer.execute(
                f"INSERT INTO jobs VALUES (NULL, ?, ?, 0, {_NEXT_TICKET}, '', ?)",
                (job.id, scoped(job.owner, request.request_id), request.SerializeToString()),
            )
            return self._apply(job, pb.Event(state=state))

        return self._noted(self._change(job.id, insert))

    def _noted(self, job: pb.Job) -> pb.Job:
        self.files.of(job.id).note(job)
        return job

    def _take_back(self, name: str) -> None:
        """A folder that the database lacks, as after an older one was put back."""
        files = self.files.of(name)
        job, request = files.noted_job(), files.submitted_request()
        if job is None or request is None or job.id != name:
            logging.warning("%s is of no job in the database. It is set aside, and never changed.", files.folder)
            return
        if self.with_request_id(request.request_id, job.owner):
            request.request_id = ""
        if not job.WhichOneof("submitted"):
            records.take_request(job, request)
        job.ClearField("updated_at")
        self._insert(job, request, pb.StateChange(state=job.state, detail=job.detail, workers=job.running_workers))
        logging.warning("Job %s was not in the database. It is taken back in, without its log and curves.", name)

    def _catch_up(self, job: pb.Job) -> None:
        """An older database must not run again a script that its folder knows to have gone further."""
        noted = self.files.of(job.id).noted_job()
        if noted is None or noted.id != job.id or _age(noted) <= _age(job):
            return
        state = pb.StateChange(state=noted.state, detail=noted.detail, workers=noted.running_workers)
        records.take_request(noted, self.request(job.id))
        noted.ClearField("updated_at")
        self._noted(self._change(job.id, lambda: self._apply(noted, pb.Event(state=state))))
        logging.warning("The database was behind on job %s, whose state is now taken from its folder.", job.id)

    def _change(self, job_id: str, write: Callable[[], T], is_vital: bool = False) -> T:
        try:
            with self._writing, self._writer:
                result = write()
        except sqlite3.OperationalError:
            if not is_vital:
                raise
            self.files.give_up_reserve()
            return self._change(job_id, write, is_vital=False)
        with self._watching:
            for changed in self._watchers.get(job_id, ()):
                changed.set()
        return result

    def _apply(self, job: pb.Job, event: pb.Event) -> pb.Job:
        event.time.GetCurrentTime()
        if not records.take_event(job, event):
            return job
        if event.HasField("state"):
            logging.info("Job %s: %s. %s", job.id, pb.JobState.Name(job.state).rpartition("_")[2].lower(), job.detail)
        self._append("events", job.id, event)
        row = (job.state, job.SerializeToString(), job.id)
        self._writer.execute("UPDATE jobs SET state = ?, job = ? WHERE id = ?", row)
        return job

    def _append(self, table: str, job_id: str, message: pb.Event | pb.LogChunk) -> None:
        (latest,) = self._writer.execute(f"SELECT max(sequence) FROM {table} WHERE job = ?", (job_id,)).fetchone()
        message.sequence = (latest or 0) + 1
        row = (job_id, message.sequence, message.SerializeToString())
        self._writer.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", row)

    def _after(self, table: str, job_id: str, after: int, count: int) -> list[bytes]:
        query = f"SELECT message FROM {table} WHERE job = ? AND sequence > ? ORDER BY sequence LIMIT ?"
        return [message for (message,) in self.query(query, job_id, min(after, _LARGEST_INTEGER), count)]

    def _column(self, column: str, job_id: str) -> Any:
        rows = self.query(f"SELECT {column} FROM jobs WHERE id = ?", job_id)
        if not rows:
            raise UnknownJobError(f"There is no job {job_id[:80]!r}.")
        return rows[0][0]


@functools.lru_cache(4)
def _file_names(job: bytes) -> frozenset[str]:
    """Kept, since each of a job's thousands of files is asked for by a call of its own."""
    return frozenset(file.name for file in pb.Job.FromString(job).files)


def _age(job: pb.Job) -> tuple[int, bool, bool]:
    return job.restarts, job.state in ENDED, job.state != pb.JOB_STATE_QUEUED


def scoped(owner: str, request_id: str) -> str | None:
    """Each user has ids of their own."""
    return f"{owner}\n{request_id}" if owner and request_id else request_id or None
