"""The variables and the packages that a job asks for."""

import dataclasses
import functools
import json
import re
from collections.abc import Mapping

ATTEMPT_VARIABLE = "OARLOCK_ATTEMPT"
SHORTEST_SECRET = 6
"""Hiding values such as "1" or "true" would leave little of a log."""
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")
_RESERVED = re.compile(
    r"RAY_.*|CUDA_VISIBLE_DEVICES|PYTHONHOME|OARLOCK_(ATTEMPT|PROCESS_MARK|SCRIPT_.*|WORKING_FOLDERS)"
)
_LONGEST_VALUE, _MOST_BYTES = 2**16, 2**19
"""Linux starts no program with much more."""
LONGEST_REQUIREMENTS = 2**20
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclasses.dataclass(frozen=True)
class JobEnvironment:
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    requirements: str = ""
    """The text of a pip requirements file."""

    def check(self) -> None:
        """No message has a value in it, nor a wrong name, which may be a value that was put in its place."""
        for name, value in self.variables.items():
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise ValueError("A variable's name has only letters, digits and '_', and does not start with a digit.")
            if _RESERVED.fullmatch(name):
                raise ValueError(f"A job cannot set {name}, which its workers need for themselves.")
            if not isinstance(value, str):
                raise ValueError(f"The value of {name} must be a string, not {type(value).__name__}.")
            if "\0" in value or len(value.encode(errors="replace")) > _LONGEST_VALUE:
                raise ValueError(f"The value of {name} has a NUL in it, or is over {_LONGEST_VALUE >> 10} KiB.")
        if sum(len(name) + len(value) for name, value in self.variables.items()) > _MOST_BYTES:
            raise ValueError(f"The job's variables are over {_MOST_BYTES >> 10} KiB in all.")
        if len(self.requirements) > LONGEST_REQUIREMENTS:
            raise ValueError(f"The job's requirements are over {LONGEST_REQUIREMENTS >> 20} MiB.")

    def redacted(self, text: str) -> str:
        """With `$NAME` wherever a variable's value was."""
        names = self._names_by_spelling
        if not (found := [spelling for spelling in names if spelling in text]):
            return text
        longest_first = "|".join(map(re.escape, sorted(found, key=len, reverse=True)))
        return re.sub(longest_first, lambda match: f"${names[match[0]]}", text)

    @functools.cached_property
    def _names_by_spelling(self) -> dict[str, str]:
        """A value of several lines may arrive a line at a time, and any value may be printed in quotes."""
        return {
            spelling: name
            for name, value in self.variables.items()
            for part in (value, *map(str.strip, value.splitlines()))
            if len(part) >= SHORTEST_SECRET
            for spelling in (part, repr(part)[1:-1], json.dumps(part)[1:-1])
        }


def requirement_lines(text: str) -> list[str]:
    """Without comments, and with continued lines joined."""
    lines = re.sub(r"\\\r?\n", " ", text).splitlines()
    return [stripped for line in lines if (stripped := _COMMENT.sub("", line).strip())]


def local_paths(text: str) -> list[str]:
    """The wheels, archives and folders that requirements name by a path, and not by a name or a URL."""
    paths = []
    for line in requirement_lines(text):
        option = re.match(r"(-e|--editable|-f|--find-links|-c|--constraint)[\s=]*", line)
        location = re.sub(r"^[\w.-]+(\[.*?\])?\s*@\s*", "", line[option.end() :] if option else line)
        path = re.split(r"\[|;|\s--", location.removeprefix("file://").removeprefix("file:"))[0].strip()
        looks_like_one = option or "/" in path or path.startswith(".") or path.endswith((".whl", ".tar.gz", ".zip"))
        if looks_like_one and "://" not in path and not path.startswith(("-", "$")):
            paths.append(path)
    return paths
