"""The `oarlock` command."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from oarlock._defaults import DEFAULT_ADDRESS, default_state
from oarlock._errors import OarlockError
from oarlock._local import server_command

_device = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "gpu"]),
    default="auto",
    show_default=True,
    help="What workers compute on. 'auto' takes GPUs if there are any.",
)


@contextlib.contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except (OarlockError, OSError) as error:
        raise click.ClickException(str(error)) from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="oarlock")
def main() -> None:
    """Train MXNet models, with their Python custom operators, on many workers."""


@main.command()
@click.option("--workers", type=click.IntRange(1, 8), default=2, show_default=True, help="How many workers to start.")
@_device
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="digits-model",
    show_default=True,
    help="The folder to save the model in.",
)
def demo(workers: int, device: str, output: Path) -> None:
    """Train a small CNN, with a custom focal loss, on a local cluster."""
    from oarlock._demo import run_demo

    with _without_traceback():
        run_demo(workers, device, output)


@main.command()
@click.option("--listen", metavar="HOST:PORT", envvar="OARLOCK_ADDRESS", default=DEFAULT_ADDRESS, show_default=True)
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_state,
    show_default="~/.local/state/oarlock",
    help="The folder that jobs are kept in.",
)
@click.option(
    "--workers",
    type=click.IntRange(1),
    help="Start Ray here, with this many workers.  [default: one for each GPU, or 2]",
)
@click.option("--ray", "ray_address", metavar="ADDRESS", help="Use this Ray cluster, of which this host is a node.")
@_device
@click.option(
    "--step-deadline",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    default=600,
    show_default=True,
    help="A job fails if one step takes longer.",
)
@click.option(
    "--max-upload",
    type=click.IntRange(1),
    metavar="MIB",
    default=65536,
    show_default=True,
    help="The most that one job may upload.",
)
@click.option("--allow-plaintext", is_flag=True, help="Listen beyond loopback, although nothing is encrypted.")
def serve(state: Path, workers: int | None, ray_address: str | None, max_upload: int, **settings: object) -> None:
    """Run the service until it is stopped.

    Clients need its token: OARLOCK_TOKEN if that is set, or else the one in the state folder's file 'token'.
    """
    if workers and ray_address:
        raise click.UsageError("--workers starts a Ray of its own, so it cannot be combined with --ray.")
    command = server_command(
        state=str(state), workers=workers, ray_address=ray_address, max_upload_bytes=max_upload << 20, **settings
    )
    os.execv(command[0], command)


@main.command()
def doctor() -> None:
    """Report drivers, cards and libraries, and test each family of kernels."""
    from oarlock._doctor import run_doctor

    raise SystemExit(run_doctor())


@main.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option("--shards", type=click.IntRange(1))
@click.option("-m", "is_module", is_flag=True)
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(**settings: object) -> None:
    """Run an MXNet program."""
    os.execv(sys.executable, [sys.executable, "-P", "-m", "oarlock_workers.launcher", json.dumps(settings)])
