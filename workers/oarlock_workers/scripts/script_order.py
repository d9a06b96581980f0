"""What a script's process is told, and how it is started."""

import dataclasses
import json
import sys
import zlib

from oarlock_jobs.spec.script_spec import ScriptSpec

NAMESPACE = "oarlock"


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
    exception_file: str | None = None
    """Where a job's script names the exception that ended it."""
    profile: str | None = None
    """Where to write the trace of the whole script."""

    @property
    def seed(self) -> int:
        """The same in all of a job's attempts."""
        return zlib.crc32(self.job_id.encode())

    @property
    def peers_name(self) -> str:
        return f"{self.prefix}-peers"

    def worker_name(self, rank: int) -> str:
        return f"{self.prefix}-{rank}"

    def actor_options(self, rank: int | None) -> dict[str, str]:
        """What lets the script find the worker of that rank, or with None the replicas' kvstore."""
        return {"name": self.peers_name if rank is None else self.worker_name(rank), "namespace": NAMESPACE}

    def command(self) -> list[str]:
        return [sys.executable, "-P", "-m", "oarlock_workers.scripts.running", json.dumps(dataclasses.asdict(self))]
