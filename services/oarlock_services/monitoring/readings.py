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
    """A model job's steps that are trained again after a restart, to the same result, are left out. A script's may
    come out otherwise, so there `x` goes back, and such a reading replaces its curves' points from there on.
    """

    def __init__(self, store: JobStore, job_id: str) -> None:
        self._store = store
        self._job_id = job_id
        self._sequence = self._step = 0
        self._is_script: bool | None = None

    def new(self) -> Iterator[Reading]:
        """Those that have not been given yet. The caller may stop at any one."""
        while events := self._store.events(self._job_id, self._sequence):
            if self._is_script is None:
                self._is_script = self._store.job(self._job_id).kind == "script"
            for event in events:
                self._sequence = event.sequence
                if event.HasField("progress") and (self._is_script or event.progress.step > self._step):
                    self._step = event.progress.step
                    if values := _of_progress(event.progress, self._is_script):
                        yield Reading(_seconds(event), self._step, values)
                elif event.HasField("epoch"):
                    yield Reading(_seconds(event), event.epoch.epoch, _of_epoch(event.epoch))


def _seconds(event: pb.Event) -> float:
    return event.time.seconds + event.time.nanos / 1e9


def _of_progress(progress: pb.Progress, is_script: bool) -> dict[str, float]:
    pace = {"rows_per_second": progress.rows_per_second, "learning_rate": progress.learning_rate}
    return {
        **{f"train/{metric.name}": metric.value for metric in progress.metrics},
        **{name: value for name, value in pace.items() if value or not is_script},
        **{f"step_seconds/{part.name}": part.value for part in progress.step_seconds},
    }


def _of_epoch(epoch: pb.EpochResult) -> dict[str, float]:
    return {
        **{f"epoch_train/{metric.name}": metric.value for metric in epoch.train},
        **{f"epoch_validation/{metric.name}": metric.value for metric in epoch.validation},
        **({"epoch_seconds": epoch.seconds} if epoch.seconds else {}),
        **({"epoch_loss_scale": epoch.loss_scale} if epoch.HasField("loss_scale") else {}),
    }
