"""Showing a script as many GPUs as it has shards, while CUDA is told of its worker's own card alone.

Scripts count their GPUs in CUDA_VISIBLE_DEVICES, and often set it. So `os.environ` holds what the script believes,
and the C library's environment, which CUDA reads and children inherit, holds the card that is really ours.
"""

import functools
import inspect
import itertools
import os
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_OWN, _SHOWN = "OARLOCK_OWN_CARDS", "OARLOCK_SHOWN_CARDS"


class _Translated(dict[str, str]):
    """An environment for a child, with the real card in it."""


def cards_in_environment() -> int | None:
    """How many CUDA_VISIBLE_DEVICES names, if it is set. As for CUDA, the list ends at the first that is no card."""
    if _VISIBLE not in os.environ:
        return None
    names = (name.strip() for name in os.environ[_VISIBLE].split(","))
    return len(list(itertools.takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names)))


def show_cards(count: int) -> None:
    """For a script's first process. It does not start CUDA, so the script can still fork children that use it."""
    if _VISIBLE in os.environ:
        os.environ[_OWN] = os.environ[_VISIBLE]
        keep_to_own_cards()
    os.environ[_VISIBLE] = ",".join(map(str, range(count)))


@functools.cache
def keep_to_own_cards() -> None:
    """For it and for every child that imports `mxnet`. Where no card was assigned, the script may choose any."""
    if (own := os.environ.get(_OWN)) is None:
        return
    putenv, unsetenv = os.putenv, os.unsetenv

    def real_values(shown: str | None) -> dict[str, str]:
        hides_all = shown is not None and shown.strip() in ("", "-1")
        return {_VISIBLE: "" if hides_all else own, _OWN: own, _SHOWN: "0" if shown is None else shown}

    def put(name: Any, value: Any) -> None:
        changes = real_values(os.fsdecode(value)) if os.fsdecode(name) == _VISIBLE else {name: value}
        for pair in changes.items():
            putenv(*pair)

    def for_a_child(environment: Mapping[Any, Any] | None) -> dict[str, str] | None:
        if environment is None:
            return None
        # subprocess may hand on to posix_spawn an environment that is translated already.
        if isinstance(environment, _Translated):
            return environment
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
        return _Translated(given | real_values(given.get(_VISIBLE)))

    for name in ("execve", "posix_spawn", "posix_spawnp"):
        setattr(os, name, _translating(getattr(os, name), for_a_child))
    subprocess.Popen.__init__ = _translating(subprocess.Popen.__init__, for_a_child)  # type: ignore[method-assign]
    os.putenv = put
    os.unsetenv = lambda name: put(name, "0") if os.fsdecode(name) == _VISIBLE else unsetenv(name)
    current = os.environ.get(_VISIBLE, own)
    os.environ[_VISIBLE] = os.environ.get(_SHOWN, current) if current == own else current


def _translating(function: Callable[..., Any], translate: Callable[[Any], Any]) -> Callable[..., Any]:
    """`function`, with its argument `env` translated."""
    position = 2 if inspect.isbuiltin(function) else list(inspect.signature(function).parameters).index("env")

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if len(arguments) > position:
            arguments = (*arguments[:position], translate(arguments[position]), *arguments[position + 1 :])
        elif "env" in options:
            options["env"] = translate(options["env"])
        return function(*arguments, **options)

    return call
