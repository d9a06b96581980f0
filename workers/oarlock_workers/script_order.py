"""What a script's process is told, and how it is started."""

import dataclasses
import json
import sys
from collections.abc import Sequence

NAMESPACE = "oarlock"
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

    def __post_init__(self) -> None:
        if not self.script:
            raise ValueError("The job names no script.")
        if not all(1 <= count <= MOST_WORKERS for count in (self.workers, self.shards, self.replicas)):
            raise ValueError(f"workers, shards and replicas must each be from 1 to {MOST_WORKERS}.")
        if self.replicas > 1 and self.workers != self.replicas:
            raise ValueError(
                f"Each of {self.replicas} replicas runs on one worker, so there cannot be {self.workers} workers."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScriptOrder(ScriptSpec):
    device: str
    deadline: float
    replica: int = 0
    hides_cards: bool = False
    """The user's CUDA_VISIBLE_DEVICES names none, so the script is shown none."""
    ray_address: str | None = None
    """With `prefix`, this finds the other workers. A script that has none starts no Ray."""
    prefix: str = ""
    epochs_file: str | None = None
    """Where a job's script appends a line of JSON for each epoch that `fit` finishes."""
    exception_file: str | None = None
    """Where a job's script names the exception that ended it."""
    profile: str | None = None
    """Where to write the trace of the whole script."""

    @property
    def peers_name(self) -> str:
        return f"{self.prefix}-peers"

    def worker_name(self, rank: int) -> str:
        return f"{self.prefix}-{rank}"

    def command(self) -> list[str]:
        return [sys.executable, "-P", "-m", "oarlock_workers.running", json.dumps(dataclasses.asdict(self))]
