"""A cluster on this machine, in a process of its own that ends with its client."""

import json
import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock._child import Child
from oarlock._client import Client
from oarlock._connection import Connection
from oarlock._errors import ServiceError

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
    if workers is not None:
        require_positive("workers", workers)
    if device not in ("auto", "cpu", "gpu"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'gpu', not {device!r}.")
    return start_server({}, (), workers=workers, device=device)


def require_positive(name: str, count: object) -> None:
    if not (type(count) is int and count > 0):
        raise ValueError(f"{name} must be a positive whole number, not {count!r}.")


def start_server(environment: Mapping[str, str], descriptors: Sequence[int], **settings: Any) -> Client:
    """On loopback, with a token and a state folder of its own. Closing the client stops it."""
    token = secrets.token_urlsafe(32)
    with open(pipe_holding(token)) as pipe:
        settings |= {"listen": "127.0.0.1:0", "dashboard": "off", "token_descriptor": pipe.fileno()}
        server = Child(
            "The local server",
            lambda state, lifeline: server_command(state=str(state), parent_socket=lifeline, **settings),
            server_environment() | dict(environment),
            [pipe.fileno(), *descriptors],
        )
    try:
        return Client(Connection(server.answer()["address"], token), server.stop)
    except BaseException:
        server.stop()
        raise
