"""Which jobs start, and which give way. It decides and does nothing else, so a test can step it without a cluster.

Jobs take turns by priority, and each starts whole. Within a priority, the job whose owner has the fewest workers in
earlier jobs goes first, and of those the one that has stood in that place for longest. One owner's jobs thus go by age.

Workers that a job cannot use yet go to later ones, which cannot starve it: a job that can pause gives them back when
that lets it start, and one that cannot gets only workers that it will never need.
"""

import collections
import dataclasses
import itertools
import sys
from collections.abc import Mapping, Sequence


@dataclasses.dataclass(eq=False, kw_only=True)
class Claim:
    job_id: str
    priority: int
    ticket: int
    """Lower is older. A job keeps it when it gives way."""
    workers: int
    min_workers: int
    can_pause: bool
    owner: str = ""
    since: int = 0
    """When it was queued, or last moved up because an earlier job of its owner's had ended."""
    held: int = 0
    is_leaving: bool = False
    """It has been asked to pause, and then waits again."""
    is_pinned: bool = False
    """It keeps the workers that it holds, since a checkpoint would lose some of its state."""
    reason: str = "Just queued."
    """What it waits for."""

    @property
    def turn(self) -> tuple[int, int]:
        """Among its owner's jobs."""
        return -self.priority, self.ticket

    @property
    def gives_way(self) -> bool:
        return self.can_pause and not self.is_pinned


@dataclasses.dataclass
class Decisions:
    start: dict[str, int] = dataclasses.field(default_factory=dict)
    """The number of workers for each job that starts."""
    pause: dict[str, str] = dataclasses.field(default_factory=dict)
    """The reason for each job that is to pause."""


class Scheduler:
    def __init__(self) -> None:
        self._in_turn: list[Claim] = []
        self._is_in_order = True
        self._clock = itertools.count()
        self.claims: dict[str, Claim] = {}

    @property
    def busy_workers(self) -> int:
        return sum(claim.held for claim in self._in_turn)

    def wanted_workers(self, limits: Mapping[str, int]) -> int:
        wanted = collections.Counter[str]()
        for claim in self._in_turn:
            wanted[claim.owner] += claim.workers
        return sum(min(workers, limits.get(owner, workers)) for owner, workers in wanted.items())

    @property
    def waiting_jobs(self) -> int:
        return sum(not claim.held for claim in self._in_turn)

    def claims_in_turn(self) -> list[Claim]:
        return self._in_turn.copy()

    def enqueue(self, claim: Claim) -> None:
        self.claims[claim.job_id] = claim
        claim.since, self._is_in_order = next(self._clock), False
        self._in_turn.append(claim)

    def requeue(self, job_id: str) -> None:
        """Its workers are free, and it waits for others."""
        claim = self.claims[job_id]
        claim.held, claim.is_leaving, claim.is_pinned = 0, False, False

    def pin(self, job_id: str) -> None:
        claim = self.claims[job_id]
        claim.is_leaving, claim.is_pinned = False, True

    def forget(self, job_id: str) -> None:
        if claim := self.claims.pop(job_id, None):
            self._in_turn.remove(claim)
            now, self._is_in_order = next(self._clock), False
            for other in self._in_turn:
                if other.owner == claim.owner and other.turn > claim.turn:
                    other.since = now

    def decide(self, capacity: int, limits: Mapping[str, int] = {}) -> Decisions:
        """`limits` has the most workers of some owners. Jobs that start hold their workers from here on."""
        if not self._is_in_order:
            self._in_turn, self._is_in_order = _in_turn(self._in_turn), True
        scheduling = _SchedulingPass(capacity, limits, [claim for claim in self._in_turn if claim.held])
        for claim in self._in_turn:
            scheduling.serve(claim)
        return scheduling.decisions


def _in_turn(claims: Sequence[Claim]) -> list[Claim]:
    earlier, places = collections.Counter[str](), {}
    for claim in sorted(claims, key=lambda each: each.turn):
        places[claim] = -claim.priority, earlier[claim.owner], claim.since
        earlier[claim.owner] += claim.workers
    return sorted(places, key=places.__getitem__)


