"""The state machine that supervises a model job, a script job or `oarlock run`.

It is told the time and what the workers have said, and answers with actions. It has no clock and no Ray.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from oarlock_jobs.training.reports import Failed, Finished, Outcome, Stopped

_KVSTORE_HEAD_START = 5.0
"""The kvstore can name the worker that is late, so its deadline passes first."""


class StopRequest:
    """Made from another thread. A model job has until `deadline` to reach a checkpoint, and with none may refuse."""

    def __init__(self) -> None:
        self.deadline = math.inf
        self._is_pending = False

    def ask(self, deadline: float) -> None:
        self.deadline, self._is_pending = min(self.deadline, deadline), True

    def refuse(self) -> None:
        self._is_pending = False

    @property
    def may_be_refused(self) -> bool:
        return math.isinf(self.deadline)

    @property
    def is_asked(self) -> bool:
        return self._is_pending or not self.may_be_refused


@dataclasses.dataclass(frozen=True)
class Pause:
    """Tell rank 0 to checkpoint and stop."""

    may_refuse: bool


@dataclasses.dataclass(frozen=True)
class ReleasePeers:
    """This replica has ended, so fail the others if they wait for it."""

    rank: int


@dataclasses.dataclass(frozen=True)
class Stall:
    """End the attempt, and find out whether the kvstore or the workers are stuck."""

    message: str


@dataclasses.dataclass(frozen=True)
class End:
    outcome: Outcome
    is_orderly: bool = False
    """Every worker returned by itself, and none failed."""


@dataclasses.dataclass(eq=False, kw_only=True)
class Supervisor:
    names: Sequence[str]
    """By rank, of the workers that run a model job or a replica. A script notices by itself if a follower fails."""
    is_script: bool
    started_at: float
    step_seconds: float = math.inf
    failure_grace: float = 0
    """How long the others get to end by themselves once one has failed."""
    stop: StopRequest = dataclasses.field(default_factory=StopRequest)

    def __post_init__(self) -> None:
        self._running = list(range(len(self.names)))
        self._progress = [0] * len(self.names)
        self._progressed_at = [self.started_at] * len(self.names)
        self._pauses_sent: set[Pause] = set()
        self._outcome: Outcome = Finished()
        self._give_up_at = math.inf

    def step(
        self, now: float, ended: Mapping[int, Outcome], progress: Sequence[int] = (), has_checkpointed: bool = False
    ) -> list[Pause | ReleasePeers | Stall | End]:
        """`ended` and `has_checkpointed` are news since the last step. `progress` has each rank's running count."""
        for rank, count in zip(range(len(self.names)), progress):
            if count > self._progress[rank] or has_checkpointed:
                self._progress[rank], self._progressed_at[rank] = count, now
        for rank, outcome in ended.items():
            self._running.remove(rank)
            if not isinstance(self._outcome, Failed):
                self._outcome = outcome
                self._give_up_at = now + self.failure_grace if isinstance(outcome, Failed) else math.inf
        if not self._running or now >= self._give_up_at:
            return [End(self._outcome, is_orderly=not isinstance(self._outcome, Failed))]
        if now > self.stop.deadline or (self.stop.is_asked and self.is_script):
            return [End(Stopped())]
        return [*(ReleasePeers(rank) for rank in ended if self.is_script), *self._pause(), *self._check_deadline(now)]

    def _pause(self) -> list[Pause]:
        if not self.stop.is_asked or (pause := Pause(self.stop.may_be_refused)) in self._pauses_sent:
            return []
        self._pauses_sent.add(pause)
        return [pause]

    def _check_deadline(self, now: float) -> list[Stall | End]:
        late = [now > time + self.step_seconds + _KVSTORE_HEAD_START for time in self._progressed_at]
        deadline = f"the deadline of {self.step_seconds:g} s."
        if not self.is_script:
            return [Stall(f"No step was finished within {deadline}")] if all(late) else []
        # A script keeps its own pace, and need only be alive.
        for rank in (rank for rank in self._running if late[rank]):
            message = f"{self.names[rank]} or its script has been frozen for over {deadline}"
            return [End(Failed(message, rank, is_loss=True))]
        return []
