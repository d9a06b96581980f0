"""MXNet's profiler calls, over Oarlock's profile of this process's nodes."""

import atexit
import collections
import dataclasses
import json
import time
from typing import Any, Self

from oarlock_engine.runtime import probes
from oarlock_engine.runtime.probes.profile import USERS_KERNEL, Profile, Tally, chrome_trace
from oarlock_engine.support.atomic import replacing
from oarlock_mx._calling import missing_attribute
from oarlock_mx._placing import catch_up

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

_ORDERS = {"total": "total", "avg": "mean", "min": "least", "max": "most", "count": "calls"}
# Every node is always timed and tallied, and the trace is written at exit if it has not been.
_HINTS = {
    "profile_all",
    "profile_symbolic",
    "profile_imperative",
    "profile_memory",
    "profile_api",
    "aggregate_stats",
    "continuous_dump",
    "dump_period",
    "profile_process",
}


@dataclasses.dataclass
class _Profiler:
    filename: str = "profile.json"
    profile: Profile = dataclasses.field(default_factory=Profile)

    @property
    def is_running(self) -> bool:
        return self.profile in probes.active


_profiler = _Profiler()


def set_config(filename: str | None = None, **options: Any) -> None:
    if unknown := sorted(options.keys() - _HINTS):
        raise TypeError(f"The profiler has no option {unknown[0]!r}. It takes filename, {', '.join(sorted(_HINTS))}.")
    _profiler.filename = filename or _profiler.filename


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """A kvstore has no servers here, so a call about theirs changes nothing."""
    if state not in ("run", "stop"):
        raise ValueError(f"The profiler's state is 'run' or 'stop', not {state!r}.")
    if profile_process == "server" or _profiler.is_running == (state == "run"):
        return
    catch_up()
    if state == "run":
        probes.active.append(_profiler.profile)
        atexit.unregister(dump)
        atexit.register(dump)
    else:
        probes.active.remove(_profiler.profile)


def pause(profile_process: str = "worker") -> None:
    set_state("stop", profile_process)


def resume(profile_process: str = "worker") -> None:
    set_state("run", profile_process)


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Write the Chrome trace so far, and if `finished`, stop."""
    if profile_process == "server":
        return
    with replacing(_profiler.filename) as file:
        file.write(chrome_trace(_profiler.profile.events).encode())
    if finished:
        set_state("stop")
        atexit.unregister(dump)


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    """Milliseconds: as a table, for each node; as JSON, for each operator."""
    if format not in ("table", "json") or sort_by not in _ORDERS:
        raise ValueError(f"format is 'table' or 'json', and sort_by one of {', '.join(_ORDERS)}.")
    profile = _profiler.profile
    text = profile.table(_ORDERS[sort_by], ascending) if format == "table" else _as_json(_ORDERS[sort_by], ascending)
    if reset:
        profile.tallies.clear()
        profile.inner_tallies.clear()
    return text


def _operator_of(node: str, phase: str) -> str:
    """MXNet's name, from a label such as "Custom(square) 'first'"."""
    name = node.partition(" '")[0]
    name = name.removeprefix("Custom(").removesuffix(")") if name.startswith("Custom(") else name
    return f"_backward_{name}" if phase == "backward" else name


def _as_json(order: str, ascending: bool) -> str:
    """By operator, as MXNet's is. A custom operator's `pure_python` includes the operators that it calls."""
    profile = _profiler.profile
    built_in, custom = collections.defaultdict[str, Tally](Tally), collections.defaultdict[str, Tally](Tally)
    for (node, phase, kernel), tally in profile.tallies.items():
        name = _operator_of(node, phase)
        (custom[f"{name}::pure_python"] if kernel == USERS_KERNEL else built_in[name]).merge(tally)
    for (node, phase, inner), tally in profile.inner_tallies.items():
        custom[f"{_operator_of(node, phase)}::{_operator_of(inner, 'forward')}"].merge(tally)

    def figures(tallies: dict[str, Tally]) -> dict[str, Any]:
        rows = sorted(tallies.items(), key=lambda row: getattr(row[1], order), reverse=not ascending)
        return {
            name: {"Count": tally.calls}
            | {"Total": tally.total * 1e3, "Min": tally.least * 1e3, "Max": tally.most * 1e3, "Avg": tally.mean * 1e3}
            for name, tally in rows
        }

    times = {"operator": figures(built_in)} | ({"Custom Operator": figures(custom)} if custom else {})
    return json.dumps({"Time": times, "Memory": {}, "Unit": {"Time": "ms", "Memory": "kB"}})


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    set_config(filename=filename)


profiler_set_state = set_state
dump_profile = dump


class _Named:
    domain: "Domain | str" = "event"

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name

    def _mark(self, kind: str, when: float | None = None, **fields: Any) -> None:
        if _profiler.is_running:
            _profiler.profile.mark(self.name, str(self.domain), kind, when or time.perf_counter(), **fields)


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


class _Span(_Named):
    _began: float | None = None

    def start(self) -> None:
        self._began = time.perf_counter()

    def stop(self) -> None:
        if self._began is not None:
            self._mark("X", self._began, dur=(time.perf_counter() - self._began) * 1e6)
        self._began = None


class Event(_Span): ...


class Task(_InDomain, _Span): ...


class Frame(_InDomain, _Span): ...


class Marker(_InDomain):
    def mark(self, scope: str = "process") -> None:
        self._mark("i", s={"global": "g", "process": "p"}.get(scope, "t"))


class Counter(_InDomain):
    def __init__(self, domain: Domain, name: str, value: int | None = None) -> None:
        super().__init__(domain, name)
        self.set_value(value or 0)

    def set_value(self, value: int) -> None:
        self._value = int(value)
        self._mark("C", args={self.name: self._value})

    def increment(self, delta: int) -> None:
        self.set_value(self._value + delta)

    def decrement(self, delta: int) -> None:
        self.set_value(self._value - delta)

    def __iadd__(self, delta: int) -> Self:
        self.increment(delta)
        return self

    def __isub__(self, delta: int) -> Self:
        self.decrement(delta)
        return self


__getattr__ = missing_attribute(__name__)
