"""`oarlock doctor`: what is installed, and whether the kernels work here."""

import importlib.metadata
import platform
import subprocess
import sys

import click

_PACKAGES = ("oarlock", "numpy", "numba", "ray", "grpcio")
_DEADLINE_SECONDS = 900


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def run_doctor() -> int:
    click.echo(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    click.echo(", ".join(f"{package} {_version(package)}" for package in _PACKAGES))
    # In a process of its own, so that a kernel that crashes or hangs is reported too.
    try:
        status = subprocess.run(
            [sys.executable, "-P", "-m", "oarlock_engine.selftest"], timeout=_DEADLINE_SECONDS
        ).returncode
    except subprocess.TimeoutExpired:
        raise click.ClickException(f"The check after the last one shown hung for {_DEADLINE_SECONDS} s.") from None
    if status < 0:
        raise click.ClickException(f"The check after the last one shown crashed, with signal {-status}.")
    return status
