"""What a running job says of itself."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Started:
    detail: str


@dataclasses.dataclass(frozen=True)
class Progress:
    epoch: int
    epochs: int
    step: int
    steps: int
    rows_per_second: float
    learning_rate: float
    metrics: dict[str, float]
    step_seconds: dict[str, float]


@dataclasses.dataclass(frozen=True)
class EpochResult:
    epoch: int
    seconds: float
    train: dict[str, float]
    validation: dict[str, float]
    loss_scale: float | None
    skipped_steps: int


@dataclasses.dataclass(frozen=True)
class Kernels:
    nodes: dict[tuple[str, str], int]
    """By operator and kernel."""


@dataclasses.dataclass(frozen=True)
class CannotGiveWay:
    lacking: list[str]
    """What its checkpoints cannot hold."""


@dataclasses.dataclass(frozen=True)
class Output:
    """Lines that a worker printed."""

    worker: int
    text: str


@dataclasses.dataclass(frozen=True)
class Failure:
    message: str
    worker: int | None = None
    traceback: str = ""
    is_loss: bool = False
    """A worker, the kvstore or a node was lost or stalled, so another try may well succeed."""


@dataclasses.dataclass(frozen=True)
class Finished:
    pass


@dataclasses.dataclass(frozen=True)
class Stopped:
    """Before its end, but through no fault: it was told to, or its workers were taken away before it began."""

    remark: str = ""


Report = Started | Progress | EpochResult | Kernels | CannotGiveWay | Output
Outcome = Finished | Stopped | Failure
