"""Packing the job's directory, for what its code imports late or opens by a relative path."""

import collections
import os
import sys
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from oarlock._pickling import is_installed, users_modules

MOST_BYTES = 256 * 2**20
LARGEST_OTHER_FILE = 2**20
MOST_OTHER_BYTES = 16 * 2**20
MOST_ENTRIES = 20_000
_CODE_SUFFIXES = (".py", ".so", ".dylib", ".pyd")
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")


def default_folder() -> Path:
    """The script's folder; or the current one for a notebook, or under a launcher such as pytest."""
    main = sys.modules["__main__"]
    script = getattr(main, "__file__", None)
    if not script or getattr(main, "__spec__", None) or not os.path.isfile(script):
        return Path.cwd()
    folder = Path(script).resolve().parent
    return Path.cwd() if is_installed(folder) or folder == Path(sys.executable).parent.resolve() else folder


def write_archive(file: BinaryIO, folder: Path, chosen_by_user: bool) -> None:
    """Of a folder that was only guessed, code is taken, and other files while they are small: it may hold data sets."""
    if not folder.is_dir():
        raise ValueError(f"code_dir must be a folder, and {folder} is not one.")
    folder = folder.resolve()
    loaded = [path for path in users_modules().values() if path.is_relative_to(folder) and path.is_file()]
    sizes: dict[Path, int] = {}
    other_bytes = 0
    for path in (*loaded, *_files(folder, chosen_by_user)):
        size = path.stat().st_size
        if chosen_by_user or path.suffix in _CODE_SUFFIXES or ".so" in path.suffixes:
            sizes[path] = size
        elif size <= min(LARGEST_OTHER_FILE, MOST_OTHER_BYTES - other_bytes):
            sizes[path] = size
            other_bytes += size
    if (total := sum(sizes.values())) > MOST_BYTES:
        largest = max(sizes, key=sizes.__getitem__).relative_to(folder)
        raise ValueError(
            f"The job's directory {folder} has {total >> 20} MiB to upload, and the limit is {MOST_BYTES >> 20}. "
            f"Its largest file is {largest}. Pass code_dir= with a folder that holds only the job's code."
        )
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in sizes:
            archive.write(path, path.relative_to(folder))


def _files(folder: Path, chosen_by_user: bool) -> Iterator[Path]:
    """The shallowest first. Hidden files, environments and links to folders are left out."""
    pending, seen = collections.deque([folder]), 0
    while pending:
        current = pending.popleft()
        for name in sorted(os.listdir(current)):
            path, seen = current / name, seen + 1
            if seen > MOST_ENTRIES:
                complaint = f"The job's directory {folder} has over {MOST_ENTRIES} entries"
                if chosen_by_user:
                    raise ValueError(f"{complaint}. Pass a smaller code_dir.")
                warnings.warn(
                    f"{complaint}, and the deeper ones are not uploaded. Choose with code_dir=.", stacklevel=5
                )
                return
            if name.startswith(".") or name in _SKIPPED_FOLDERS or not os.access(path, os.R_OK):
                continue
            if path.is_file():
                yield path
            elif path.is_dir() and not path.is_symlink() and not os.path.exists(path / "pyvenv.cfg"):
                pending.append(path)
