"""What a script job is."""

import dataclasses
from collections.abc import Mapping, Sequence

from oarlock_jobs.spec.patterns import check_patterns

MOST_WORKERS = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScriptSpec:
    """An MXNet program, and the workers that it is to have."""

    script: str
    is_module: bool
    arguments: Sequence[str]
    workers: int
    shards: int
    replicas: int
    stop_at_nan: bool = False
    is_restartable: bool = False
    attempt: int = 0
    """From 1 in a job."""
    metrics: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Patterns, by the name of the figure that each finds in a printed line."""
    job_id: str = ""
    steps_before: int = 0
    """How far its earlier attempts came."""

    def __post_init__(self) -> None:
        if not self.script:
            raise ValueError("The job names no script.")
        if any("\0" in word for word in (self.script, *self.arguments)):
            raise ValueError("A script's name and arguments cannot have a NUL in them.")
        check_patterns(self.metrics)
        if not all(1 <= count <= MOST_WORKERS for count in (self.workers, self.shards, self.replicas)):
            raise ValueError(f"workers, shards and replicas must each be from 1 to {MOST_WORKERS}.")
        if self.replicas > 1 and self.workers != self.replicas:
            raise ValueError(
                f"Each of {self.replicas} replicas runs on one worker, so there cannot be {self.workers} workers."
            )
