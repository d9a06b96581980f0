"""The folder that a job's code runs in, on a node. A script's outlives its worker, its Ray and the server.

code/          the job's directory, unpacked
uploaded.json  what was in that at the start, apart from the outputs of earlier attempts
"""

import contextlib
import json
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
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
    open: set[str]
    """Those of them that are open for writing."""
    recent: set[str]
    """Those that have only just been written."""
    programs: set[str]
    """Those that may be executed."""


class Piece(NamedTuple):
    """Of a stored file, on its way back into a working folder."""

    name: str
    stamp: Stamp
    is_program: bool
    offset: int
    data: bytes


def path_for(mark: str) -> Path:
    return Path(os.environ.get(PARENT_VARIABLE) or tempfile.gettempdir(), f"oarlock-work-{mark}")


def create(folder: Path, archive_file: Path) -> None:
    folder.mkdir(0o700)
    (folder / "code").mkdir()
    unpack(archive_file, folder / "code")


def write(folder: Path, pieces: Sequence[Piece]) -> None:
    """Files keep their times, by which scripts choose their latest checkpoint."""
    for name, stamp, is_program, offset, data in pieces:
        path = folder / "code" / name
        if not offset:
            cleared_path(folder / "code", Path(name)).unlink(missing_ok=True)
        if stamp.link is not None:
            path.symlink_to(stamp.link)
            continue
        with path.open("ab") as file:
            file.write(data)
        describe(path, stamp, is_program)


def describe(path: Path, stamp: Stamp, is_program: bool) -> None:
    path.chmod(0o700 if is_program else 0o600)
    os.utime(path, ns=(stamp.changed_ns, stamp.changed_ns))


def seal(folder: Path, outputs: Collection[str]) -> dict[str, Stamp]:
    """Now that it is ready. What is in it, apart from `outputs`, is no output unless it changes. Gives their stamps."""
    stamps = dict(stamps_in((folder / "code").resolve()))
    restored = {name: stamps.pop(name) for name in outputs if name in stamps}
    with replacing(folder / "uploaded.json") as file:
        file.write(json.dumps(stamps).encode())
    return restored


def cleared_path(root: Path, relative: Path) -> Path:
    """With real folders above it, and no link or folder in its place: an earlier file may have been either."""
    root.mkdir(exist_ok=True)
    for folder in (root / each for each in reversed(relative.parents[:-1])):
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
        folder.mkdir(exist_ok=True)
    if (path := root / relative).is_symlink():
        path.unlink()
    elif path.is_dir():
        shutil.rmtree(path)
    return path


def listing(folder: Path, mark: str) -> Listing | None:
    """None if no script has run here."""
    try:
        uploaded = json.loads((folder / "uploaded.json").read_text())
    except FileNotFoundError:
        return None
    code = (folder / "code").resolve()
    files = {name: stamp for name, stamp in stamps_in(code) if list(stamp) != uploaded.get(name)}
    written: set[str] = set()
    for process in processes.marked(mark):
        with contextlib.suppress(psutil.Error):
            written.update(os.path.relpath(file.path, code) for file in process.open_files() if file.mode != "r")
    now = time.time_ns()
    recent = {name for name, stamp in files.items() if 0 <= now - stamp.changed_ns < _SETTLING_SECONDS * 1e9}
    return Listing(files, written & files.keys(), recent, {name for name in files if os.access(code / name, os.X_OK)})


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


def stamps_in(code: Path) -> Iterator[tuple[str, Stamp]]:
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
