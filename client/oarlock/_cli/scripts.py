"""`oarlock run` and `oarlock submit`: an MXNet program, here or on the service."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from oarlock._cli import json_form
from oarlock._cli.conventions import (
    CommandError,
    address_option,
    become,
    connected,
    device_option,
    overwrite_option,
    print_log_line,
)
from oarlock._errors import JobFailed
from oarlock._job import Job
from oarlock_proto.v1 import training_pb2 as pb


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
    return click.command(context_settings={"allow_interspersed_args": False})(function)


@_script_command
@device_option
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
    become([sys.executable, "-P", "-m", "oarlock_workers.scripts.launcher", json.dumps(settings)], os.environ)


def _variables(context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    variables = {}
    for name, has_value, value in (each.partition("=") for each in given):
        if not has_value and name not in os.environ:
            raise click.BadParameter(f"{name[:80]} is not set here. Set it, or give NAME=VALUE.")
        variables[name] = value if has_value else os.environ[name]
    return variables


def _patterns(context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    patterns = {}
    for name, has_pattern, pattern in (each.partition("=") for each in given):
        if not has_pattern or name in patterns:
            raise click.BadParameter("Give each name once, with its pattern, as in 'loss=loss: (\\S+)'.")
        patterns[name] = pattern
    return patterns


@_script_command
@click.option(
    "--restartable",
    is_flag=True,
    help="Give way, and outlive a lost worker or server, by starting again among the script's stored files.",
)
@click.option(
    "--env",
    metavar="NAME[=VALUE]",
    multiple=True,
    callback=_variables,
    help="A variable for the job, by default with the value that it has here. May be repeated.",
)
@click.option(
    "--metric",
    "metrics",
    metavar="NAME=REGEX",
    multiple=True,
    callback=_patterns,
    help="A figure to find in the script's output, by a pattern with a group around the number. May be repeated.",
)
@click.option("--requirements", metavar="FILE", help="A pip requirements file, to install for the job.")
@click.option("--name", default="", help="A name for people.")
@click.option("--priority", type=int, default=0, help="Higher starts first.")
@click.option(
    "--code-dir", type=click.Path(file_okay=False), help="The folder to upload and run in.  [default: this one]"
)
@click.option(
    "--output", type=click.Path(file_okay=False), help="Download the files that the script wrote into this folder."
)
@overwrite_option
@click.option("--detach", is_flag=True, help="Print the job's id, and do not wait for it.")
@click.option("--json", "as_json", is_flag=True, help="Print the job as JSON, and do not wait for it.")
@address_option
def submit(
    output: str | None, overwrite: bool, detach: bool, as_json: bool, address: str | None, **job_settings: Any
) -> None:
    """Run an MXNet program on the server, and show its output until it ends.

    Options go before SCRIPT: whatever follows it is the script's own.

    The exit status is 0 if it succeeded, and 1 if it failed or was cancelled. Ctrl-C leaves it running.

    \b
    oarlock submit --workers 2 --output results train.py --gpus 0,1
    oarlock submit --detach --name baseline train.py
    """
    if (detach or as_json) and output:
        raise click.UsageError("--output needs the job to end, so it cannot be combined with --detach or --json.")
    default_shards(job_settings)
    with connected(address) as client:
        job = client.submit_script(**job_settings)
        if as_json:
            json_form.echo(json_form.status(job.status()))
        elif detach:
            click.echo(job.id)
        else:
            click.echo(f"Submitted job {job.id}. It goes on if you leave.", err=True)
            see_through(job, 0, output, overwrite)


def default_shards(job_settings: dict[str, Any]) -> None:
    if job_settings["shards"] is None:
        from oarlock_mx._visible_cards import cards_in_environment

        # It never leaves a worker without a context: on a laptop, the variable may be meant for other programs.
        if (named := cards_in_environment() or 0) >= (job_settings["workers"] or 1):
            job_settings["shards"] = named


def see_through(job: Job, earlier_log: int, output: str | None = None, overwrite: bool = False) -> None:
    """Show a script's output, from after that chunk of its log, until it ends."""
    from oarlock._display import QueuePoller

    poller = QueuePoller(job._status_now, lambda line: click.echo(line, err=True), has_events=False)
    with job._detaching(), poller:
        for line in job._lines(pb.StreamLogsRequest(job_id=job.id, after=earlier_log, follow=True)):
            print_log_line(line)
    if output:
        with job._detaching(), contextlib.suppress(JobFailed):
            count = len(job.download(output, overwrite=overwrite))
            click.echo(f"Saved {count} file{'s' * (count != 1)} in {output}", err=True)
    try:
        job._succeeded()
    except JobFailed as failure:
        # Its traceback has just been shown, in the log.
        raise CommandError(failure.message) from None
