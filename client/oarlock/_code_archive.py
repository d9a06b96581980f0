"""Packing the job's directory, for what its code imports late or opens by a relative path."""

import collections
import contextlib
import json
import os
import stat
import sys
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import click
from rich.filesize import decimal

from oarlock import _left_out, _text
from oarlock_jobs.shipping.arrival import LEFT_OUT_FILE
from oarlock_jobs.shipping.users_code import UsersCode, is_installed

MOST_BYTES = 256 * 2**20
LARGEST_OTHER_FILE = 2**20
MOST_OTHER_BYTES = 16 * 2**20
MOST_ENTRIES = 20_000
_BY_ABSOLUTE_PATH = "open the file by an absolute path that the workers can read."
_SIZE_ADVICE = f"Pass code_dir= to upload every file of a folder, or {_BY_ABSOLUTE_PATH}"
_KIND_ADVICE = f"To upload it, put its name after a '!' in {_left_out.IGNORE_FILE}; or {_BY_ABSOLUTE_PATH}"
_MOST_NAMED = 5


def default_folder() -> Path:
    """The script's folder; or the current one for a notebook, or under a launcher such as pytest."""
    main = sys.modules["__main__"]
    script = getattr(main, "__file__", None)
    if not script or getattr(main, "__spec__", None) or not os.path.isfile(script):
        return Path.cwd()
    folder = Path(script).resolve().parent
    return Path.cwd() if is_installed(folder) or folder == Path(sys.executable).parent.resolve() else folder


def write_archive(file: BinaryIO, folder: Path, chosen_by_user: bool) -> None:
    """Of a folder that was only guessed, code is taken, and other files while they are small: it may hold data sets.

    What is deleted meanwhile, as an editor's or another run's temporary files are, is passed over.
    """
    if not folder.is_dir():
        raise ValueError(f"code_dir must be a folder, and {folder} is not one.")
    folder = folder.resolve()
    # Only entries that were looked at are recorded, so `MOST_ENTRIES` bounds this too.
    left_out: dict[str, list[Path]] = collections.defaultdict(list)
    # What the job's code has imported is a part of it, wherever a link has it from.
    rules = _left_out.Rules(folder, chosen_by_user)
    sizes = {path: path.stat().st_size for path in UsersCode(folder).files() if not rules.is_ignored(path)}
    links: list[Path] = []
    other_bytes = 0
    for path in _entries(folder, chosen_by_user, rules, left_out):
        if path.is_symlink():
            links += [path] * (path not in sizes)
            continue
        try:
            size = path.stat().st_size
        except FileNotFoundError:
            continue
        if chosen_by_user or _left_out.is_code(path):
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
            f"Its largest file is {largest}. Pass code_dir= with a folder that holds only the job's code, "
            f"or name what it does not need in {_left_out.IGNORE_FILE}."
        )
    record = {why: [path.relative_to(folder).as_posix() for path in paths] for why, paths in left_out.items()}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for path in list(sizes):
            try:
                archive.write(path, path.relative_to(folder))
            except FileNotFoundError:
                del sizes[path]
        for path in links:
            member = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            member.external_attr = (stat.S_IFLNK | 0o777) << 16
            with contextlib.suppress(FileNotFoundError):
                archive.writestr(member, os.fsencode(_target_on_worker(path, folder)))
        if record:
            archive.writestr(LEFT_OUT_FILE, json.dumps(record))
    click.echo(_text.safe_passage(_summary(folder, sizes, links, record)), err=True)


def _target_on_worker(link: Path, folder: Path) -> str:
    """Within the folder, a link leads to the worker's copy. Otherwise it leads to the same place as here."""
    target = Path(os.path.normpath(link.parent / link.readlink()))
    return os.path.relpath(target, link.parent) if target.is_relative_to(folder) else str(target)


def _summary(folder: Path, sizes: Mapping[Path, int], links: Sequence[Path], left_out: Mapping[str, list[str]]) -> str:
    def listed(names: Sequence[object]) -> str:
        more = len(names) - _MOST_NAMED
        return ", ".join(map(str, names[:_MOST_NAMED])) + f" and {more:,} more" * (more > 0)

    names = [path.relative_to(folder) for path in sizes]
    count = f"{len(sizes):,} file{'s' * (len(sizes) != 1)}"
    lines = [f"Uploading {count} ({decimal(sum(sizes.values()))}) from {folder}: {listed(names)}".removesuffix(": ")]
    lines += [f"  as links, without what they lead to: {listed([path.relative_to(folder) for path in links])}"] * bool(
        links
    )
    lines += [f"  left out, since it {why.partition('. ')[0]}: {listed(names)}" for why, names in left_out.items()]
    return "\n".join(lines)


def _entries(
    folder: Path, chosen_by_user: bool, rules: _left_out.Rules, left_out: dict[str, list[Path]]
) -> Iterator[Path]:
    """Files and links, the shallowest first. Those that the rules keep back are added to `left_out` instead."""
    pending, seen = collections.deque([folder]), 0
    while pending:
        current = pending.popleft()
        try:
            names = sorted(os.listdir(current))
        except FileNotFoundError:
            continue
        for name in names:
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
            is_readable = os.access(path, os.R_OK) and (path.is_file() or path.is_dir())
            if name == "__pycache__" or not (is_readable or path.is_symlink()):
                continue
            try:
                reason = rules.reason(path)
            except FileNotFoundError:
                continue
            if reason:
                left_out[f"{reason}. {_KIND_ADVICE}"].append(path)
            elif path.is_symlink() or path.is_file():
                yield path
            else:
                pending.append(path)
