"""A user's patterns run in a process of their own, since one may take for ever and would hold the interpreter."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock_engine.support.figures import LARGEST_STEP
from oarlock_jobs.spec.patterns import value_group

_SECONDS = 2.0
"""Of processor time, for one pattern over one batch of lines."""
Match = tuple[int, str, float, int | None]
"""The number of the line, the figure's name, its value, and its step if the pattern has one."""


class Matcher:
    def __init__(self, patterns: Mapping[str, str]) -> None:
        self._patterns = dict(patterns)
        self._process: subprocess.Popen[str] | None = None

    def matches(self, lines: Sequence[str]) -> list[Match]:
        found: list[Match] = []
        for name, pattern in list(self._patterns.items()) if lines else ():
            if (answer := self._ask(pattern, lines)) is None:
                del self._patterns[name]
                print(f"Oarlock: The pattern of the metric {name!r} takes too long, and is given up.", file=sys.stderr)
            found += [(number, name, value, step) for number, value, step in answer or ()]
        return found

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with contextlib.suppress(OSError, ValueError):
                process.communicate()

    def _ask(self, pattern: str, lines: Sequence[str]) -> Any:
        if self._process is None:
            # Without the job's mark it outlasts the script's processes, whose last lines are still to be read.
            environment = {name: value for name, value in os.environ.items() if not name.startswith("OARLOCK_")}
            command, pipe = [sys.executable, "-P", "-W", "ignore", "-m", __name__], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment, cwd="/")
        assert self._process.stdin and self._process.stdout
        try:
            print(json.dumps([pattern, lines]), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())
        except (OSError, ValueError):
            self.close()
            return None


def _search(pattern: re.Pattern[str], lines: Sequence[str]) -> list[tuple[int, float, int | None]]:
    found, group = [], value_group(pattern) or 0
    for number, line in enumerate(lines):
        if match := pattern.search(line):
            with contextlib.suppress(TypeError, ValueError):
                step = match.groupdict().get("step")
                value = float((match[group] or "").rstrip(",;%."))
                found.append((number, value, None if step is None else min(max(int(step), 0), LARGEST_STEP)))
    return found


if __name__ == "__main__":
    for request in sys.stdin:
        text, batch = json.loads(request)
        # The signal has no handler, so it ends this process wherever that is.
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
        print(json.dumps(_search(re.compile(text), batch)), flush=True)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
