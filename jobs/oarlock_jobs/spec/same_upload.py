"""Whether two uploads are of one job. Two runs of a program give other bytes for the same pickle and archive."""

import collections
import filecmp
import hashlib
import os
import pickletools
import re
import zipfile
from pathlib import Path

from oarlock_jobs.spec.job_spec import CODE_FILE, OBJECTS_FILE

_CLASS_ID = re.compile(r"[0-9a-f]{32}")
"""cloudpickle gives each class a random one."""
_BOOKKEEPING = ("FRAME", "MEMOIZE", "BINGET", "LONG_BINGET", "BINPUT", "LONG_BINPUT")


def differing_file(new: Path, stored: Path) -> str:
    """The name of one, or ""."""
    for name in sorted({*os.listdir(new), *os.listdir(stored)}):
        pair = new / name, stored / name
        if not all(path.exists() for path in pair):
            return name
        if filecmp.cmp(*pair, shallow=False):
            continue
        try:
            if name == CODE_FILE and not (member := _differing_member(*pair)):
                continue
            if name == OBJECTS_FILE and _literals(pair[0]) == _literals(pair[1]):
                continue
        except (ValueError, zipfile.BadZipFile):
            return name
        return member if name == CODE_FILE else name
    return ""


def _differing_member(new: Path, stored: Path) -> str:
    """Files that have only come or gone, such as the first run's results, count if they are code."""
    with zipfile.ZipFile(new) as first, zipfile.ZipFile(stored) as second:
        ours, theirs = (
            {each.filename: (each.file_size, each.CRC) for each in archive.infolist()} for archive in (first, second)
        )
    compared = {name for name in ours | theirs if name.endswith(".py") or (name in ours and name in theirs)}
    return min((name for name in compared if name[0] != "." and ours.get(name) != theirs.get(name)), default="")


def _literals(path: Path) -> collections.Counter[tuple[str, bytes]]:
    """Read without running anything. Their order is left out, since that of a set differs between processes."""
    found = collections.Counter[tuple[str, bytes]]()
    with path.open("rb") as file:
        for opcode, argument, _ in pickletools.genops(file):
            if opcode.name not in _BOOKKEEPING and not (isinstance(argument, str) and _CLASS_ID.fullmatch(argument)):
                data = argument if isinstance(argument, bytes | bytearray) else ascii(argument).encode()
                found[opcode.name, hashlib.sha256(data).digest()] += 1
    return found
