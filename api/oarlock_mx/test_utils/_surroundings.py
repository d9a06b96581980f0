"""Where and how a test runs: its context, its environment, and second tries."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from oarlock_mx import context
from oarlock_mx.context import Context


def default_context() -> Context:
    return context.current_context()


def set_default_context(ctx: Context) -> None:
    """Make `ctx` this thread's current context from now on."""
    ctx.__enter__()


def list_gpus() -> range:
    return range(context.num_gpus())


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Set variables for a while, given a name and a value or a dict of them. None unsets one."""
    if len(args) == 2 and isinstance(args[0], str):
        args = ({args[0]: args[1]},)
    if len(args) != 1 or not isinstance(args[0], Mapping):
        raise ValueError("environment takes a name and a value, or one dict of them.")
    before = {name: os.environ.get(name) for name in args[0]}
    try:
        _set_variables(args[0])
        yield
    finally:
        _set_variables(before)


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """Silence standard error, that of compiled code too."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink, contextlib.redirect_stderr(sink):
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator that gives a test `n` tries to pass its assertions."""
    if n < 1:
        raise ValueError(f"retry needs at least one try, not {n}.")

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def persistent(*args: Any, **kwargs: Any) -> Any:
            for _ in range(n - 1):
                with contextlib.suppress(AssertionError):
                    return test(*args, **kwargs)
            return test(*args, **kwargs)

        return persistent

    return decorate


def is_cd_run() -> bool:
    return os.environ.get("CD_JOB") == "1"


def is_aarch64_run() -> bool:
    return os.uname().machine == "aarch64"


def has_tvm_ops() -> bool:
    return False


def is_op_runnable() -> bool:
    """Always: no operator here depends on TVM."""
    return True
