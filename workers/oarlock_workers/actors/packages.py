"""Installing a job's requirements with uv, once on each node, in a folder that goes before Oarlock's own packages."""

import contextlib
import fcntl
import hashlib
import importlib
import importlib.metadata
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from oarlock_jobs.shipping.archive import unpack
from oarlock_jobs.spec.environment import local_paths, requirement_lines

_OWN = (
    *("oarlock", "numpy", "scipy", "numba", "llvmlite", "ml-dtypes", "threadpoolctl", "cachetools", "psutil"),
    *("ray", "protobuf", "grpcio", "cloudpickle", "opencv-python-headless", "simplejpeg"),
    *("cupy-cuda12x", "cupy-cuda13x", "nvmath-python", "nvidia-cudnn-frontend"),
)
"""A worker runs on these, so no job can have other versions."""
_STOOD_IN_FOR = re.compile(r"mxnet(-cu\d+(mkl)?|-mkl|-native)?|horovod|opencv-python")
_KEPT_SECONDS = 30 * 24 * 3600
_LONGEST_REASON = 3000


class InstallError(Exception):
    pass


def install(requirements: str, code_file: Path, seconds: float) -> Path:
    """The folder that has them. It is kept from being cleared away for as long as this process lives."""
    own = {name: version for name in _OWN if (version := _installed_version(name))}
    excluded = {*own, "mxnet", "horovod", "opencv-python"}
    for asked in _named(requirements):
        if _STOOD_IN_FOR.fullmatch(name := canonicalize_name(asked.name)):
            excluded.add(name)
            print(f"{asked} is not installed, since Oarlock stands in for it.", file=sys.stderr)
        elif name in own and not asked.specifier.contains(own[name], prereleases=True):
            raise InstallError(
                f"They ask for {asked}, but every job runs on Oarlock's own {name}, {own[name]}. "
                "Remove that line, or let it allow that version."
            )
    paths = local_paths(requirements)
    identity = os.path.expandvars(requirements), sys.version, own, [*_contents(paths, code_file)]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "oarlock", "packages")
    folder = cache / hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
    cache.mkdir(0o700, parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            needs_code = any(not os.path.isabs(path) for path in paths) and code_file.exists()
            _build(folder, requirements, excluded, code_file if needs_code else None, seconds)
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
        folder.touch()
    for other in cache.glob("*.lock"):
        with contextlib.suppress(OSError):
            _remove_if_unused(other)
    return folder


def use(folder: Path) -> None:
    """In this process, and in those that it starts."""
    for variable, first in (("PYTHONPATH", folder), ("PATH", folder / "bin")):
        os.environ[variable] = os.pathsep.join(filter(None, [str(first), os.environ.get(variable)]))
    sys.path.insert(0, str(folder))
    # Ray keeps the versions that it has loaded, and the job's code imports its own.
    provided = {module.name for module in pkgutil.iter_modules([str(folder)])} - sys.stdlib_module_names
    for name in [name for name in sys.modules if name.partition(".")[0] in provided]:
        del sys.modules[name]
    importlib.invalidate_caches()


def _build(folder: Path, requirements: str, excluded: set[str], code_file: Path | None, seconds: float) -> None:
    from uv import find_uv_bin

    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        # Not in the job's own folder, where what a build leaves would count among its outputs.
        if code_file:
            unpack(code_file, Path(temporary))
        Path(temporary, "requirements.txt").unlink(missing_ok=True)
        Path(temporary, "requirements.txt").write_text(requirements, "utf-8")
        Path(temporary, ".excluded.txt").write_text("\n".join(excluded))
        command = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", str(partial)]
        command += ["--requirements", "requirements.txt", "--excludes", ".excluded.txt"]
        command += ["--no-editable", "--compile-bytecode", "--color", "never", "--no-progress"]
        try:
            done = subprocess.run(
                command, cwd=temporary, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, errors="replace"
            )
        except subprocess.TimeoutExpired:
            raise InstallError(f"uv did not finish within {seconds:g} s.") from None
    print(done.stderr, end="", file=sys.stderr)
    if done.returncode:
        shutil.rmtree(partial, ignore_errors=True)
        start = re.search(r"^(error|\s*\u00d7)", done.stderr, re.MULTILINE)
        raise InstallError(done.stderr[start.start() if start else 0 :].strip()[:_LONGEST_REASON])
    partial.rename(folder)


def _installed_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _named(requirements: str) -> Iterator[Requirement]:
    """Those that apply here. What is wrong with any other line is for uv to say."""
    for line in requirement_lines(requirements):
        with contextlib.suppress(InvalidRequirement):
            asked = Requirement(line.partition(" --")[0])
            if not asked.marker or asked.marker.evaluate():
                yield asked


def _contents(paths: list[str], code_file: Path) -> Iterator[tuple[str, int, int]]:
    """What tells that a package from a path has changed."""
    for path in map(Path, paths):
        if path.is_absolute():
            for file in sorted(filter(Path.is_file, [path, *path.rglob("*")])):
                # Building a folder writes these.
                if not re.search(r"/(build|__pycache__|[^/]*\.egg-info)/", str(file).removeprefix(str(path))):
                    yield str(file), file.stat().st_size, file.stat().st_mtime_ns
        elif code_file.exists():
            with zipfile.ZipFile(code_file) as archive:
                members = [each for each in archive.infolist() if PurePosixPath(each.filename).is_relative_to(path)]
            yield from sorted((each.filename, each.file_size, each.CRC) for each in members)


def _remove_if_unused(lock_file: Path) -> None:
    if time.time() - (folder := lock_file.with_suffix("")).stat().st_mtime > _KEPT_SECONDS:
        with lock_file.open() as lock, contextlib.ExitStack() as opened:
            opened.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            for held in (lock.fileno(), descriptor):
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder.rename(folder.with_suffix(".partial")))
