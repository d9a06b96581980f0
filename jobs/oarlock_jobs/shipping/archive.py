"""Unpacking a job's directory."""

import os
import stat
import zipfile
from pathlib import Path


def unpack(archive_file: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive_file) as archive:
        # Links come last, so that no file is written through one.
        for member in sorted(archive.infolist(), key=is_link):
            if is_link(member):
                (folder / member.filename).parent.mkdir(parents=True, exist_ok=True)
                os.symlink(os.fsdecode(archive.read(member)), folder / member.filename)
            else:
                # extractall drops the modes, and a script may run a program that came with it.
                mode = 0o600 | (member.external_attr >> 16) & 0o700 | 0o100 * member.is_dir()
                os.chmod(archive.extract(member, folder), mode)


def is_link(member: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(member.external_attr >> 16)
