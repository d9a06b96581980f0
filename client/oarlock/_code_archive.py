"""Packing the job's directory, for what its code imports late or opens by a relative path."""

import collections
import json
import os
import sys
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from oarlock_mx._jobs.arrival import LEFT_OUT_FILE
from oarlock_mx._shipping.users_code import UsersCode, is_installed

MOST_BYTES = 256 * 2**20
LARGEST_OTHER_FILE = 2**20
MOST_OTHER_BYTES = 16 * 2**20
MOST_ENTRIES = 20_000
_CODE_SUFFIXES = (".py", ".so", ".dylib", ".pyd")
_PACKAGE_FOLDERS = ("node_modules", "site-packages")
_BY_ABSOLUTE_PATH = "open the file by an absolute path that the workers can read."
_SIZE_ADVICE = f"Pass code_dir= to upload every file of a folder, or {_BY_ABSOLUTE_PATH}"
_KIND_ADVICE = f"Even code_dir= leaves those out, so {_BY_ABSOLUTE_PATH}"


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
    # Only entries that were looked at are recorded, so `MOST_ENTRIES` bounds this too.
    left_out: dict[str, list[Path]] = collections.defaultdict(list)
    sizes: dict[Path, int] = {}
    other_bytes = 0
    for path in (*UsersCode(folder).files(), *_files(folder, chosen_by_user, left_out)):
        size = path.stat().st_size
        if chosen_by_user or path.suffix in _CODE_SUFFIXES or ".so" in path.suffixes:
            sizes[path] = size
        elif size > LARGEST_OTHER_FILE:
            left_out[f"is over {LARGEST_OTHER_FILE >> 20} MiB. {_SIZE_ADVICE}"].append(path)
        elif size > MOST_OTHER_BYTES - other_bytes:
            left_out[f"came after {MOST_OTHER_BYTES >> 20} MiB of other data files. {_SIZE_ADVICE}"].append(path)
        else:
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
        if left_out:
            record = {why: [path.relative_to(folder).as_posix() for path in paths] for why, paths in left_out.items()}
            archive.writestr(LEFT_OUT_FILE, json.dumps(record))


def _files(folder: Path, chosen_by_user: bool, left_out: dict[str, list[Path]]) -> Iterator[Path]:
    """The shallowest first. Hidden files, environments and links to folders are added to `left_out` instead."""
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
                why = f"was cut short at the limit of {MOST_ENTRIES} entries. Pass a smaller code_dir=, or "
                left_out[why + _BY_ABSOLUTE_PATH] += [current, *pending]
                return
            if name == "__pycache__" or not os.access(path, os.R_OK):
                continue
            if name.startswith("."):
                left_out[f"is hidden. {_KIND_ADVICE}"].append(path)
            elif path.is_file():
                yield path
            elif path.is_symlink():
                left_out[f"is a link to a folder. {_KIND_ADVICE}"].append(path)
            elif name in _PACKAGE_FOLDERS or os.path.exists(path / "pyvenv.cfg"):
                left_out[f"holds installed packages. {_KIND_ADVICE}"].append(path)
            elif path.is_dir():
                pending.append(path)
