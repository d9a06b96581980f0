"""A job's script, as a child of its worker: it needs a main thread and an exit status of its own."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
from pathlib import Path

import psutil

from oarlock_jobs.spec.environment import ATTEMPT_VARIABLE
from oarlock_jobs.training.reports import EpochReport, Failed
from oarlock_workers.scripts.script_order import ScriptOrder


class ScriptProcess:
    def __init__(self, order: ScriptOrder, folder: Path, epochs_file: Path) -> None:
        self._exception_file = epochs_file.with_suffix(".exception")
        self._order = dataclasses.replace(
            order,
            epochs_file=str(epochs_file) if order.replica == 0 else None,
            exception_file=str(self._exception_file),
        )
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        epochs_file.touch()
        self._epochs = epochs_file.open("rb")

    def run(self) -> Failed | None:
        environment = os.environ | {"PYTHONUNBUFFERED": "1", ATTEMPT_VARIABLE: str(self._order.attempt)}
        self._process = subprocess.Popen(
            self._order.command(), cwd=self._folder, env=environment, stdin=subprocess.DEVNULL, process_group=0
        )
        if not (status := self._process.wait()):
            return None
        who = f"Replica {self._order.replica} of the script" if self._order.replicas > 1 else "The script"
        how = f"exited with status {status}" if status > 0 else f"was ended by {signal.strsignal(-status)}"
        exception = self._exception_file.read_text("utf-8", "replace") if self._exception_file.exists() else ""
        message, is_killed = f"{who} {how}: {exception}" if exception else f"{who} {how}.", status == -signal.SIGKILL
        return Failed(message, self._order.replica, is_loss=is_killed, is_out_of_memory=is_killed)

    def is_frozen(self) -> bool:
        try:
            return self._process is not None and psutil.Process(self._process.pid).status() == psutil.STATUS_STOPPED
        except psutil.Error:
            return False

    def new_epochs(self) -> list[EpochReport]:
        epochs = []
        for line in self._epochs.readlines():
            with contextlib.suppress(ValueError):
                epochs.append(EpochReport(*json.loads(line), None, 0))  # type: ignore[call-arg]
        return epochs
