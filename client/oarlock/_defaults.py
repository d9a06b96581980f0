"""Where a server is, and keeps its jobs, when nobody says."""

import os
from pathlib import Path

DEFAULT_ADDRESS = "127.0.0.1:7270"


def default_address() -> str:
    return os.environ.get("OARLOCK_ADDRESS") or DEFAULT_ADDRESS


def default_state() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "oarlock"
