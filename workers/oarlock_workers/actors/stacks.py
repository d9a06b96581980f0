"""A worker's Python stacks, read from outside it. They have a file of their own, since the log may be full."""

import contextlib
import faulthandler
import os
import signal
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

_SIGNAL = signal.SIGUSR2
_ANSWER_SECONDS = 1.5
_LONGEST = 30_000


class Stacks(NamedTuple):
    text: str = ""
    has_crashed: bool = False
    """By itself, before it was asked."""


def offer_stacks(path: Path) -> None:
    """From now on, this process writes its stacks there if it crashes, or `read_stacks` asks for them."""
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.enable(file)
    faulthandler.register(_SIGNAL, file)
    os.mkfifo(_requests(path), 0o600)
    requests = os.open(_requests(path), os.O_RDWR)

    def answer() -> None:
        while os.read(requests, 1):
            faulthandler.dump_traceback(file)

    threading.Thread(target=answer, name="stacks", daemon=True).start()


def read_stacks(path: Path, pid: int, began: float) -> Stacks:
    """The process may be dead, stopped, busy or stuck. A stopped one is woken."""
    has_crashed = "Fatal Python error" in path.read_text(errors="replace")
    with contextlib.suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        if process.create_time() == began and process.status() != psutil.STATUS_ZOMBIE:
            _ask(process, path)
    return Stacks(path.read_text(errors="replace").partition("\nExtension modules:")[0][:_LONGEST], has_crashed)


def _ask(process: psutil.Process, path: Path) -> None:
    with open(os.open(_requests(path), os.O_WRONLY | os.O_NONBLOCK), "wb") as requests:
        requests.write(b"?")
    process.resume()
    # The signal's handler walks other threads' frames without the interpreter's lock, which mostly crashes a process
    # that is running Python. So it is kept for when compiled code holds the lock, and no frame moves.
    if not _is_written(path):
        process.send_signal(_SIGNAL)
        _is_written(path)


def _is_written(path: Path) -> bool:
    give_up, size = time.monotonic() + _ANSWER_SECONDS, 0
    while time.monotonic() < give_up and (not size or size != path.stat().st_size):
        size = path.stat().st_size
        time.sleep(0.1)
    return path.stat().st_size > 0


def _requests(path: Path) -> Path:
    return path.with_suffix(".requests")
