"""Jobs, sweeps and users, laid out for people."""

import os
import shlex
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import click
from rich.cells import cell_len, set_cell_size
from rich.filesize import decimal

from oarlock import _text
from oarlock._records import ENDED_STATES, JobStatus, User
from oarlock._sweep import SweepStatus, values_in_words

_COLOURS = {"queued": "yellow", "starting": "cyan", "running": "cyan", "succeeded": "green", "failed": "red"}
_HEADINGS = ("ID", "NAME", "STATE", "WORKERS", "AGE", "EPOCH", "DETAIL")
_NARROWEST = 8
_MOST_FILES = 10


def print_jobs(jobs: Sequence[JobStatus]) -> None:
    """A line for each. Only a terminal has its names and details cut to fit."""
    rows = [list(_HEADINGS), *([_text.safe_line(cell) or "-" for cell in _row(job)] for job in jobs)]
    if any(job.owner for job in jobs):
        for row, owner in zip(rows, ["OWNER", *(job.owner or "-" for job in jobs)]):
            row.insert(3, _text.safe_line(owner))
    widths = [max(map(cell_len, column)) for column in zip(*rows)]
    if sys.stdout.isatty():
        room = shutil.get_terminal_size().columns - widths[0] - sum(widths[2:-1]) - 2 * len(widths[1:])
        widths[1] = min(widths[1], max(room // 3, room - widths[-1], _NARROWEST))
        widths[-1] = max(room - widths[1], _NARROWEST)
    for row in rows:
        cells = [_fitted(cell, width) for cell, width in zip(row, widths)]
        cells[2] = _coloured(cells[2], row[2])
        click.echo("  ".join(cells).rstrip())


def print_users(users: Sequence[User]) -> None:
    rows = [["NAME", "ACCESS", "MAX WORKERS", "ADDED"]]
    for user in users:
        access, added = "read-only" if user.read_only else "member", f"{user.added_at.astimezone():%Y-%m-%d}"
        rows.append([user.name, access, str(user.max_workers or "-"), added])
    _print_rows(rows)


def print_sweeps(sweeps: Sequence[SweepStatus]) -> None:
    rows = [["ID", "NAME", "STATE", "OWNER", "TRIALS", "AGE", "BEST"]]
    for sweep in sweeps:
        age = _text.duration((datetime.now(UTC) - sweep.submitted_at).total_seconds()).split()[0]
        trials, name = f"{sweep.ended_trials}/{sweep.planned_trials}", sweep.name or sweep.settings.get("script", "-")
        rows.append([sweep.id, name, sweep.state, sweep.owner or "-", trials, age, _best(sweep) or "-"])
    _print_rows(rows if any(sweep.owner for sweep in sweeps) else [row[:3] + row[4:] for row in rows])


def print_sweep(sweep: SweepStatus) -> None:
    facts = [
        ("Sweep", f"{sweep.id} ({sweep.kind})"),
        ("Name", sweep.name),
        ("Owner", sweep.owner or ""),
        *(_what_it_is(sweep.settings) if sweep.kind == "script" else ()),
        ("Maximizes" if sweep.maximize else "Minimizes", sweep.metric),
        ("State", sweep.state),
        ("Detail", sweep.detail),
        ("Trials", f"{sweep.ended_trials} of {sweep.planned_trials} have ended, {sweep.parallel} at a time"),
        ("Submitted", _clock(sweep.submitted_at)),
        ("Ended", _clock(sweep.ended_at)),
    ]
    for label, value in facts:
        if line := _text.safe_line(value):
            click.echo(f"{label:<12}{line}")
    if sweep.trials:
        click.echo()
    print_trials(sweep)


def print_trials(sweep: SweepStatus) -> None:
    if not sweep.trials:
        return
    rows = [["TRIAL", "JOB", "STATE", *sweep.trials[0].values, sweep.metric, "DETAIL"]]
    for trial in sweep.trials:
        job, score = trial.job.id if trial.job else "-", "-" if trial.score is None else f"{trial.score:.6g}"
        rows.append([str(trial.number), job, trial.state, *trial._texts.values(), score, trial.detail])
    _print_rows(rows if any(trial.detail for trial in sweep.trials) else [row[:-1] for row in rows])
    if best := sweep.best:
        job = f"job {best.job.id}" if best.job else "whose job was deleted"
        click.echo(_text.safe_line(f"Best: trial {best.number}, {job}: {_best(sweep)}"))


def _best(sweep: SweepStatus) -> str:
    return f"{sweep.metric} {sweep.best.score:.6g} with {values_in_words(sweep.best)}" if sweep.best else ""


def _print_rows(rows: Sequence[Sequence[str]]) -> None:
    rows = [[*map(_text.safe_line, row)] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows)]
    for row in rows:
        click.echo("  ".join(map(_fitted, row, widths)).rstrip())


def print_status(job: JobStatus) -> None:
    for label, value in _facts(job):
        if line := _text.safe_line(value):
            click.echo(f"{label:<12}{_coloured(line, job.state) if label == 'State' else line}")
    if job.failure:
        story = f"{job.failure.message}\n\n{job.failure.traceback}".rstrip()
        click.echo(f"\nWhy it failed:\n{textwrap.indent(_text.safe_passage(story), '  ')}")


def _row(job: JobStatus) -> list[str]:
    age = _text.duration((datetime.now(UTC) - job.submitted_at).total_seconds()).split()[0]
    workers = f"{job.running_workers}/{job.workers}" if 0 < job.running_workers < job.workers else str(job.workers)
    epoch = str(job.last_epoch.epoch) if job.last_epoch else ""
    if job.progress and job.progress.epoch:
        epoch = _text.epoch_of(job.progress).removeprefix("epoch ")
    return [job.id, job.name, job.state, workers, age, epoch, _detail(job)]


def _detail(job: JobStatus) -> str:
    """Why it waits or failed, or else how well it does."""
    if job.state in ("queued", "starting", "failed"):
        return job.detail
    if job.waiting:
        return job.waiting
    scores = job.last_epoch.metrics if job.last_epoch else {}
    role = "validation" if "validation" in scores else "train"
    parts = [f"{role}: {_text.listed(scores[role])}"] if scores.get(role) else []
    if job.state == "running" and job.progress:
        parts.insert(0, _text.speed(job.progress))
    if job.kind == "script" and job.progress:
        own = {name: value for name, value in job.progress.metrics.items() if name not in scores.get("train", {})}
        parts += [_text.step_of(job.progress) * (not scores), _text.listed(own)]
    return _text.joined(*parts) or job.detail


def _facts(job: JobStatus) -> list[tuple[str, str]]:
    facts = [
        ("Job", f"{job.id} ({job.kind})"),
        ("Name", job.name),
        ("Owner", job.owner or ""),
        ("Sweep", " ".join([job.sweep or "", *(f"{name}={value}" for name, value in job.values.items())])),
        *_what_it_is(job.settings),
        ("Variables", " ".join(job.env)),
        ("Requires", ", ".join(job.requirements[:_MOST_FILES]) + ", ..." * (len(job.requirements) > _MOST_FILES)),
        ("State", job.state),
        ("Runs on" if job.state == "running" else "Detail", "" if job.failure else job.detail),
        ("Waiting", job.waiting),
        ("Workers", f"{job.workers}" + f", or as few as {job.min_workers}" * (0 < job.min_workers < job.workers)),
        ("Shards", str(job.shards)),
        ("Priority", str(job.priority)),
        ("Submitted", _clock(job.submitted_at)),
        ("Started", _clock(job.started_at)),
        ("Ended", _clock(job.ended_at)),
        ("Ran for", _text.duration(job.running_seconds) if job.started_at else ""),
        ("Restarts", str(job.restarts or "")),
    ]
    if progress := job.progress:
        goes_on = job.state not in ENDED_STATES
        pace = _text.speed(progress) * goes_on, _text.listed(progress.metrics) * (goes_on or job.kind == "script")
        facts.append(("Progress", _text.joined(_text.epoch_of(progress), _text.step_of(progress), *pace)))
    if job.last_epoch:
        facts.append(("Last result", _text.epoch_summary(job.last_epoch)))
    if job.checkpoint_step:
        facts.append(("Checkpoint", f"step {job.checkpoint_step}"))
    files = [f"{name} ({decimal(size)})" for name, size in job.files.items()]
    if len(files) > _MOST_FILES:
        files[_MOST_FILES - 1 :] = [f"and {len(files) - _MOST_FILES + 1} more"]
    return facts + [("" if at else "Files", file) for at, file in enumerate(files)]


def _what_it_is(settings: Mapping[str, Any]) -> list[tuple[str, str]]:
    def part(name: str) -> str:
        options = (f"{key}={value}" for key, value in settings[f"{name}_params"].items() if value is not None)
        return "  ".join([settings[name] or "", *options])

    if "script" in settings:
        return [
            ("Script", shlex.join([*["-m"] * settings["is_module"], settings["script"], *settings["arguments"]])),
            ("Replicas", str(settings["replicas"]) * (settings["replicas"] > 1)),
            ("Restartable", "yes" * settings["restartable"]),
            *(("Metric", f"{name}={pattern}") for name, pattern in settings.get("metrics", {}).items()),
        ]
    if not settings:
        return []
    return [
        ("Optimizer", part("optimizer")),
        ("Schedule", part("lr_scheduler")),
        ("Batch size", str(settings["batch_size"])),
        ("Epochs", str(settings["epochs"])),
        ("Seed", str(settings["seed"])),
        ("Precision", settings["dtype"] * (settings["dtype"] != "float32")),
    ]


def _clock(at: datetime | None) -> str:
    if at is None:
        return ""
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S %Z} ({_text.duration((datetime.now(UTC) - at).total_seconds())} ago)"


def _fitted(cell: str, width: int) -> str:
    return set_cell_size(cell, width) if cell_len(cell) <= width else f"{set_cell_size(cell, width - 3)}..."


def _coloured(text: str, state: str) -> str:
    """Click takes colours out again where the output is not a terminal."""
    return click.style(text, fg=_COLOURS[state]) if state in _COLOURS and not os.environ.get("NO_COLOR") else text
