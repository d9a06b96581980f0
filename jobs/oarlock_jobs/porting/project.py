"""Obstacle a project's files, and giving each to the checks for its kind."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from oarlock_jobs.porting import compiled, mxnet_names, python_2, removed, syntax
from oarlock_jobs.porting.findings import Kind, Obstacle
from oarlock_jobs.porting.names import Names
from oarlock_jobs.porting.source import read_source
from oarlock_mx._legacy import restore_removed_names

_PYTHON = (".py", ".ipynb")
_SYMBOL = "symbol.json"
_ENDINGS = (*_PYTHON, _SYMBOL, *compiled.ENDINGS)
_PACKAGE_FOLDERS = ("__pycache__", "node_modules", "site-packages", "dist-packages")
_LARGEST_FILE = 32 * 2**20


def check_project(root: Path, is_ignored: Callable[[Path], bool]) -> tuple[int, list[Obstacle]]:
    """How many files were read, and the findings in order of place. `root` is a folder or a file."""
    findings: list[Obstacle] = []
    paths = _files(root, is_ignored, findings) if root.is_dir() else [root] * root.is_file()
    own_modules = {part.partition(".")[0] for path in paths for part in path.relative_to(root).parts}
    # NumPy and Python are asked what they have, as a script would find them.
    with restore_removed_names():
        for path in paths:
            try:
                findings += _check_file(path, own_modules)
            except OSError as error:
                if path == root:
                    raise
                findings.append(_unreadable(path, error))
    # In a project that has left Python 2 behind, what only might be Python 2 is not.
    if not any(finding.kind is Kind.PYTHON_2 and finding.is_problem for finding in findings):
        findings = [finding for finding in findings if finding.kind is not Kind.PYTHON_2]
    return len(paths), sorted(set(findings), key=lambda each: (each.path, each.cell or 0, each.line or 0, each.message))


def _check_file(path: Path, own_modules: set[str]) -> Iterator[Obstacle]:
    if path.name.endswith(".so"):
        yield from compiled.check_library(path)
    elif path.stat().st_size > _LARGEST_FILE:
        remedy = "If it is code, make it smaller. A notebook shrinks when its outputs are cleared."
        yield Obstacle(path, None, Kind.UNREAD, f"It is over {_LARGEST_FILE >> 20} MiB", remedy, is_problem=False)
    elif path.name.endswith(compiled.ENDINGS):
        yield from compiled.check_source(path)
    elif path.suffix == ".json":
        yield from mxnet_names.check_symbol_file(path)
    elif isinstance(source := read_source(path), Obstacle):
        yield source
    else:
        names = Names(source)
        yield from syntax.check(source)
        yield from python_2.check(source, names, own_modules)
        yield from mxnet_names.check(source, names)
        yield from removed.check(source, names, own_modules)


def _files(root: Path, is_ignored: Callable[[Path], bool], findings: list[Obstacle]) -> list[Path]:
    """Each once, however many links lead to it. Other files cost no system call, since data sets have millions."""
    found: list[Path] = []
    pending, real_root = [root], root.resolve()
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = [each for each in listing if _may_matter(each)]
        except OSError as error:
            if folder == root:
                raise
            findings.append(_unreadable(folder, error))
            continue
        for entry in entries:
            if is_ignored(path := folder / entry.name):
                continue
            if entry.is_symlink() and _is_reached_anyway(Path(os.path.realpath(path)), real_root):
                continue
            if os.path.isfile(path):
                found.append(path)
            elif not os.path.isdir(path) or _is_environment(path):
                continue
            elif entry.is_symlink():
                remedy = "Links out of the project are not followed. If one leads to code, check that too."
                findings.append(Obstacle(path, None, Kind.UNREAD, f"A link to {path.readlink()}", remedy, False))
            elif _is_mxnet(path):
                remedy = "Oarlock takes its place, so do not build it or put it on sys.path."
                findings.append(Obstacle(path, None, Kind.UNREAD, "A copy of MXNet", remedy, False))
            else:
                pending.append(path)
    return found


def _may_matter(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith(".") or entry.name in _PACKAGE_FOLDERS:
        return False
    return entry.name.endswith(_ENDINGS) or entry.is_dir(follow_symlinks=False) or _is_link_to_folder(entry)


def _is_link_to_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and os.path.isdir(entry)


def _is_reached_anyway(target: Path, root: Path) -> bool:
    return target.is_relative_to(root) and (target.name.endswith(_ENDINGS) or os.path.isdir(target))


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))


def _is_mxnet(folder: Path) -> bool:
    """Its Python package, or a checkout of its source."""
    packages = (folder, folder / "python" / "mxnet")
    return any(package.name == "mxnet" and os.path.exists(package / "libinfo.py") for package in packages)


def _unreadable(path: Path, error: OSError) -> Obstacle:
    return Obstacle(path, None, Kind.UNREAD, str(error.strerror), "Make it readable, or name it in .oarlockignore.")
