"""Keeping a Ray that we start ourselves on this host. Nothing here imports Ray until the environment is ready."""

import os
import secrets
import tempfile
from pathlib import Path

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
    # Despite its name, this keeps every socket on loopback on Linux too.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # At Ray's default of 15, any other busy process on the host starves the workers.
    os.environ.setdefault("RAY_worker_niceness", "0")
    os.environ.setdefault("RAY_raylet_start_wait_time_s", "120")
    os.environ["RAY_TMPDIR"] = str(temp_folder)
    # Other users of this host can reach loopback. Given no token, Ray would write one into the home folder.
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    _disable_dashboard()


def _disable_dashboard() -> None:
    """Even with statistics off, the dashboard process asks cloud metadata addresses where it is. No option stops it."""
    from ray._private.node import Node

    if not hasattr(Node, "start_api_server"):
        raise RuntimeError("This version of Ray cannot be kept from contacting outside addresses. Install ray==2.61.*.")
    Node.start_api_server = lambda self, **options: None  # type: ignore[method-assign]
