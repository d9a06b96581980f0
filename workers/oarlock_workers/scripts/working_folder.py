"""The folder that a job's code runs in, on a node. A script's outlives its worker, its Ray and the server.

code/          the job's directory, unpacked
uploaded.json  what was in that at the start
"""

import contextlib
import json
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from oarlock_engine.support.atomic import replacing
from oarlock_jobs.shipping.archive import unpack
from oarlock_workers.cluster import processes

PARENT_VARIABLE = "OARLOCK_WORKING_FOLDERS"
_SETTLING_SECONDS = 1.0


class Stamp(NamedTuple):
    size: int
    changed_ns: int
    link: str | None = None
    """What it points to, if it is a link."""


class Listing(NamedTuple):
    files: dict[str, Stamp]
    """The files that the script has made or changed."""
    unfinished: set[str]
    """Those of them that are open for writing, or have only just been written."""


def path_for(mark: str) -> Path:
    return Path(os.environ.get(PARENT_VARIABLE) or tempfile.gettempdir(), f"oarlock-work-{mark}")


def create(folder: Path, archive_file: Path) -> None:
    folder.mkdir(0o700)
    (folder / "code").mkdir()
    unpack(archive_file, folder / "code")
    with replacing(folder / "uploaded.json") as file:
        file.write(json.dumps(dict(_stamps((folder / "code").resolve()))).encode())


def listing(folder: Path, mark: str) -> Listing | None:
    """None if no script has run here."""
    try:
        uploaded = json.loads((folder / "uploaded.json").read_text())
    except FileNotFoundError:
        return None
    code = (folder / "code").resolve()
    files = {name: stamp for name, stamp in _stamps(code) if list(stamp) != uploaded.get(name)}
    written: set[str] = set()
    for process in processes.marked(mark):
        with contextlib.suppress(psutil.Error):
            written.update(os.path.relpath(file.path, code) for file in process.open_files() if file.mode != "r")
    now = time.time_ns()
    recent = {name for name, stamp in files.items() if 0 <= now - stamp.changed_ns < _SETTLING_SECONDS * 1e9}
    return Listing(files, recent | written & files.keys())


def read(folder: Path, pieces: Sequence[tuple[str, Stamp, int, int]]) -> list[bytes | None]:
    """Each piece is a file with its stamp, an offset and a size. It gives None if the file is no longer as it was."""

    def read_piece(name: str, stamp: Stamp, offset: int, size: int) -> bytes | None:
        with contextlib.suppress(OSError), open(folder / "code" / name, "rb") as file:
            data, status = os.pread(file.fileno(), size, offset), os.fstat(file.fileno())
            return data if Stamp(status.st_size, status.st_mtime_ns) == stamp else None
        return None

    return [read_piece(*piece) for piece in pieces]


def remove(folder: Path) -> None:
    # This goes first, so that what a removal that was cut short has left is never taken for all that the script wrote.
    (folder / "uploaded.json").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def _stamps(code: Path) -> Iterator[tuple[str, Stamp]]:
    for parent, folders, names in os.walk(code):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(parent, name) for name in (*folders, *names)):
            with contextlib.suppress(FileNotFoundError):
                status, name = path.lstat(), path.relative_to(code).as_posix()
                if stat.S_ISLNK(status.st_mode):
                    yield name, Stamp(0, status.st_mtime_ns, _portable_target(path, code))
                elif stat.S_ISREG(status.st_mode) and not path.match(".*.partial"):
                    yield name, Stamp(status.st_size, status.st_mtime_ns)


def _portable_target(link: Path, code: Path) -> str:
    """An absolute path into the folder would mean nothing once that is gone."""
    target = link.readlink()
    return os.path.relpath(target, link.parent) if target.is_relative_to(code) else str(target)
