"""Ctrl-C in a process that the `oarlock` command has turned into."""

import contextlib
import signal
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def quiet_interrupt() -> Iterator[None]:
    """The command blocked SIGINT for the time of our imports. One that came meanwhile arrives here."""
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        yield
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)
