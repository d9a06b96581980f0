"""A cluster on this machine, in a process of its own that ends with its client."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

import psutil

from oarlock._client import Client
from oarlock._connection import Connection
from oarlock._errors import ServiceError

_START_SECONDS = 120
_STOP_SECONDS = 30
_LONGEST_TOKEN = 4096


def server_command(**settings: Any) -> list[str]:
    # -P keeps the current directory off the path, so that no file of the user's can shadow a module.
    return [sys.executable, "-P", "-m", "oarlock_services", json.dumps(settings)]


def server_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "OARLOCK_TOKEN"}


def pipe_holding(token: str) -> int:
    """A descriptor from which the server reads its token. Its jobs could read its arguments and its environment."""
    if len(token) > _LONGEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise ServiceError(f"The token must be printable ASCII, of at most {_LONGEST_TOKEN} characters.")
    reading, writing = os.pipe()
    os.write(writing, token.encode())
    os.close(writing)
    os.set_inheritable(reading, True)
    return reading


def local(workers: int | None = None, device: str = "auto") -> Client:
    """Start Ray and a server here, and return their client. Closing it stops them and deletes their jobs.

    `device` is "cpu", "gpu", or "auto" for GPUs if there are any. `workers` defaults to one for each GPU, or two on
    the CPU. More workers than GPUs share the cards.
    """
    if workers is not None and not (type(workers) is int and workers > 0):
        raise ValueError(f"workers must be a positive whole number, not {workers!r}.")
    if device not in ("auto", "cpu", "gpu"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'gpu', not {device!r}.")
    token, state = secrets.token_urlsafe(32), Path(tempfile.mkdtemp(prefix="oarlock-"))
    lifeline, far_end = socket.socketpair()
    with far_end, tempfile.TemporaryFile() as log, open(pipe_holding(token)) as pipe:
        settings = {"listen": "127.0.0.1:0", "workers": workers, "device": device, "parent_socket": far_end.fileno()}
        # In a session of its own, Ctrl-C reaches the client alone, which then stops it in good order.
        process = subprocess.Popen(
            server_command(state=str(state), token_descriptor=pipe.fileno(), **settings),
            env=server_environment(),
            cwd=state,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[far_end.fileno(), pipe.fileno()],
            start_new_session=True,
        )
        far_end.close()
        stop = weakref.finalize(process, _stop, os.getpid(), process, lifeline, state)
        try:
            return Client(Connection(_address(lifeline, log), token), stop)
        except BaseException:
            stop()
            raise


def _address(lifeline: socket.socket, log: Any) -> str:
    lifeline.settimeout(_START_SECONDS)
    try:
        with lifeline.makefile("rb") as lines:
            answer = json.loads(lines.readline() or "{}")
    except TimeoutError:
        answer = {}
    if "address" in answer:
        return answer["address"]
    log.seek(0)
    raise ServiceError(
        answer.get("error") or f"The local server did not start:\n{log.read()[-4000:].decode(errors='replace')}"
    )


def _stop(owner: int, process: subprocess.Popen[bytes], lifeline: socket.socket, state: Path) -> None:
    if os.getpid() != owner:
        # A fork of the client inherits its exit handlers.
        return
    with contextlib.suppress(OSError):
        lifeline.shutdown(socket.SHUT_RDWR)
    lifeline.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_STOP_SECONDS)
    # Ray's agents can outlive it, and so can what a job started. All of them are in the server's session.
    stragglers = []
    for other in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                other.kill()
                stragglers.append(other)
    psutil.wait_procs(stragglers, timeout=2)
    process.poll()
    shutil.rmtree(state, ignore_errors=True)
