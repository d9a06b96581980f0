"""A job's script, as a child of its worker: it needs a main thread and an exit status of its own."""

import dataclasses
import json
import os
import signal
import subprocess
from pathlib import Path

import psutil

from oarlock_engine.support import figures
from oarlock_jobs.spec.environment import ATTEMPT_VARIABLE
from oarlock_jobs.training.reports import Failed, Figures
from oarlock_workers.figures.reader import FigureReader
from oarlock_workers.scripts.script_order import ScriptOrder

_LAST_FIGURES_SECONDS = 60.0


class ScriptProcess:
    def __init__(self, order: ScriptOrder, folder: Path, log: Path) -> None:
        """Its other files go beside the worker's `log`."""
        self._exception_file = log.with_suffix(".exception")
        self._order = dataclasses.replace(order, exception_file=str(self._exception_file))
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        self._variables = {"PYTHONUNBUFFERED": "1", ATTEMPT_VARIABLE: str(order.attempt), figures.VARIABLE: ""}
        if order.is_restartable:
            # A vocabulary that is made from a set must come out the same in every attempt.
            self._variables["PYTHONHASHSEED"] = os.environ.get("PYTHONHASHSEED", str(order.seed))
        self._reader = None
        if order.replica == 0:
            self._reader = FigureReader(told := log.with_suffix(".figures"), log, order.metrics, order.steps_before)
            self._variables[figures.VARIABLE] = json.dumps([str(told), str(log)])

    def run(self) -> Failed | None:
        environment = os.environ | self._variables
        self._process = subprocess.Popen(
            self._order.command(), cwd=self._folder, env=environment, stdin=subprocess.DEVNULL, process_group=0
        )
        status = self._process.wait()
        if self._reader:
            self._reader.end(_LAST_FIGURES_SECONDS)
        if not status:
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

    def new_figures(self, is_last: bool) -> list[Figures]:
        if self._reader and is_last:
            self._reader.end(seconds=1)
        return self._reader.take() if self._reader else []
