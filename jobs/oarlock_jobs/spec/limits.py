"""What a server allows its jobs."""

import dataclasses

LONGEST_NAME = 200
LONGEST_REQUEST_ID = 128
_LEAST_START_SECONDS = 120
"""Starting a process on a busy host takes long, however quick its steps are."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    step_seconds: float = 600
    """For one step, and for loading the job."""
    install_seconds: float = 1800
    """For a job's requirements, on each node."""
    checkpoint_seconds: float = 300
    grace_seconds: float = 30
    """From SIGTERM to SIGKILL, for a script that gives way."""
    retries: int = 3
    """After losses with no checkpoint between them."""
    log_bytes: int = 32 * 2**20
    """For one job, shared among its workers."""
    upload_bytes: int = 64 * 2**30
    """It also holds for a job's archive once unpacked."""
    graph_nodes: int = 100_000
    graph_nesting: int = 16
    queued_jobs: int = 10_000
    streams: int = 512

    @property
    def start_seconds(self) -> float:
        """For placing and starting the workers, and for each piece of a file on its way to them."""
        return max(self.step_seconds, _LEAST_START_SECONDS)
