"""`oarlock demo` and `oarlock doctor`: does Oarlock work on this machine?"""

from pathlib import Path

import click

from oarlock._cli.conventions import device_option, without_traceback


@click.command()
@click.option("--workers", type=click.IntRange(1, 8), default=2, show_default=True, help="How many workers to start.")
@device_option
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="digits-model",
    show_default=True,
    help="The folder to save the model in. If it holds anything, a number is added to its name.",
)
def demo(workers: int, device: str, output: Path) -> None:
    """Train a small CNN, with a custom focal loss, on a local cluster.

    \b
    oarlock demo --workers 2 --output digits-model
    """
    from oarlock._demo import run_demo

    with without_traceback():
        run_demo(workers, device, output)


@click.command()
def doctor() -> None:
    """Report drivers, cards and libraries, and test each family of kernels.

    The exit status is 0 if every check passes.

    \b
    oarlock doctor
    """
    from oarlock._doctor import run_doctor

    raise SystemExit(run_doctor())