class _SchedulingPass:
    """One pass over the jobs, in their turn."""

    def __init__(self, capacity: int, limits: Mapping[str, int], running: Sequence[Claim]) -> None:
        self.decisions = Decisions()
        self._capacity = capacity
        self._limits = limits
        self._taken = collections.Counter[str]()
        """Of each owner's limit: what their jobs hold, and what those that were served are to get."""
        for claim in running:
            self._taken[claim.owner] += claim.held
        self._later = list(running)
        """The running jobs whose turn has not come."""
        self._free = capacity - sum(claim.held for claim in running)
        """It is negative from when a node is lost until its jobs have noticed."""
        self._soon_free = sum(claim.held for claim in running if claim.is_leaving)
        self._for_scripts = capacity
        """What jobs that cannot pause may still take, so that every job that was passed over can start in the end."""
        self._passed_over = 0

    def serve(self, claim: Claim) -> None:
        if claim.held:
            self._later.pop(0)
        if claim.held and not claim.is_leaving:
            self._grow(claim)
        elif claim.min_workers > self._capacity:
            # It waits for nodes to come, and holds nobody up.
            claim.reason = f"Needs {_workers(claim.min_workers)}, and the cluster now has {self._capacity}."
        elif claim.min_workers > claim.held + self._allowance(claim):
            self._wait_for_own_jobs(claim)
        elif not claim.can_pause and claim.workers > self._for_scripts:
            self._pass_over(claim, f"Behind {_jobs(self._passed_over)}.")
        elif self._make_room(claim, claim.min_workers - self._obtainable, self._later):
            self._start_or_reserve(claim)
        elif self._passed_over:
            self._pass_over(claim, f"Behind {_jobs(self._passed_over)}.")
        else:
            free = "none is" if self._free <= 0 else "1 is" if self._free == 1 else f"{self._free} are"
            self._pass_over(claim, f"Needs {_workers(claim.min_workers)}, and {free} free.")

    @property
    def _obtainable(self) -> int:
        return self._free + self._soon_free

    def _allowance(self, claim: Claim) -> int:
        return self._limits.get(claim.owner, sys.maxsize) - self._taken[claim.owner]

    def _wait_for_own_jobs(self, claim: Claim) -> None:
        """It holds up only its owner's later jobs."""
        claim.reason = f"{claim.owner} may hold {_workers(self._limits[claim.owner])} at a time."
        if claim.min_workers <= self._limits[claim.owner]:
            own = [other for other in self._later if other.owner == claim.owner]
            coming = claim.held + sum(other.held for other in own if other.is_leaving)
            self._make_room(claim, claim.min_workers - coming - self._allowance(claim), own)
            self._taken[claim.owner] += max(claim.min_workers - claim.held, 0)

    def _grow(self, claim: Claim) -> None:
        if claim.is_pinned or (extra := min(self._obtainable, claim.workers - claim.held, self._allowance(claim))) <= 0:
            return
        self._taken[claim.owner] += extra
        if extra <= self._free:
            claim.is_leaving = True
            self.decisions.pause[claim.job_id] = f"Growing from {claim.held} to {claim.held + extra} workers."
        self._reserve(extra)

    def _make_room(self, claim: Claim, lacking: int, among: Sequence[Claim]) -> bool:
        if lacking <= 0:
            return True
        leaving = [other for other in among if other.gives_way and not other.is_leaving]
        surplus = sum(other.held for other in leaving) - lacking
        if surplus < 0:
            return False
        for other in leaving:
            # The earliest that can be spared are.
            if other.held <= surplus:
                surplus -= other.held
            else:
                other.is_leaving = True
                self._soon_free += other.held
                self.decisions.pause[other.job_id] = f"Giving way to job {claim.job_id}."
        return True

    def _start_or_reserve(self, claim: Claim) -> None:
        workers = min(self._obtainable, claim.workers, claim.held + self._allowance(claim))
        self._taken[claim.owner] += max(workers - claim.held, 0)
        if not claim.can_pause:
            self._for_scripts -= workers if self._passed_over else 0
        if claim.held or workers > self._free:
            claim.reason = "Waiting for jobs to reach a checkpoint and give up their workers."
            self._reserve(workers)
        else:
            self.decisions.start[claim.job_id] = claim.held = workers
            self._free -= workers

    def _reserve(self, workers: int) -> None:
        later = min(workers, self._soon_free)
        self._soon_free -= later
        self._free -= workers - later

    def _pass_over(self, claim: Claim, reason: str) -> None:
        claim.reason = reason
        self._passed_over += 1
        self._taken[claim.owner] += max(claim.min_workers - claim.held, 0)
        pinned = sum(other.held for other in self._later if not other.gives_way)
        self._for_scripts = min(self._for_scripts, self._capacity - claim.min_workers - pinned)


def _workers(count: int) -> str:
    return f"{count} worker{'s' * (count != 1)}"


def _jobs(count: int) -> str:
    return f"{count} other waiting job{'s' * (count > 1)}"
