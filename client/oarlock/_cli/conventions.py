"""What the commands share: options, exit statuses, and errors without tracebacks."""

import contextlib
import enum
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from typing import IO, Any

import click

from oarlock import _text
from oarlock._client import Client, connect
from oarlock._defaults import DEFAULT_ADDRESS
from oarlock._errors import JobFailed, OarlockError, ServiceError
from oarlock._records import LogLine

device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "gpu"]),
    default="auto",
    show_default=True,
    help="What workers compute on. 'auto' takes GPUs if there are any.",
)
address_option = click.option(
    "--address", metavar="HOST:PORT", help=f"The server.  [default: OARLOCK_ADDRESS, or {DEFAULT_ADDRESS}]"
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace files that have other content.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


class Exit(enum.IntEnum):
    """Public: docs/command-line.md lists them. Click exits with 2 for a wrong command line."""

    FAILED = 1
    REFUSED = 3
    NO_SERVER = 4
    TIMED_OUT = 124
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class CommandError(click.ClickException):
    def __init__(self, message: str, status: Exit = Exit.FAILED) -> None:
        super().__init__(message)
        self.exit_code = status  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(f"Error: {_text.safe_passage(self.message)}", file, err=True)


@contextlib.contextmanager
def without_traceback(status: Exit = Exit.FAILED) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (OarlockError, OSError) as error:
        raise CommandError(str(error), status) from None


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[Client]:
    with without_traceback(Exit.REFUSED):
        try:
            with connect(address) as client:
                yield client
        except JobFailed as failure:
            raise CommandError(str(failure)) from None
        except ServiceError as error:
            raise CommandError(str(error), Exit.NO_SERVER) from None


def become(command: list[str], environment: Mapping[str, str]) -> None:
    """Replace this process. Ctrl-C is held back until the new one has done its imports, and unblocks it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    os.execve(command[0], command, environment)


def print_log_line(line: LogLine) -> None:
    """A file or a pipe gets it as it was written."""
    text = str(line) if line.worker else line.text
    click.echo(_text.safe_log(text) if sys.stdout.isatty() else text, color=True)
