"""What the commands share."""

import contextlib
from collections.abc import Iterator

import click

from oarlock._errors import OarlockError

device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "gpu"]),
    default="auto",
    show_default=True,
    help="What workers compute on. 'auto' takes GPUs if there are any.",
)


@contextlib.contextmanager
def without_traceback() -> Iterator[None]:
    try:
        yield
    except (OarlockError, OSError) as error:
        raise click.ClickException(str(error)) from None
