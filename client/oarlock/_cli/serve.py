"""`oarlock serve`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from oarlock._cli.conventions import become, device_option, without_traceback
from oarlock._defaults import DEFAULT_ADDRESS, default_state
from oarlock._local import pipe_holding, server_command, server_environment


def _limit(flag: str, field: str, default: float, unit: str, help: str, least: int = 1) -> Callable[[Any], Any]:
    """An option of `serve` that sets a field of the server's `Limits`."""
    return click.option(
        flag,
        f"limit_{field}",
        type=click.FloatRange(0, min_open=True) if unit == "SECONDS" else click.IntRange(least),
        metavar=unit,
        default=default,
        show_default=True,
        callback=lambda context, option, value: value << 20 if unit == "MIB" else value,
        help=help,
    )


@click.command()
@click.option("--listen", metavar="HOST:PORT", envvar="OARLOCK_ADDRESS", default=DEFAULT_ADDRESS, show_default=True)
@click.option(
    "--dashboard",
    metavar="HOST:PORT|off",
    help="Where the dashboard and /metrics are served.  [default: the port after that of --listen]",
)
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
@device_option
@click.option(
    "--max-workers", type=click.IntRange(1), help="With --ray: the cluster scales itself, up to this many workers."
)
@click.option(
    "--tls-cert", type=click.Path(exists=True, dir_okay=False), help="The server's certificate chain, as PEM."
)
@click.option("--tls-key", type=click.Path(exists=True, dir_okay=False), help="Its private key.")
@click.option("--allow-plaintext", is_flag=True, help="Listen beyond loopback, although nothing is encrypted.")
@click.option(
    "--pass-env",
    metavar="NAME",
    multiple=True,
    help="Let jobs have this variable of the server's. May be repeated, and may have * in it.",
)
@_limit("--grace", "grace_seconds", 30.0, "SECONDS", "From SIGTERM to SIGKILL, for a script that gives way.")
@_limit("--step-deadline", "step_seconds", 600.0, "SECONDS", "A step that takes longer counts as a lost worker.")
@_limit("--checkpoint-interval", "checkpoint_seconds", 300.0, "SECONDS", "Between a model job's checkpoints.")
@_limit("--max-retries", "retries", 3, "N", "After lost workers, with no new checkpoint between them.", least=0)
@_limit("--max-upload", "upload_bytes", 65536, "MIB", "For one job.")
@_limit("--max-log", "log_bytes", 32, "MIB", "For one job.")
@_limit("--max-nodes", "graph_nodes", 100_000, "N", "In a model job's graph.")
@_limit("--max-nesting", "graph_nesting", 16, "N", "Of control flow in a model job's graph.", least=0)
@_limit("--max-queue", "queued_jobs", 10_000, "N", "Jobs that wait.")
@_limit("--max-streams", "streams", 512, "N", "Of events, logs and downloads, open at once.")
def serve(state: Path, pass_env: Sequence[str], **settings: Any) -> None:
    """Run the service until it is stopped.

    Clients need its token: OARLOCK_TOKEN if that is set, or else the one in the state folder's file 'token'.

    \b
    oarlock serve --workers 4 --state /var/lib/oarlock
    oarlock serve --ray 10.0.0.5:6379
    """
    from oarlock._environment import standing_servers

    if settings["workers"] and settings["ray_address"]:
        raise click.UsageError("--workers starts a Ray of its own, so it cannot be combined with --ray.")
    if settings["max_workers"] and not settings["ray_address"]:
        raise click.UsageError("--max-workers is for a cluster that scales itself, so it needs --ray.")
    limits = {name.removeprefix("limit_"): settings.pop(name) for name in list(settings) if name.startswith("limit_")}
    with without_traceback():
        token = pipe_holding(os.environ.get("OARLOCK_TOKEN", "").strip())
    command = server_command(state=str(state), token_descriptor=token, limits=limits, **settings)
    become(command, standing_servers(server_environment(), pass_env))
