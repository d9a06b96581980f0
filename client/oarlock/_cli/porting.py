"""`oarlock check`: what would stop an old project."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from oarlock import _left_out, _text
from oarlock._cli import json_form
from oarlock._cli.conventions import CommandError, Exit, json_option, without_traceback

if TYPE_CHECKING:
    from oarlock_jobs.porting.findings import Obstacle


@click.command()
@click.argument("folder", type=click.Path(readable=False, path_type=Path), default=".")
@json_option
def check(folder: Path, as_json: bool) -> None:
    """List what would stop an old MXNet project, without running it.

    It finds Python 2, what Oarlock lacks of MXNet, compiled code, and what NumPy and Python have removed. FOLDER may
    also be one file. The exit status is 1 if there is a problem, and 0 if there are at most notes.

    \b
    oarlock check my-project
    oarlock check --json | jq -r '.findings[].path' | uniq
    """
    from oarlock_jobs.porting.project import check_project

    if not os.path.exists(folder):
        raise CommandError(f"There is no folder or file {folder}.", Exit.REFUSED)
    with without_traceback(Exit.REFUSED):
        try:
            rules = _left_out.Rules(folder, chosen_by_user=True)
        except ValueError as error:
            raise CommandError(str(error), Exit.REFUSED) from None
        files, findings = check_project(folder, rules.is_ignored)
    if not files and not findings:
        raise CommandError(f"{folder} has no Python, notebook, symbol file or compiled code to check.", Exit.REFUSED)
    if as_json:
        json_form.echo({"files": files, "findings": [json_form.finding(finding) for finding in findings]})
    else:
        _print(files, findings)
    if any(finding.is_problem for finding in findings):
        raise SystemExit(Exit.FAILED)


def _print(files: int, findings: Sequence["Obstacle"]) -> None:
    """Under each remedy, the places that need it. Problems come last, where a terminal still shows them."""
    groups = collections.defaultdict(list)
    for finding in findings:
        groups[finding.is_problem, finding.kind.value, finding.remedy].append(finding)
    for (is_problem, kind, remedy), group in sorted(groups.items()):
        click.secho(_text.safe_line(f"{'Problem' if is_problem else 'Note'} ({kind}): {remedy}"), bold=True)
        for finding in group:
            cell = f"cell {finding.cell}" if finding.cell else None
            place = ":".join(str(part) for part in (finding.path, cell, finding.line) if part)
            click.echo(_text.safe_line(f"  {place}: {finding.message}"))
        click.echo()
    problems = sum(finding.is_problem for finding in findings)
    counts = {"file": files, "problem": problems, "note": len(findings) - problems}
    click.echo("Read {}: {}, {}.".format(*(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())))
