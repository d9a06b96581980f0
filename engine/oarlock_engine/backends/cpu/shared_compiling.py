"""Compiling each loop once for the whole machine, in as many processes as there are cores for.

A process locks a file beside Numba's cache while it compiles a loop. One that finds the lock taken compiles another of
the loops that it has bound meanwhile, and later loads the first. Spare cores get helpers, which do the same.
"""

import atexit
import contextlib
import fcntl
import gc
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from oarlock_engine.support.notices import send_notices_to, tell_of_wait
from oarlock_engine.support.threads import share_of_cores

NOTICE = "Compiling CPU kernels for this machine. Later runs load them from the disk."
_NOTICEABLE_SECONDS = 2.0
_MOST_SECONDS_WAITING = 30.0
"""For another process's lock. After that, the loop is compiled here too."""
_SECONDS_BETWEEN_LOOKS = 0.05
_MOST_HELPERS = 3
_LOOPS_FOR_A_HELPER = 4
"""With fewer, all is done by the time that it has started."""


class _TakenError(Exception):
    """Another process is compiling the loop."""


class Loop(CPUDispatcher):
    """A compiled function that Python calls."""

    def expect(self, arguments: Sequence[Any]) -> None:
        """It will be called with these, so it may be compiled ahead of its turn."""
        if not self.overloads and self not in _expected:
            _expected[self] = tuple(map(self.typeof_pyval, arguments))

    def compile(self, sig: Any) -> Any:
        # One loop calls another, and the outer one's lock will do.
        if global_compiler_lock.is_locked():
            return super().compile(sig)
        _expected.pop(self, None)
        give_up = time.monotonic() + _MOST_SECONDS_WAITING
        while True:
            with contextlib.suppress(_TakenError):
                return self._load_or_compile(sig, insists=time.monotonic() > give_up)
            if not _compile_another():
                with _delay.counting():
                    time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _load_or_compile(self, sig: Any, insists: bool = False) -> Any:
        # A fork waits for the compiler's lock, and so never inherits the file's.
        with (
            global_compiler_lock,
            contextlib.ExitStack() as held,
            event.install_listener("numba:compile", _Miss(self, held, insists)),
        ):
            return super().compile(sig)

    def _lock(self, held: contextlib.ExitStack) -> bool:
        """False if another process has the lock. It covers all signatures, since Numba keeps one index for them."""
        if self.stats.cache_path is None:
            return True
        try:
            path = Path(self.stats.cache_path, f"{self.py_func.__module__}.{self.py_func.__name__}.lock")
            fcntl.flock(held.enter_context(path.open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            # Where there can be no locks, each process compiles for itself.
            return not isinstance(error, BlockingIOError)
        return True


class _Miss(event.Listener):
    """Hears that a loop is not in the cache, and then of each function that it calls."""

    def __init__(self, loop: Loop, held: contextlib.ExitStack, insists: bool) -> None:
        self._loop, self._held, self._insists = loop, held, insists
        self._has_begun = False

    def on_start(self, event: Any) -> None:
        if not self._has_begun:
            self._has_begun = True
            if not self._loop._lock(self._held) and not self._insists:
                raise _TakenError
            self._held.enter_context(_delay.counting())
            self._held.enter_context(_collecting_paused())
            if self._loop.stats.cache_path is not None:
                _helpers.start()
        _delay.look()

    def on_end(self, event: Any) -> None:
        _delay.look()


class _Delay:
    """How long this process has been held up. The user is told once, when that becomes noticeable."""

    def __init__(self) -> None:
        self._seconds, self._is_told = 0.0, False
        self._since: float | None = None

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        self._since = time.monotonic()
        try:
            yield
        finally:
            self.look()
            self._since = None

    def look(self) -> None:
        if (since := self._since) is not None:
            self._since = now = time.monotonic()
            self._seconds += now - since
        if self._seconds >= _NOTICEABLE_SECONDS and not self._is_told:
            self._is_told = True
            tell_of_wait(NOTICE)


class _Helpers:
    """Processes that compile the expected loops, and then end. Nothing depends on them but speed."""

    def __init__(self) -> None:
        self._running: list[subprocess.Popen[bytes]] = []
        self._given: set[Loop] = set()

    def start(self) -> None:
        self._running = [process for process in self._running if process.poll() is None]
        # A generated loop has no name to be imported by.
        new = {loop: sig for loop, sig in _expected.copy().items() if loop not in self._given and _is_named(loop)}
        room = min(share_of_cores() - 1, _MOST_HELPERS) - len(self._running)
        order = [(loop.py_func.__module__, loop.py_func.__name__, sig) for loop, sig in new.items()]
        code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _help; _help()"
        for _ in range(min(room, len(new) // _LOOPS_FOR_A_HELPER)):
            self._given.update(new)
            with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
                pickle.dump(order, file)
                file.seek(0)
                process = subprocess.Popen(
                    [sys.executable, "-c", code, *map(str, sys.path)],
                    stdin=file,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={**os.environ, "OMP_NUM_THREADS": "1"},
                )
                self._running.append(process)

    def end(self) -> None:
        for process in self._running:
            process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)

    def forget(self) -> None:
        self._running = []


_expected: dict[Loop, tuple[Any, ...]] = {}
_delay, _helpers = _Delay(), _Helpers()
atexit.register(_helpers.end)
os.register_at_fork(after_in_child=_helpers.forget)


def _is_named(loop: Loop) -> bool:
    return getattr(sys.modules.get(loop.py_func.__module__), loop.py_func.__name__, None) is loop


def _compile_another() -> bool:
    """Whether one was free. The last come first, so that processes do not meet until all are done."""
    for loop, sig in reversed(_expected.copy().items()):
        try:
            loop._load_or_compile(sig)
        except _TakenError:
            continue
        except Exception:
            # Its own call will raise this, where the error can name the node.
            pass
        _expected.pop(loop, None)
        return True
    return False


def _help() -> None:
    send_notices_to(None)
    for module, name, sig in pickle.load(sys.stdin.buffer):
        _expected[getattr(importlib.import_module(module), name)] = sig
    while _compile_another():
        pass


@contextlib.contextmanager
def _collecting_paused() -> Iterator[None]:
    """Numba makes so many objects that the collector would go through the program's again and again."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()
