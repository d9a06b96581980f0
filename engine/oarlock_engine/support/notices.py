"""Telling the user of a wait that would otherwise look like a hang."""

import contextlib
import sys
from collections.abc import Callable


def _on_stderr(reason: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(f"Oarlock: {reason}\n")
        sys.stderr.flush()


_tell: Callable[[str], object] | None = _on_stderr


def send_notices_to(tell: Callable[[str], object] | None) -> None:
    """In place of stderr. None is for a process whose waits another one tells of."""
    global _tell
    _tell = tell


def tell_of_wait(reason: str) -> None:
    if _tell is not None:
        _tell(reason)
