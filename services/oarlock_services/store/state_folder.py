"""Taking a state folder for this server alone, and clearing up after one that died."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil

from oarlock_services.settings import StartupError
from oarlock_workers.cluster import local_ray, processes


@contextlib.contextmanager
def locked(state: Path) -> Iterator[None]:
    try:
        state.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(state / "lock", os.O_WRONLY | os.O_CREAT, 0o600)
    except OSError as error:
        raise StartupError(f"Cannot keep jobs in {state}: {error.strerror}.") from None
    try:
        try:
            # Unlike flock's, this lock is not inherited by a child that has yet to exec.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise StartupError(f"Another server is using {state}. Stop it, or choose another --state.") from None
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def ray_folder(state: Path, parent: Path) -> Iterator[Path]:
    """The temporary folder of a Ray of our own. A link to it lets the next server end what a killed one has left."""
    link = state / "ray"
    if link.is_symlink():
        _clear(link)
    folder = local_ray.make_temp_folder(parent)
    link.symlink_to(folder)
    # A copy of the state folder has the link too, and must not end the Ray of a server that lives.
    (folder / "owner").write_text(_identity(state))
    try:
        yield folder
    finally:
        _clear(link)


def _identity(state: Path) -> str:
    status = (state / "lock").stat()
    return f"{status.st_dev}:{status.st_ino}"


def _clear(link: Path) -> None:
    folder = link.readlink()
    with contextlib.suppress(OSError):
        if (folder / "owner").read_text() == _identity(link.parent):
            processes.end(lambda: processes_of(folder), grace=0)
            shutil.rmtree(folder, ignore_errors=True)
    link.unlink(missing_ok=True)


def processes_of(folder: Path) -> list[psutil.Process]:
    """Those of the Ray that has this folder. They inherit its random name; or, since Ray overwrites the environment
    of a process that it renames, they are known by the logs that they write there.
    """
    found, resolved = [], folder.resolve()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            written = (Path(file.path) for file in process.open_files() if getattr(file, "mode", "r") != "r")
            is_rays = process.environ().get("RAY_TMPDIR") == str(folder) or any(
                path.is_relative_to(resolved) for path in written
            )
            found += [process] * (is_rays and process.pid != os.getpid())
    return found
