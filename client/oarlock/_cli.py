"""The `oarlock` command."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from oarlock._client import connect
from oarlock._defaults import DEFAULT_ADDRESS, default_state
from oarlock._errors import JobFailed, OarlockError
from oarlock._local import pipe_holding, server_command, server_environment

_device = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "gpu"]),
    default="auto",
    show_default=True,
    help="What workers compute on. 'auto' takes GPUs if there are any.",
)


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
    "--max-workers", type=click.IntRange(1), help="With --ray: the cluster scales itself, up to this many workers."
)
@click.option(
    "--tls-cert", type=click.Path(exists=True, dir_okay=False), help="The server's certificate chain, as PEM."
)
@click.option("--tls-key", type=click.Path(exists=True, dir_okay=False), help="Its private key.")
@click.option("--allow-plaintext", is_flag=True, help="Listen beyond loopback, although nothing is encrypted.")
@_limit("--step-deadline", "step_seconds", 600.0, "SECONDS", "A step that takes longer counts as a lost worker.")
@_limit("--checkpoint-interval", "checkpoint_seconds", 300.0, "SECONDS", "Between a model job's checkpoints.")
@_limit("--max-retries", "retries", 3, "N", "After lost workers, with no new checkpoint between them.", least=0)
@_limit("--max-upload", "upload_bytes", 65536, "MIB", "For one job.")
@_limit("--max-log", "log_bytes", 32, "MIB", "For one job.")
@_limit("--max-nodes", "graph_nodes", 100_000, "N", "In a model job's graph.")
@_limit("--max-nesting", "graph_nesting", 16, "N", "Of control flow in a model job's graph.", least=0)
@_limit("--max-queue", "queued_jobs", 10_000, "N", "Jobs that wait.")
@_limit("--max-streams", "streams", 512, "N", "Of events, logs and downloads, open at once.")
def serve(state: Path, **settings: Any) -> None:
    """Run the service until it is stopped.

    Clients need its token: OARLOCK_TOKEN if that is set, or else the one in the state folder's file 'token'.
    """
    if settings["workers"] and settings["ray_address"]:
        raise click.UsageError("--workers starts a Ray of its own, so it cannot be combined with --ray.")
    if settings["max_workers"] and not settings["ray_address"]:
        raise click.UsageError("--max-workers is for a cluster that scales itself, so it needs --ray.")
    limits = {name.removeprefix("limit_"): settings.pop(name) for name in list(settings) if name.startswith("limit_")}
    with _without_traceback():
        token = pipe_holding(os.environ.get("OARLOCK_TOKEN", "").strip())
    command = server_command(state=str(state), token_descriptor=token, limits=limits, **settings)
    os.execve(command[0], command, server_environment())


@main.command()
def doctor() -> None:
    """Report drivers, cards and libraries, and test each family of kernels."""
    from oarlock._doctor import run_doctor

    raise SystemExit(run_doctor())


def _script_command(function: Callable[..., None]) -> click.Command:
    """What `run` and `submit` share. Whatever follows the script is the script's own."""
    shared = [
        click.option("--workers", type=click.IntRange(1), help="How many workers a Module's contexts are dealt over."),
        click.option(
            "--shards", type=click.IntRange(1), help="How many GPUs the script is shown.  [default: its workers]"
        ),
        click.option(
            "--replicas", type=click.IntRange(1), default=1, help="Run this many copies, with a dist_sync kvstore."
        ),
        click.option("--stop-at-nan", is_flag=True, help="Fail at the first NaN or infinity, and name its node."),
        click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module's name, as for python -m."),
        click.argument("script"),
        click.argument("arguments", nargs=-1, type=click.UNPROCESSED),
    ]
    for decorate in reversed(shared):
        function = decorate(function)
    return main.command(context_settings={"allow_interspersed_args": False})(function)


@_script_command
@_device
@click.option(
    "--step-deadline",
    "deadline",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    default=600,
    show_default=True,
    help="The longest that one worker waits for another.",
)
@click.option(
    "--profile", type=click.Path(dir_okay=False), help="Time each node: print a table, and write a Chrome trace here."
)
def run(**settings: Any) -> None:
    """Run an MXNet program here, as python would, with `import mxnet` giving Oarlock.

    \b
    oarlock run train.py --lr 0.1
    oarlock run --workers 2 train.py --gpus 0,1
    """
    if not settings["is_module"] and not os.path.exists(settings["script"]):
        raise click.ClickException(f"There is no script {settings['script']}.")
    os.execv(sys.executable, [sys.executable, "-P", "-m", "oarlock_workers.launcher", json.dumps(settings)])


@_script_command
@click.option("--name", default="", help="A name for people.")
@click.option("--priority", type=int, default=0, help="Higher starts first.")
@click.option(
    "--code-dir", type=click.Path(file_okay=False), help="The folder to upload and run in.  [default: this one]"
)
@click.option(
    "--output", type=click.Path(file_okay=False), help="Download the files that the script wrote into this folder."
)
@click.option("--detach", is_flag=True, help="Print the job's id, and do not wait for it.")
def submit(output: str | None, detach: bool, **job_settings: Any) -> None:
    """Run an MXNet program on the service at OARLOCK_ADDRESS, and show its output until it ends."""
    if detach and output:
        raise click.UsageError("--output needs the job to end, so it cannot be combined with --detach.")
    with _without_traceback(), connect() as client:
        job = client.submit_script(**job_settings)
        click.echo(job.id if detach else f"Submitted job {job.id}. It goes on if you leave.", err=not detach)
        if detach:
            return
        for line in job.logs(follow=True):
            click.echo(line if line.worker else line.text)
        try:
            job.wait(progress=False)
        except JobFailed as failure:
            raise click.ClickException(failure.message) from None
        finally:
            if output:
                with contextlib.suppress(JobFailed):
                    click.echo(f"Saved {len(job.download(output))} file(s) in {output}", err=True)
