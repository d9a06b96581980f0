"""Starting a program that cannot see some files, and nor can its children. It takes Linux's user namespaces.

This file runs as a script too, in front of that program, and so imports nothing of Oarlock's.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

_NEW_USERS, _NEW_MOUNTS = 0x10000000, 0x20000
_READ_ONLY, _NO_SUID, _NO_DEVICES, _NO_EXEC, _REMOUNT, _BIND, _RECURSIVE = 1, 2, 4, 8, 32, 4096, 16384
_TRIAL_SECONDS = 60


class CannotHideError(Exception):
    pass


def wrapper(hidden: Sequence[Path], shown: Sequence[Path]) -> list[str]:
    """What to put before a command. The folders in `shown` stay in sight, as do those that Python and jobs need."""
    needed = [sys.prefix, *sys.path, str(Path.home()), tempfile.gettempdir()]
    needed += [os.environ.get(name, "") for name in ("RAY_TMPDIR", "OARLOCK_WORKING_FOLDERS", "XDG_CACHE_HOME")]
    covered = [path.resolve() for path in hidden]
    kept = {Path(path).resolve() for path in (*map(str, shown), *needed) if os.path.isdir(path)}
    if clashing := kept.intersection(covered):
        raise CannotHideError(f"jobs need {min(clashing)} for other things. Give the state a folder of its own.")
    inside = sorted(path for path in kept if any(map(path.is_relative_to, covered)))
    command = [sys.executable, "-I", "-S", __file__, json.dumps([[*map(str, covered)], [*map(str, inside)]])]
    try:
        trial = subprocess.run(command, capture_output=True, text=True, timeout=_TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        raise CannotHideError("making a namespace took too long.") from None
    if trial.returncode:
        raise CannotHideError("".join(trial.stderr.strip().splitlines()[-1:]))
    return command


def _call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(f"{name}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, flags: int, kind: bytes | None = None, options: bytes | None = None) -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options)


def _enter_namespaces() -> None:
    user, group = os.getuid(), os.getgid()
    _call("unshare", _NEW_USERS | _NEW_MOUNTS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)


def _hide(hidden: list[str], shown: list[str]) -> None:
    here = os.getcwd()
    _enter_namespaces()
    held = {path: os.open(path, os.O_PATH) for path in shown}
    folders = [path for path in hidden if os.path.isdir(path)]
    for path in set(hidden).difference(folders):
        _mount(os.devnull, path, _BIND)
        _mount("none", path, _REMOUNT | _BIND | _NO_DEVICES | _NO_SUID | _NO_EXEC)
    for path in folders:
        _mount("none", path, 0, b"tmpfs", b"mode=0700")
    for path, descriptor in held.items():
        os.makedirs(path, exist_ok=True)
        _mount(f"/proc/self/fd/{descriptor}", path, _BIND | _RECURSIVE)
    for path in folders:
        os.chmod(path, 0o100)
        _mount("none", path, _REMOUNT | _BIND | _READ_ONLY)
    # A current directory under a cover would still lead to what is covered.
    os.chdir(here if os.path.isdir(here) else "/")
    # Mounts that a namespace inherits cannot be taken off in it, even by its root.
    _enter_namespaces()


if __name__ == "__main__":
    _hide(*json.loads(sys.argv[1]))
    if sys.argv[2:]:
        os.execvp(sys.argv[2], sys.argv[2:])
