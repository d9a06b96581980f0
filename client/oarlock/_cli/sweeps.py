"""`oarlock sweep`, which starts one, and `oarlock sweeps`, for those that the server has."""

import contextlib
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import click

from oarlock._cli import json_form, scripts, tables
from oarlock._cli.conventions import CommandError, Exit, address_option, connected, json_option
from oarlock._client import Client
from oarlock._errors import ServiceError
from oarlock._sweep import Sweep, require_success, sweep_status

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\.\.({_NUMBER})(?::(.*))?")
_COMMA = re.compile(r"(?<!\\),")
_sweeps_argument = click.argument("ids", metavar="SWEEP...", nargs=-1, required=True)


def _vary(context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    from oarlock._sweep_plan import Range, Typed

    varied: dict[str, Any] = {}
    for name, _, values in (each.partition("=") for each in given):
        if not values:
            raise click.BadParameter(f"{name[:80]!r} has no values. Write such as lr=0.1,0.3 or lr=0.001..0.1:log.")
        if name in varied:
            raise click.BadParameter(f"{name[:80]} is varied twice. Put commas between its values.")
        if not (match := _RANGE.fullmatch(values)):
            texts = [text.replace("\\,", ",") for text in _COMMA.split(values)]
            varied[name] = [Typed(text, _plain(text)) for text in texts]
            continue
        low, high, kinds = match[1], match[2], set(match[3].split(":") if match[3] else ())
        if not kinds <= {"log", "int"}:
            raise click.BadParameter(f"A range ends with :log, :int or :int:log, and not with :{match[3][:80]}.")
        if not kinds and not any(mark in low + high for mark in ".eE"):
            raise click.BadParameter(
                f"Write {name}={values}:int for whole numbers, or {name}={low}.0..{high}.0 for any numbers."
            )
        varied[name] = Range(float(low), float(high), log="log" in kinds, integer="int" in kinds)
    return varied


def _plain(text: str) -> Any:
    """What JSON shows: a number if it is written as one, so not for "007"."""
    with contextlib.suppress(ValueError):
        number = json.loads(re.sub(r"^(-?)\.", r"\g<1>0.", text)) if re.fullmatch(_NUMBER, text) else math.nan
        if abs(number) < (2**63 if isinstance(number, int) else math.inf):
            return number
    return text


@click.command(context_settings=scripts.submit.context_settings)
@click.option(
    "--vary",
    metavar="NAME=VALUES",
    multiple=True,
    required=True,
    callback=_vary,
    help="A list, A,B,C; or a range, LOW..HIGH, which may end with :log, :int or both. May be repeated.",
)
@click.option("--minimize", metavar="FIGURE", help="The best trial is the one that ends with the lowest of this.")
@click.option("--maximize", metavar="FIGURE", help="Or with the highest.")
@click.option("--trials", type=click.IntRange(1), metavar="N", help="[default: the whole grid; with a range, 20]")
@click.option("--parallel", type=click.IntRange(1), metavar="N", help="Trials at once.  [default: as many as fit]")
@click.option("--seed", "sweep_seed", type=click.IntRange(0), default=0, metavar="N", help="For the choice of values.")
@click.option("--stop-early", is_flag=True, help="Cancel trials that are doing worse than the median.")
@click.option("--stop-after", type=click.IntRange(1), metavar="N", help="The same, from this epoch or step on.")
@click.option("--output", type=click.Path(file_okay=False), help="Download the best trial's files into this folder.")
@click.option("--detach", is_flag=True, help="Print the sweep's id, and do not wait for it.")
@click.option("--json", "as_json", is_flag=True, help="Print the sweep as JSON when it has ended.")
def sweep(
    script: str, output: str | None, overwrite: bool, detach: bool, as_json: bool, address: str | None, **settings: Any
) -> None:
    """Run an MXNet program on the server with many values, and find the best.

    In the script's arguments, {NAME} stands for a trial's value. Options go before SCRIPT, and those of `submit` hold
    for each trial.

    The exit status is 0 if there is a best trial, and 1 if the sweep failed or was cancelled. Ctrl-C leaves it running.

    \b
    oarlock sweep --vary lr=0.1,0.3,0.9 --minimize loss train.py --lr {lr}
    oarlock sweep --vary lr=1e-4..1:log --vary depth=2..6:int --trials 30 \\
        --maximize accuracy --stop-early train.py --lr {lr} --depth {depth}
    """
    if (settings["minimize"] is None) == (settings["maximize"] is None):
        raise click.UsageError("Give either --minimize FIGURE or --maximize FIGURE, before the script.")
    if detach and output:
        raise click.UsageError("--output needs the sweep to end, so it cannot be combined with --detach.")
    scripts.default_shards(settings)
    with connected(address) as client:
        started = client.sweep(script, **settings)
        if detach:
            json_form.echo(json_form.sweep(started.status())) if as_json else click.echo(started.id)
        else:
            click.echo(f"Submitted sweep {started.id}. It goes on if you leave.", err=True)
            _see_through(started, as_json, output=output, overwrite=overwrite)


# Taken from `submit` itself, so that the two never differ.
sweep.params += [each for each in scripts.submit.params if each.name not in {own.name for own in sweep.params}]


def _see_through(
    found: Sweep, as_json: bool, timeout: float | None = None, output: str | None = None, overwrite: bool = False
) -> None:
    try:
        ended = found._follow(lambda line: click.echo(line, err=True), timeout)
    except ServiceError:
        # A server that is late raises a TimeoutError too.
        raise
    except TimeoutError as error:
        raise CommandError(str(error), Exit.TIMED_OUT) from None
    json_form.echo(json_form.sweep(ended)) if as_json else tables.print_trials(ended)
    require_success(ended)
    if output and ended.best:
        if ended.best.job is None:
            raise CommandError("The best trial's job was deleted, so it has no files.", Exit.REFUSED)
        count = len(ended.best.job.download(output, overwrite=overwrite))
        click.echo(f"Saved {count} file{'s' * (count != 1)} in {output}", err=True)


def _found(client: Client, ids: Sequence[str]) -> list[Sweep]:
    """All are found before any is touched, so that a wrong id changes nothing."""
    return list({each.id: each for each in map(client.find_sweep, ids)}.values())


@click.group(invoke_without_command=True)
@json_option
@address_option
@click.pass_context
def sweeps(context: click.Context, as_json: bool, address: str | None) -> None:
    """List, show, watch, cancel and delete sweeps.

    \b
    oarlock sweeps
    oarlock sweeps status 7be0
    """
    if context.invoked_subcommand is None:
        context.invoke(list_, as_json=as_json, address=address)
    else:
        context.default_map = {context.invoked_subcommand: {"as_json": as_json, "address": address}}


@sweeps.command("list")
@json_option
@address_option
def list_(as_json: bool, address: str | None) -> None:
    """List the sweeps, the newest first."""
    with connected(address) as client:
        found = [sweep_status(each, client._connection) for each in client._sweep_listing()]
    if as_json:
        json_form.echo([*map(json_form.sweep_summary, found)])
    elif found:
        tables.print_sweeps(found)
    else:
        click.echo("There are no sweeps.", err=True)


@sweeps.command()
@click.argument("id", metavar="SWEEP")
@json_option
@address_option
def status(id: str, as_json: bool, address: str | None) -> None:
    """Show a sweep's trials, and the best so far."""
    with connected(address) as client:
        found = client.find_sweep(id).status()
    json_form.echo(json_form.sweep(found)) if as_json else tables.print_sweep(found)


@sweeps.command()
@click.argument("id", metavar="SWEEP")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="SECONDS",
    help="Give up after this long, with status 124.",
)
@json_option
@address_option
def watch(id: str, timeout: float | None, as_json: bool, address: str | None) -> None:
    """Follow a sweep to its end, as `oarlock sweep` does."""
    with connected(address) as client:
        _see_through(client.find_sweep(id), as_json, timeout)


