"""`oarlock cancel`, `resume`, `download` and `delete`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from oarlock import _text
from oarlock._cli import json_form
from oarlock._cli.conventions import CommandError, Exit, address_option, connected, json_option, overwrite_option
from oarlock._cli.inspection import follow_to_the_end
from oarlock._cli.scripts import see_through
from oarlock._client import Client
from oarlock._job import Job
from oarlock._records import ENDED_STATES

_jobs_argument = click.argument("jobs", metavar="JOB...", nargs=-1, required=True)


def _found(client: Client, ids: Sequence[str]) -> list[Job]:
    """All are found before any is touched, so that a wrong id changes nothing."""
    return list({job.id: job for job in map(client.job, ids)}.values())


@click.command()
@_jobs_argument
@json_option
@address_option
def cancel(jobs: Sequence[str], as_json: bool, address: str | None) -> None:
    """Stop jobs, and free their workers.

    A job keeps its last checkpoint or its files, to be resumed or downloaded. A job that has ended stays as it is.

    \b
    oarlock cancel 3f2a 9c41
    """
    with connected(address) as client:
        found = [(job, job.status().state) for job in _found(client, jobs)]
        # Those that wait go first, or they would start on the workers that the others free.
        after = {job.id: job.cancel() for job, state in sorted(found, key=lambda pair: pair[1] != "queued")}
    if as_json:
        json_form.echo([json_form.status(after[job.id]) for job, _ in found])
    for job, before in found:
        if (state := after[job.id].state) not in ENDED_STATES:
            raise CommandError(f"Job {job.id} was told to stop, but is still {state}.", Exit.TIMED_OUT)
        if not as_json:
            is_news = state == "cancelled" and before != state
            click.echo(f"Cancelled job {job.id}." if is_news else f"Job {job.id} had already ended: {state}.")


class _NotingDashes(click.Command):
    """A bare `--` asks for no arguments, and click would drop it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        before_dashes = args[: args.index("--")] if "--" in args else []
        rest = super().parse_args(ctx, args)
        ctx.meta["has_dashes"] = ctx.params.get("job") in before_dashes
        return rest


@click.command(cls=_NotingDashes)
@click.argument("job")
@click.argument("arguments", metavar="[-- ARGUMENTS...]", nargs=-1)
@click.option("--epochs", type=click.IntRange(1), metavar="N", help="A model job's, with those already trained.")
@click.option("--restartable/--no-restartable", default=None, help="For a script, as in submit.")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Up to the job's shards.")
@click.option("--min-workers", type=click.IntRange(1), metavar="N", help="The fewest that it may run on.")
@click.option("--priority", type=int, metavar="N", help="Higher starts first.")
@click.option("--detach", is_flag=True, help="Print the job's id, and do not wait for it.")
@click.option("--json", "as_json", is_flag=True, help="Print the job as JSON, and do not wait for it.")
@address_option
def resume(
    job: str, arguments: Sequence[str], detach: bool, as_json: bool, address: str | None, **changes: Any
) -> None:
    """Go on with a job that has ended, and watch it.

    A model job goes on from its last checkpoint. A script starts again among its stored files, and what follows `--`
    replaces all its arguments. What is not given stays as it was.

    \b
    oarlock resume 3f2a
    oarlock resume 3f2a --epochs 20 --workers 2 --detach
    oarlock resume 9c41 -- --load-epoch 12 --num-epochs 20
    """
    if not (has_dashes := click.get_current_context().meta["has_dashes"]) and arguments:
        raise click.UsageError("resume takes one job. A script's new arguments go after `--`.")
    with connected(address) as client:
        resumed = client.job(job)
        earlier_log = resumed._end_of_log() if not (as_json or detach) and resumed._fetch().kind == "script" else None
        resumed.resume(arguments=arguments if has_dashes else None, **changes)
        if as_json:
            json_form.echo(json_form.status(resumed.status()))
        elif detach:
            click.echo(resumed.id)
        elif earlier_log is not None:
            see_through(resumed, earlier_log)
        else:
            follow_to_the_end(resumed)


@click.command()
@click.argument("job")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), required=False)
@overwrite_option
@json_option
@address_option
def download(job: str, folder: Path | None, overwrite: bool, as_json: bool, address: str | None) -> None:
    """Save a job's model, its last checkpoint, or what its script wrote. It need not have ended.

    FOLDER is the job's id unless you give one. The files' paths are printed.

    \b
    oarlock download 3f2a model
    """
    with connected(address) as client:
        found = client.job(job)
        status = found.status()
        if not status.files:
            when = f"Its state is {status.state}." if status.state in ENDED_STATES else f"It is still {status.state}."
            raise CommandError(f"Job {status.id} has no files. {when}", Exit.REFUSED)
        paths = found._save(found._fetch(with_files=True), folder or Path(status.id), overwrite)
    if status.kind == "model" and all(found._is_for_tensorboard(name) for name in status.files):
        has = "left" if status.ended_at else "has"
        click.echo(f"Job {status.id} {has} no model and no checkpoint, only its curves for TensorBoard.", err=True)
    elif status.state != "succeeded":
        click.echo(f"The state of job {status.id} is {status.state}, so these are not its final files.", err=True)
    if as_json:
        json_form.echo([{"path": str(path), "bytes": path.stat().st_size} for path in paths])
    else:
        click.echo("\n".join(_text.safe_line(str(path)) for path in paths))


@click.command()
@_jobs_argument
@json_option
@address_option
def delete(jobs: Sequence[str], as_json: bool, address: str | None) -> None:
    """Remove jobs that have ended, with their logs and files, for good.

    \b
    oarlock delete 3f2a 9c41
    oarlock jobs --state failed --json | jq -r '.[].id' | xargs -r oarlock delete
    """
    with connected(address) as client:
        found = _found(client, jobs)
        if unended := [job.id for job in found if job.status().state not in ENDED_STATES]:
            raise CommandError(f"Nothing was deleted. Cancel these first: {' '.join(unended)}", Exit.REFUSED)
        for job in found:
            job.delete()
            if not as_json:
                click.echo(f"Deleted job {job.id}.")
    if as_json:
        json_form.echo([{"id": job.id} for job in found])
