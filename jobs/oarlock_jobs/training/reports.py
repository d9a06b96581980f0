"""What a running job reports, and the three ways in which an attempt ends."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Started:
    detail: str


@dataclasses.dataclass(frozen=True)
class ProgressReport:
    epoch: int
    epochs: int
    step: int
    steps: int
    rows_per_second: float
    learning_rate: float
    metrics: dict[str, float]
    step_seconds: dict[str, float]


@dataclasses.dataclass(frozen=True)
class EpochReport:
    epoch: int
    seconds: float
    train: dict[str, float]
    validation: dict[str, float]
    loss_scale: float | None
    skipped_steps: int


@dataclasses.dataclass(frozen=True)
class Figures:
    """A script's since the last poll, which are stored at one go."""

    reports: list[ProgressReport | EpochReport]


@dataclasses.dataclass(frozen=True)
class Kernels:
    nodes: dict[tuple[str, str], int]
    """How many nodes there are for each operator and kernel."""


@dataclasses.dataclass(frozen=True)
class CannotGiveWay:
    lacking: list[str]
    """What its checkpoints cannot hold."""


@dataclasses.dataclass(frozen=True)
class Waiting:
    reason: str


@dataclasses.dataclass(frozen=True)
class LogText:
    """Lines that a worker printed."""

    worker: int
    text: str


@dataclasses.dataclass(frozen=True)
class Failed:
    message: str
    worker: int | None = None
    traceback: str = ""
    is_loss: bool = False
    """A worker, the kvstore or a node was lost or stalled, so another try may well succeed."""
    is_out_of_memory: bool = False
    """It was killed in the way that a full host kills, which the job itself may bring about again."""


@dataclasses.dataclass(frozen=True)
class Finished:
    pass


@dataclasses.dataclass(frozen=True)
class Stopped:
    """It was paused or cancelled, or its workers were taken away before it began."""

    remark: str = ""


Report = Started | ProgressReport | EpochReport | Figures | Kernels | CannotGiveWay | Waiting | LogText
Outcome = Finished | Stopped | Failed
