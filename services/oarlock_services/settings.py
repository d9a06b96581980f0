"""How a server is configured. The client passes these as JSON, and the token in `OARLOCK_TOKEN`."""

import dataclasses


class StartupError(Exception):
    """The server cannot start, for a reason that its user can mend."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServerSettings:
    state: str
    listen: str
    workers: int | None = None
    ray_address: str | None = None
    device: str = "auto"
    allow_plaintext: bool = False
    step_deadline: float = 600
    max_upload_bytes: int = 64 * 2**30
    parent_socket: int | None = None
    """For `local()`: the server reports its start on this descriptor, and stops when the other end closes."""
