"""A process that serves this one, and ends with it."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import psutil

from oarlock._errors import ServiceError

_ANSWER_SECONDS = 120
_STOP_SECONDS = 30


class Child:
    """It answers in lines of JSON on its lifeline, and stops once every holder of our end has closed that."""

    def __init__(
        self,
        title: str,
        command: Callable[[Path, int], list[str]],
        environment: Mapping[str, str],
        descriptors: Sequence[int] = (),
    ) -> None:
        """`command` is given an empty folder that lasts as long as the child, and its end of the lifeline."""
        self._title = title
        folder, self._log = Path(tempfile.mkdtemp(prefix="oarlock-")), tempfile.TemporaryFile()  # noqa: SIM115
        self.lifeline, far_end = socket.socketpair()
        self.lifeline.settimeout(_ANSWER_SECONDS)
        with far_end:
            # In a session of its own, Ctrl-C reaches the client alone, which then stops it in good order.
            process = subprocess.Popen(
                command(folder, far_end.fileno()),
                env=environment,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[far_end.fileno(), *descriptors],
                start_new_session=True,
            )
        self.stop = weakref.finalize(process, _stop, os.getpid(), process, self.lifeline, self._log, folder)

    def ask(self, **request: Any) -> dict[str, Any]:
        if not self.stop.alive:
            raise ServiceError(f"{self._title} has been stopped.")
        with contextlib.suppress(OSError):
            self.lifeline.sendall(json.dumps(request).encode() + b"\n")
        return self.answer("did not answer")

    def answer(self, otherwise: str = "did not start") -> dict[str, Any]:
        try:
            with self.lifeline.makefile("rb") as lines:
                line = lines.readline()
        except OSError:
            line = b""
        if not line:
            size = os.fstat(self._log.fileno()).st_size
            said = os.pread(self._log.fileno(), 4000, max(size - 4000, 0)).decode(errors="replace")
            raise ServiceError(f"{self._title} {otherwise}:\n{said}")
        if "error" in (answer := json.loads(line)):
            raise ServiceError(answer["error"])
        return answer


def _stop(owner: int, process: subprocess.Popen[bytes], lifeline: socket.socket, log: IO[bytes], folder: Path) -> None:
    if os.getpid() != owner:
        # A fork of the client inherits its exit handlers.
        return
    with contextlib.suppress(OSError):
        lifeline.shutdown(socket.SHUT_RDWR)
    lifeline.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_SECONDS)
    # Ray's agents can outlive it, and so can what a job started. All of them are in the child's session.
    stragglers = []
    for other in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                other.kill()
                stragglers.append(other)
    psutil.wait_procs(stragglers, timeout=2)
    process.poll()
    log.close()
    shutil.rmtree(folder, ignore_errors=True)