@sweeps.command()
@_sweeps_argument
@json_option
@address_option
def cancel(ids: Sequence[str], as_json: bool, address: str | None) -> None:
    """Stop sweeps, and their trials. Those that have ended keep their results."""
    with connected(address) as client:
        found = [(each.status().state, each.cancel()) for each in _found(client, ids)]
    if as_json:
        json_form.echo([json_form.sweep(after) for _, after in found])
    for before, after in found:
        if after.state == "running":
            raise CommandError(f"Sweep {after.id} was told to stop, but a trial is still running.", Exit.TIMED_OUT)
        if not as_json:
            is_news = after.state == "cancelled" != before
            click.echo(f"Cancelled sweep {after.id}." if is_news else f"Sweep {after.id} had ended: {after.state}.")


@sweeps.command()
@_sweeps_argument
@click.option("--keep-jobs", is_flag=True, help="Leave the trials' jobs, with their files.")
@json_option
@address_option
def delete(ids: Sequence[str], keep_jobs: bool, as_json: bool, address: str | None) -> None:
    """Remove sweeps that have ended, with their trials' jobs and files, for good."""
    with connected(address) as client:
        found = _found(client, ids)
        if unended := [each.id for each in found if each.status().state == "running"]:
            raise CommandError(f"Nothing was deleted. Cancel these first: {' '.join(unended)}", Exit.REFUSED)
        for each in found:
            each.delete(keep_jobs=keep_jobs)
            if not as_json:
                click.echo(f"Deleted sweep {each.id}.")
    if as_json:
        json_form.echo([{"id": each.id} for each in found])
