"""MXNet's profiler calls. No profile is made: they let a script that makes them run, and starting one warns."""

import functools
import warnings
from typing import Any, Self

from oarlock_mx._calling import missing_attribute
from oarlock_mx._unsupported import refusal

__all__ = [
    "Counter",
    "Domain",
    "Event",
    "Frame",
    "Marker",
    "Task",
    "dump",
    "dump_profile",
    "dumps",
    "pause",
    "profiler_set_config",
    "profiler_set_state",
    "resume",
    "set_config",
    "set_state",
]


def set_config(**kwargs: Any) -> None:
    """Options for a profile, which therefore change nothing."""


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    if state not in ("run", "stop"):
        raise ValueError(f"The profiler's state is 'run' or 'stop', not {state!r}.")
    if state == "run":
        _warn_that_no_profile_is_made()


def pause(profile_process: str = "worker") -> None:
    set_state("stop")


def resume(profile_process: str = "worker") -> None:
    set_state("run")


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    _warn_that_no_profile_is_made()


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    _warn_that_no_profile_is_made()
    return "{}" if format == "json" else ""


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    set_config(filename=filename)


profiler_set_state = set_state
dump_profile = dump


@functools.cache
def _warn_that_no_profile_is_made() -> None:
    warnings.warn(f"{refusal('Profiling')} The program goes on, and no profile is written.", stacklevel=3)


class _Named:
    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name


class Domain(_Named):
    def new_task(self, name: str) -> "Task":
        return Task(self, name)

    def new_frame(self, name: str) -> "Frame":
        return Frame(self, name)

    def new_counter(self, name: str, value: int | None = None) -> "Counter":
        return Counter(self, name, value)

    def new_marker(self, name: str) -> "Marker":
        return Marker(self, name)


class _InDomain(_Named):
    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name)
        self.domain = domain


class _Span:
    def start(self) -> None: ...

    def stop(self) -> None: ...


class Event(_Named, _Span): ...


class Task(_InDomain, _Span): ...


class Frame(_InDomain, _Span): ...


class Marker(_InDomain):
    def mark(self, scope: str = "process") -> None: ...


class Counter(_InDomain):
    def __init__(self, domain: Domain, name: str, value: int | None = None) -> None:
        super().__init__(domain, name)

    def set_value(self, value: int) -> None: ...

    def increment(self, delta: int) -> None: ...

    def decrement(self, delta: int) -> None: ...

    def __iadd__(self, delta: int) -> Self:
        return self

    __isub__ = __iadd__


__getattr__ = missing_attribute(__name__)
