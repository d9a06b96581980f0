"""What a worker prints, kept in a file so that compiled code's output, and a crash's last words, are caught too."""

import faulthandler
import io
import os
import signal
import sys
from pathlib import Path

STACK_SIGNAL = signal.SIGUSR2
_MOST_AT_A_TIME = 2**19


def capture_output(path: Path, stacks: Path) -> None:
    """Stacks have a file of their own, since the log may be full. They are written even if the interpreter is held."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(descriptor, number)
        raw = io.FileIO(number, "w", closefd=False)
        setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", line_buffering=True))
    stacks_descriptor = os.open(stacks, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.enable(stacks_descriptor)
    faulthandler.register(STACK_SIGNAL, stacks_descriptor)


def read_output(path: Path, offset: int, limit: int, final: bool) -> bytes:
    """The next whole lines after `offset`, or if `final` whatever there is. What lies past `limit` is thrown away."""
    if path.stat().st_size > limit:
        os.truncate(path, limit)
    with path.open("rb") as file:
        file.seek(offset)
        data = file.read(min(_MOST_AT_A_TIME, limit - offset))
    whole = data[: data.rfind(b"\n") + 1]
    cannot_grow = final or offset + len(data) >= limit
    if len(data) == _MOST_AT_A_TIME:
        return whole or data
    return data if cannot_grow else whole
