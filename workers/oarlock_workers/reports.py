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
class Output:
    """Lines that a worker printed."""

    worker: int
    text: str


@dataclasses.dataclass(frozen=True)
class Failure:
    message: str
    worker: int | None = None
    traceback: str = ""


Report = Started | Progress | EpochResult | Kernels | Output
