"""How a server is configured. The client passes these as JSON."""

import dataclasses
from collections.abc import Mapping
from typing import Any


class StartupError(Exception):
    """The server cannot start, for a reason that its user can mend."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServerSettings:
    state: str
    listen: str
    token_descriptor: int
    """A pipe with the token, or with nothing. Jobs could read an environment variable, even one that was unset."""
    dashboard: str | None = None
    """HOST:PORT or "off". By default, the port after `listen`'s. A server for `local()` has none."""
    workers: int | None = None
    ray_address: str | None = None
    max_workers: int | None = None
    device: str = "auto"
    tls_cert: str | None = None
    tls_key: str | None = None
    allow_plaintext: bool = False
    limits: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Fields of `Limits`."""
    parent_socket: int | None = None
    """For `local()`: the server reports its start on this descriptor, and stops when the other end closes."""
