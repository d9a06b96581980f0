"""Keeping a Ray that we start ourselves on this host. Nothing here imports Ray until the environment is ready."""

import os
import secrets
import tempfile
from pathlib import Path

from oarlock_workers.cluster import ray_internals

_LONGEST_TEMP_PATH = 40
"""Ray puts sockets deep under its folder, and a socket's path is capped at 107 bytes."""


def make_temp_folder(preferred_parent: Path) -> Path:
    short_enough = len(os.fsencode(preferred_parent)) + len("/ray-12345678") <= _LONGEST_TEMP_PATH
    if short_enough:
        return Path(tempfile.mkdtemp(prefix="ray-", dir=preferred_parent))
    return Path(tempfile.mkdtemp(prefix="oarlock-ray-", dir="/tmp"))


def prepare_environment(temp_folder: Path | None) -> None:
    """Call this before Ray is imported: with a folder if this process will start Ray, and with None if it joins one."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, Ray would otherwise rebuild the workers' environment, and calls can hang.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    if temp_folder is None:
        return
    # Ray forks to start its processes, and gRPC's fork handlers now and then crash the child before it can exec.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ["RAY_TMPDIR"] = str(temp_folder)
    # Other users of this host can reach loopback. Given no token, Ray would write one into the home folder.
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    ray_internals.configure_for_one_host()
    ray_internals.disable_dashboard()
