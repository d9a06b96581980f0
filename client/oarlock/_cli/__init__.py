"""The `oarlock` command."""

import click

from oarlock._cli import scripts, serve, trying


@click.group(
    commands=[trying.demo, trying.doctor, scripts.run, serve.serve, scripts.submit],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="oarlock")
def main() -> None:
    """Train MXNet models, with their Python custom operators, on many workers."""
