"""`oarlock user`."""

import click

from oarlock import _text
from oarlock._cli import json_form, tables
from oarlock._cli.conventions import address_option, connected, json_option

_max_workers_option = click.option(
    "--max-workers",
    type=click.IntRange(0, 2**31),
    metavar="N",
    help="The most workers that the user's jobs hold at once. 0 is no limit.",
)


@click.group()
def user() -> None:
    """Add, list and remove users, with the server's own token.

    \b
    oarlock user add ada
    """


@user.command()
@click.argument("name")
@click.option("--read-only", is_flag=True, help="The token can look, and change nothing: for Prometheus, say.")
@_max_workers_option
@json_option
@address_option
def add(name: str, read_only: bool, max_workers: int | None, as_json: bool, address: str | None) -> None:
    """Add a user, and print their token. It is not shown again.

    \b
    oarlock user add ada --max-workers 4
    oarlock user add prometheus --read-only > prometheus-token
    """
    with connected(address) as client:
        added, token = client._add_user(name, read_only, max_workers)
        if not read_only and not client._cluster().hides_state:
            click.echo(
                "This server does not hide its state folder. A job that runs on its host, as its user, can read every "
                "job's variables there, and the file 'token' if it has one.",
                err=True,
            )
    if as_json:
        json_form.echo(json_form.user(added) | {"token": token})
    else:
        click.echo(token)


@user.command("set")
@click.argument("name")
@_max_workers_option
@click.option("--read-only/--no-read-only", default=None)
@json_option
@address_option
def set_(name: str, max_workers: int | None, read_only: bool | None, as_json: bool, address: str | None) -> None:
    """Change what a user may do. Their token stays, and their running jobs go on.

    \b
    oarlock user set ada --max-workers 8
    """
    if max_workers is None and read_only is None:
        raise click.UsageError("Give --max-workers, --read-only or --no-read-only.")
    with connected(address) as client:
        changed = client.update_user(name, read_only=read_only, max_workers=max_workers)
    if as_json:
        json_form.echo(json_form.user(changed))
    else:
        tables.print_users([changed])


@user.command("list")
@json_option
@address_option
def list_(as_json: bool, address: str | None) -> None:
    """List the users."""
    with connected(address) as client:
        found = client.users()
    if as_json:
        json_form.echo([json_form.user(each) for each in found])
    elif found:
        tables.print_users(found)
    else:
        click.echo("There are no users. `oarlock user add NAME` adds one.", err=True)


@user.command()
@click.argument("name")
@json_option
@address_option
def remove(name: str, as_json: bool, address: str | None) -> None:
    """Remove a user. Their token stops working at once, and their jobs stay as they are."""
    with connected(address) as client:
        removed = client.remove_user(name)
    if as_json:
        json_form.echo(json_form.user(removed))
    else:
        click.echo(_text.safe_line(f"Removed user {removed.name}."))
