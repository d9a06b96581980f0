"""`oarlock jobs`, `status`, `logs` and `watch`: the commands that change nothing."""

import itertools

import click

from oarlock import _records
from oarlock._cli import json_form, tables
from oarlock._cli.conventions import CommandError, Exit, address_option, connected, json_option, print_log_line
from oarlock._errors import ServiceError
from oarlock._job import Job

_STATES = ("queued", "starting", "running", *_records.ENDED_STATES)
_ROWS = 30


@click.command()
@click.option("--state", "states", type=click.Choice(_STATES), multiple=True, help="Only these. May be repeated.")
@click.option(
    "-n", "--limit", type=click.IntRange(1, 2**31), help=f"The most to list.  [default: {_ROWS}; with --json, all]"
)
@click.option("-a", "--all", "lists_all", is_flag=True, help="List them all.")
@json_option
@address_option
def jobs(states: tuple[str, ...], limit: int | None, lists_all: bool, as_json: bool, address: str | None) -> None:
    """List the jobs, the newest first.

    \b
    oarlock jobs --state queued --state running
    oarlock jobs --json | jq -r '.[] | select(.name == "sweep") | .id'
    """
    if limit and lists_all:
        raise click.UsageError("--limit cannot be combined with --all.")
    most = limit or (None if lists_all or as_json else _ROWS)
    with connected(address) as client:
        wanted = (job for job in map(_records.job_status, client._listing()) if not states or job.state in states)
        found = list(itertools.islice(wanted, most))
        is_cut_unasked = not limit and next(wanted, None) is not None
    if as_json:
        json_form.echo([json_form.summary(job) for job in found])
    elif found:
        tables.print_jobs(found)
    else:
        click.echo(f"There are no {' or '.join(states)}{' ' * bool(states)}jobs.", err=True)
    if is_cut_unasked:
        click.echo(f"These are the newest {most}. --all lists the rest too.", err=True)


@click.command()
@click.argument("job")
@json_option
@address_option
def status(job: str, as_json: bool, address: str | None) -> None:
    """Show how far a job is, what it waits for, or why it failed.

    \b
    oarlock status 3f2a
    oarlock status 3f2a --json | jq .last_epoch.metrics
    """
    with connected(address) as client:
        found = client.job(job).status()
    if as_json:
        json_form.echo(json_form.status(found))
    else:
        tables.print_status(found)


@click.command()
@click.argument("job")
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("-n", "--tail", type=click.IntRange(0, 2**31), metavar="N", help="Start with the last N lines.")
@json_option
@address_option
def logs(job: str, follow: bool, tail: int | None, as_json: bool, address: str | None) -> None:
    """Print what a job's workers have printed.

    Lines from any worker but the first start with its number.

    \b
    oarlock logs 3f2a | grep Validation
    oarlock logs -f -n 20 3f2a
    """
    with connected(address) as client:
        for line in client.job(job).logs(follow, tail):
            if as_json:
                json_form.echo(json_form.log_line(line))
            else:
                print_log_line(line)


@click.command()
@click.argument("job")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="SECONDS",
    help="Give up after this long, with status 124.",
)
@json_option
@address_option
def watch(job: str, timeout: float | None, as_json: bool, address: str | None) -> None:
    """Follow a job to its end, with its progress, speed, time left and metrics.

    The exit status is 0 if it succeeded, and 1 if it failed or was cancelled. Ctrl-C leaves it running.

    \b
    oarlock watch 3f2a && oarlock download 3f2a model
    oarlock watch --json 3f2a | jq 'select(.type == "epoch")'
    """
    with connected(address) as client:
        follow_to_the_end(client.job(job), timeout, as_json)


def follow_to_the_end(job: Job, timeout: float | None = None, as_json: bool = False) -> None:
    try:
        with job._detaching():
            if as_json:
                job._follow(lambda at, event: json_form.echo(json_form.event(at, event)), timeout)
            else:
                with job._display(stderr=False) as display:
                    job._follow(display.show, timeout)
    except ServiceError:
        # A server that is late raises a TimeoutError too.
        raise
    except TimeoutError as error:
        raise CommandError(str(error), Exit.TIMED_OUT) from None
    job._succeeded()
    if not as_json:
        click.echo(f"Job {job.id} succeeded.")
