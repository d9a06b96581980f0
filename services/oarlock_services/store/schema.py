"""Opening the job store's database, and bringing an older one up to this version.

`user_version` is the version of the whole store's format, `job_files` included. Rows hold messages of the v1 protocol.
"""

import contextlib
import sqlite3
from pathlib import Path

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.settings import StartupError
from oarlock_services.store import records

_SETTINGS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;"


def _to_version_1(database: sqlite3.Connection) -> None:
    database.execute(
        """CREATE TABLE jobs (
            number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, request_id TEXT UNIQUE,
            state INTEGER NOT NULL, ticket INTEGER NOT NULL UNIQUE, job BLOB NOT NULL, request BLOB NOT NULL
        )"""
    )
    database.execute("CREATE INDEX jobs_by_state ON jobs (state)")
    for table in ("events", "logs"):
        database.execute(
            f"CREATE TABLE {table} "
            "(job TEXT NOT NULL, sequence INTEGER NOT NULL, message BLOB NOT NULL, PRIMARY KEY (job, sequence))"
        )


def _to_version_2(database: sqlite3.Connection) -> None:
    """Users and sweeps; and in each job's record, what it is and how long it has run."""
    database.execute("CREATE TABLE users (name TEXT PRIMARY KEY, token_hash BLOB NOT NULL UNIQUE, user BLOB NOT NULL)")
    database.execute(
        """CREATE TABLE sweeps (
            number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, request_id TEXT UNIQUE,
            state INTEGER NOT NULL, sweep BLOB NOT NULL, request BLOB NOT NULL
        )"""
    )
    database.execute(
        "CREATE TABLE trials (sweep TEXT NOT NULL, number INTEGER NOT NULL, trial BLOB NOT NULL, "
        "PRIMARY KEY (sweep, number))"
    )
    for (job_id,) in database.execute("SELECT id FROM jobs").fetchall():
        stored, request = database.execute("SELECT job, request FROM jobs WHERE id = ?", (job_id,)).fetchone()
        job, replayed = pb.Job.FromString(stored), pb.Job()
        for (event,) in database.execute("SELECT message FROM events WHERE job = ? ORDER BY sequence", (job_id,)):
            records.take_event(replayed, pb.Event.FromString(event))
        records.take_request(job, pb.JobRequest.FromString(request))
        job.running_seconds, job.attempts = replayed.running_seconds, replayed.attempts
        database.execute("UPDATE jobs SET job = ? WHERE id = ?", (job.SerializeToString(), job_id))


_MIGRATIONS = (_to_version_1, _to_version_2)
FORMAT_VERSION = len(_MIGRATIONS)


def open_database(path: Path) -> sqlite3.Connection:
    if not path.exists():
        path.touch(0o600)
    database = sqlite3.connect(path, check_same_thread=False)
    try:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise StartupError(f"{path} has format {version}, from a newer Oarlock. This one reads {FORMAT_VERSION}.")
        database.executescript(_SETTINGS)
        if version < FORMAT_VERSION:
            # All or nothing, so that the earlier release can still open a store whose migration was cut short.
            with database:
                database.execute("BEGIN")
                for migrate in _MIGRATIONS[version:]:
                    migrate(database)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if not database.execute("PRAGMA auto_vacuum").fetchone()[0]:
            # The file can shrink only once it is rewritten with this setting, for which the disk may have no room.
            with contextlib.suppress(sqlite3.OperationalError):
                database.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
    except sqlite3.DatabaseError as error:
        raise StartupError(f"{path} cannot be opened as a job store: {error}.") from None
    return database
