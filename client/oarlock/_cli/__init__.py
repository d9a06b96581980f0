"""The `oarlock` command. `json_form` and `tables` print what the commands in the other files find."""

import contextlib
import io
import os
import sys
from typing import Any

import click

from oarlock._cli import control, diagnostics, exporting, inspection, porting, scripts, serve, sweeps, users
from oarlock._cli.conventions import Exit

_SECTIONS = {
    "On this machine": [
        diagnostics.demo,
        porting.check,
        scripts.run,
        exporting.export,
        serve.serve,
        diagnostics.doctor,
    ],
    "On a server": [
        scripts.submit,
        inspection.jobs,
        inspection.status,
        inspection.logs,
        inspection.watch,
        control.cancel,
        control.resume,
        control.download,
        control.delete,
        sweeps.sweep,
        sweeps.sweeps,
        users.user,
    ],
}


class _Main(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A job's name may have letters that this locale lacks.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            with contextlib.suppress(OSError):
                click.echo("\n".join(["", *getattr(interrupt, "__notes__", ["Interrupted."])]), err=True)
            ctx.exit(Exit.INTERRUPTED)
        except BrokenPipeError:
            # Otherwise Python tries the pipe again as it exits, and complains.
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            ctx.exit(Exit.PIPE_CLOSED)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(str(command.name), command.get_short_help_str(100)) for command in commands])


@click.group(
    cls=_Main,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="The server is found by --address or OARLOCK_ADDRESS, and its token in OARLOCK_TOKEN. The start of a job's "
    "id will do for JOB. `oarlock COMMAND --help` has examples.",
)
@click.version_option(package_name="oarlock")
def main() -> None:
    """Train MXNet models, with their Python custom operators, on many workers."""
