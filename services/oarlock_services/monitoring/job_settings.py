"""A job's settings as short texts by name, so that two jobs can be compared one setting at a time."""

import itertools
import re
import shlex
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from oarlock_jobs.spec.environment import requirement_lines
from oarlock_proto.settings import settings_of
from oarlock_proto.v1 import training_pb2 as pb

_FLAG = re.compile(r"(--?(?![\d.]|inf$)[^\s=-][^\s=]*)(?:=(.*))?", re.DOTALL)
_ASSIGNMENT = re.compile(r"([^\W\d][\w.]*=)(.*)", re.DOTALL)
_MOST_SETTINGS = 256
_LONGEST_NAME, _LONGEST_VALUE, _LONGEST_COMMAND = 80, 400, 2**14


def command_of(job: pb.Job) -> str | None:
    words = [*["-m"] * job.script.is_module, job.script.script, *job.script.arguments]
    return shortened(shlex.join(words), _LONGEST_COMMAND) if job.HasField("script") else None


def named_settings(job: pb.Job) -> dict[str, list[tuple[str, str]]]:
    """A script's own, which its command says too; and the others."""
    settings, command = settings_of(job), []
    if "script" in settings:
        command.append(("module" if settings.pop("is_module") else "script", settings.pop("script")))
        command.extend(_by_flag(settings.pop("arguments")))
    return {"of_command": _merged(command), "others": _merged(_others(job, settings))}


def _merged(settings: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """A name that comes twice, as a repeated flag does, has all of its values."""
    values: dict[str, list[str]] = {}
    for name, value in settings:
        values.setdefault(name, []).append(value)
    kept = itertools.islice(values.items(), _MOST_SETTINGS)
    return [(shortened(name, _LONGEST_NAME), shortened(", ".join(each), _LONGEST_VALUE)) for name, each in kept]


def shortened(text: str, most: int) -> str:
    """Texts that differ still do."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}…[{zlib.crc32(text.encode()):08x}]…{text[-most // 2 :]}"


def _as_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(map(_as_text, value)) if isinstance(value, list) else str(value)


def _others(job: pb.Job, settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            part = "" if name == "optimizer_params" else f"{name.removesuffix('_params')} "
            yield from ((part + option, _as_text(each)) for option, each in value.items())
        elif value not in (None, []):
            yield name, _as_text(value)
    for name in ("lr_mult", "wd_mult"):
        if factors := getattr(job.model.optimizer, name):
            yield name, ", ".join(f"{weight}: {factor}" for weight, factor in sorted(factors.items()))
    yield "workers", str(job.workers)
    yield "shards", str(job.shards)
    if job.environment:
        yield "variables", ", ".join(job.environment)
    if lines := requirement_lines(job.requirements):
        yield "requirements", ", ".join(lines)


def _by_flag(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Only the script knows its flags, so this guesses: a flag takes the words up to the next one."""
    groups: list[tuple[str, list[str]]] = []
    takes_more, has_flags, places = False, True, itertools.count(1)
    for word in arguments:
        if word == "--" and has_flags:
            takes_more = has_flags = False
        elif has_flags and (flag := _FLAG.fullmatch(word)):
            takes_more = flag[2] is None
            groups.append((flag[1], [] if takes_more else [flag[2]]))
        elif (assignment := _ASSIGNMENT.fullmatch(word)) and not (takes_more and not groups[-1][1]):
            takes_more = False
            groups.append((assignment[1], [assignment[2]]))
        elif takes_more:
            groups[-1][1].append(word)
        else:
            groups.append((f"argument {next(places)}", [word]))
    return ((name, shlex.join(words) if words else "given") for name, words in groups)
