"""A job's script, as a child of its worker: it needs a main thread and an exit status of its own."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
from pathlib import Path

from oarlock_workers.reports import EpochResult, Failure
from oarlock_workers.script_order import ScriptOrder

MOST_OUTPUTS = 10_000


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in files if "__pycache__" not in path.parts}


class ScriptProcess:
    def __init__(self, order: ScriptOrder, folder: Path, epochs_file: Path) -> None:
        self._exception_file = epochs_file.with_suffix(".exception")
        self._order = dataclasses.replace(
            order,
            epochs_file=str(epochs_file) if order.replica == 0 else None,
            exception_file=str(self._exception_file),
        )
        self._folder = folder
        self._uploaded = _stamps(folder)
        epochs_file.touch()
        self._epochs = epochs_file.open("rb")

    def run(self) -> Failure | None:
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        status = subprocess.run(
            self._order.command(), cwd=self._folder, env=environment, stdin=subprocess.DEVNULL, process_group=0
        ).returncode
        if not status:
            return None
        who = f"Replica {self._order.replica} of the script" if self._order.replicas > 1 else "The script"
        how = f"exited with status {status}" if status > 0 else f"was ended by {signal.strsignal(-status)}"
        exception = self._exception_file.read_text("utf-8", "replace") if self._exception_file.exists() else ""
        return Failure(f"{who} {how}: {exception}" if exception else f"{who} {how}.", self._order.replica)

    def new_epochs(self) -> list[EpochResult]:
        epochs = []
        for line in self._epochs.readlines():
            with contextlib.suppress(ValueError):
                epochs.append(EpochResult(*json.loads(line), None, 0))  # type: ignore[call-arg]
        return epochs

    def outputs(self) -> dict[str, Path]:
        """The files that it made or changed in its directory, the newest first."""
        changed = [(stamp, path) for path, stamp in _stamps(self._folder).items() if stamp != self._uploaded.get(path)]
        return {
            path.relative_to(self._folder).as_posix(): path for _, path in sorted(changed, reverse=True)[:MOST_OUTPUTS]
        }
