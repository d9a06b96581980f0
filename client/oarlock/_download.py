"""Putting a job's files into a folder, with no harm to what is there."""

import errno
import filecmp
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import BinaryIO

from oarlock._errors import ServiceError
from oarlock_proto.v1 import training_pb2 as pb

_WEIGHTS = re.compile(r"(.*)-(\d{4,})\.params")


def new_folder(wanted: Path) -> Path:
    """It, unless it holds anything; or else the first such of `NAME-2`, `NAME-3` and so on."""
    folder, number = wanted, 1
    while os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        number += 1
        folder = Path(f"{os.path.abspath(wanted)}-{number}" if wanted.name in ("", "..") else f"{wanted}-{number}")
    return folder


def save(
    job: pb.Job, folder: Path, copy: Callable[[pb.FileInfo, BinaryIO], None], overwrite: bool, is_last_chance: bool
) -> list[Path]:
    """Nothing is replaced until all has arrived. With `is_last_chance`, files that are refused go to a new folder."""
    _check_names(job.files)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".oarlock-download-", dir=folder) as temporary:
        arrived = Path(temporary)
        for file in job.files:
            (arrived / file.name).parent.mkdir(parents=True, exist_ok=True)
            if file.link:
                (arrived / file.name).symlink_to(file.link)
                continue
            with (arrived / file.name).open("wb") as target:
                copy(file, target)
                target.flush()
                os.fsync(target.fileno())
        names = [file.name for file in job.files]
        # The job's TensorBoard file only ever grows.
        differing = [name for name in names if _differ(arrived / name, folder / name) and not name.endswith(job.id)]
        strays = _stray_weights(folder, set(names), differing)
        if (differing or strays) and not overwrite:
            clashing = [*differing, *(path.relative_to(folder).as_posix() for path in strays)]
            listed = ", ".join(clashing[:3]) + f" and {len(clashing) - 3} more" * (len(clashing) > 3)
            advice = "Choose another folder, or pass overwrite=True (--overwrite)."
            if is_last_chance:
                _move(names, arrived, spare := new_folder(folder))
                advice = f"The job's files are in {spare} instead. To replace others, pass overwrite=True."
            raise FileExistsError(
                f"{folder} has files that are not job {job.id}'s, and is left as it is: {listed}. {advice}"
            )
        for path in strays:
            path.rename(new_folder(Path(f"{path}.replaced")))
        _move(names, arrived, folder)
    return [folder / name for name in names]


def _check_names(files: Sequence[pb.FileInfo]) -> None:
    links = {Path(file.name) for file in files if file.link}
    for path in (Path(file.name) for file in files):
        if path.is_absolute() or ".." in path.parts or links.intersection(path.parents):
            raise ServiceError(f"The server named a file outside the folder: {path}")


def _differ(new: Path, old: Path) -> bool:
    if not os.path.lexists(old):
        return False
    if new.is_symlink():
        return not old.is_symlink() or new.readlink() != old.readlink()
    return not (old.is_file() and filecmp.cmp(new, old, shallow=False))


def _stray_weights(folder: Path, names: Collection[str], differing: Collection[str]) -> list[Path]:
    """Other jobs' weights that would be paired with a symbol of this one's, or be taken for its latest."""
    strays = []
    for name in (name for name in names if name.endswith("-symbol.json")):
        prefix, parent = name.removesuffix("-symbol.json"), (folder / name).parent
        own = [int(match[2]) for each in names if (match := _WEIGHTS.fullmatch(each)) and match[1] == prefix]
        is_same_symbol = (folder / name).exists() and name not in differing
        for path in sorted(parent.iterdir()) if parent.is_dir() else ():
            match = _WEIGHTS.fullmatch(other := path.relative_to(folder).as_posix())
            if match and match[1] == prefix and other not in names:
                strays += [path] * (not is_same_symbol or int(match[2]) > max(own, default=-1))
    return strays


def _move(names: Sequence[str], source: Path, folder: Path) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.replace(source / name, folder / name)
        except OSError as error:
            # A part of the folder may be a link to another disk.
            if error.errno != errno.EXDEV:
                raise
            (folder / name).unlink(missing_ok=True)
            shutil.move(source / name, folder / name)
