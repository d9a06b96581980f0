"""What the launcher tells the API about the process that a script runs in. The API never imports the workers."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, Protocol

from oarlock_engine.ir.devices import Device
from oarlock_engine.optim.flat import FlatLayout
from oarlock_engine.parallel.exchange import Exchange
from oarlock_engine.remote.team import Team
from oarlock_engine.support.errors import EngineError

DEVICES_VARIABLE = "OARLOCK_SCRIPT_DEVICES"
"""Such as "cpu:8": what the workers compute on, and how many GPUs the script is shown. Child processes inherit it."""


class Peers(Protocol):
    """The copies of a script that share a `dist_sync` kvstore. All make the same calls, in the same order."""

    rank: int
    size: int
    has_store: bool
    """This copy has made a distributed kvstore."""

    def gather(self, value: Any) -> list[Any]:
        """Every copy's picklable value, in order of rank."""

    def exchange(self, device: Device, layout: FlatLayout) -> Exchange:
        """A new exchange among the copies, for gradients that are too large to gather."""


@dataclasses.dataclass(frozen=True)
class Launch:
    device_kind: str | None = None
    """None outside the launcher, where `gpu(i)` is card i."""
    shown_gpus: int = 0
    team: Team | None = None
    """The workers that hold the script's contexts, if there are several."""
    peers: Peers | None = None
    checkpointed: Callable[..., Any] | None = None
    """In a restartable job, what serves `_loops.checkpointed`."""

    def require_distributed_store(self) -> None:
        """Before any update of weights."""
        if self.peers is not None and not self.peers.has_store:
            raise EngineError(
                f"This is one of {self.peers.size} replicas, and it updates weights with no distributed kvstore, so "
                "each would train a model of its own. Have it use kvstore='dist_sync', or run it with --workers."
            )


def _inherited() -> Launch:
    kind, _, count = os.environ.get(DEVICES_VARIABLE, "").partition(":")
    return Launch(kind or None, int(count or 0))


_current = _inherited()


def current_launch() -> Launch:
    return _current


def start_as(launch: Launch) -> None:
    """At the start of a process, before any of the user's code runs in it."""
    global _current
    _current = launch
