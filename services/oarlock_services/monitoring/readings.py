"""A job's events as points on named curves, which the dashboard and TensorBoard both show."""

from collections.abc import Iterator
from typing import NamedTuple

from oarlock_proto.v1 import training_pb2 as pb
from oarlock_services.store.database import JobStore


class Reading(NamedTuple):
    time: float
    x: int
    """The epoch for the curves whose names begin with "epoch", and the step for the others."""
    values: dict[str, float]


class Readings:
    """`x` only grows: steps that are trained again after a restart, to the same result, are left out."""

    def __init__(self, store: JobStore, job_id: str) -> None:
        self._store = store
        self._job_id = job_id
        self._sequence = self._step = self._epoch = 0

    def new(self) -> Iterator[Reading]:
        """Those that have not been given yet. The caller may stop at any one."""
        while events := self._store.events(self._job_id, self._sequence):
            for event in events:
                self._sequence = event.sequence
                if event.HasField("progress") and event.progress.step > self._step:
                    self._step = event.progress.step
                    yield Reading(_seconds(event), self._step, _of_progress(event.progress))
                elif event.HasField("epoch"):
                    # A script that fits twice counts its epochs afresh.
                    self._epoch = max(event.epoch.epoch, self._epoch + 1)
                    yield Reading(_seconds(event), self._epoch, _of_epoch(event.epoch))


def _seconds(event: pb.Event) -> float:
    return event.time.seconds + event.time.nanos / 1e9


def _of_progress(progress: pb.Progress) -> dict[str, float]:
    return {
        **{f"train/{metric.name}": metric.value for metric in progress.metrics},
        "rows_per_second": progress.rows_per_second,
        "learning_rate": progress.learning_rate,
        **{f"step_seconds/{part.name}": part.value for part in progress.step_seconds},
    }


def _of_epoch(epoch: pb.EpochResult) -> dict[str, float]:
    return {
        **{f"epoch_train/{metric.name}": metric.value for metric in epoch.train},
        **{f"epoch_validation/{metric.name}": metric.value for metric in epoch.validation},
        "epoch_seconds": epoch.seconds,
        **({"epoch_loss_scale": epoch.loss_scale} if epoch.HasField("loss_scale") else {}),
    }
